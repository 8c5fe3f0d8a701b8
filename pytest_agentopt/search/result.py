"""What a search found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pytest_agentopt.core.calls import Bounds
from pytest_agentopt.core.problem import Problem
from pytest_agentopt.core.space import Combo
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.rounds.rounds import Ending, Round

Interval = tuple[float, float]
"""A 95% interval."""


@dataclass(frozen=True)
class ComboSummary:
    """Means are over scored trials. `None` always means unknown."""

    combo: Combo
    trials: int  # Scored ones.
    datapoints: int  # With a score.
    errors: int  # The agent raised, timed out or passed a limit.
    provider_errors: int
    skipped: int
    score: float | None
    score_interval: Interval | None
    cost_usd: float | None
    cost_interval: Interval | None
    latency_s: float | None
    latency_interval: Interval | None
    latency_p95_s: float | None
    pareto: bool = False
    cost_bounds: Bounds | None = None  # Where `cost_usd` is None, but something is known.
    ungraded: int = 0


@dataclass(frozen=True)
class Progress:
    """Where a search stands as a round begins."""

    round: int
    phase: str
    trials: int  # In this round, at most.
    combos_left: int
    leader: Combo | None
    leader_score: float | None


@dataclass(frozen=True)
class SearchResult:
    problem: Problem
    selector: str
    seed: int
    table: TrialTable
    rounds: Sequence[Round]
    combos: Sequence[ComboSummary]  # Every combo that had a trial, best score first.
    chosen: Combo | None  # Unless `ending` is COMPLETE, only the best so far.
    why: str  # One sentence: why this combo, or why none.
    ending: Ending = Ending.COMPLETE
    ending_message: str = ""
    nearest: Combo | None = None  # Where no combo meets the constraints.
    kept_incumbent: bool = False  # The locked combo stayed, as no other is really better.
    confidence: float | None = None  # How sure the selector is of its choice, if it can say.
    classes: Mapping[Combo, str] = field(default_factory=dict)  # From `threshold_se`.
    holdout: ComboSummary | None = None  # The winner on datapoints that the search never saw.
    held_out: frozenset[str] = frozenset()
    refused: Mapping[tuple[str, str], str] = field(default_factory=dict)
    proposal_spent_usd: float = 0.0  # What `lm_proposal` paid for its shortlist.
    notes: Sequence[str] = ()
    unmeasured_rival: str = ""  # Why another combo may be better than `chosen`, unknown to us.
