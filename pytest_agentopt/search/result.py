"""What a search found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pytest_agentopt.core.problem import Combo, Problem
from pytest_agentopt.core.summary import ComboSummary
from pytest_agentopt.core.trial import Ending
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.rounds.rounds import Round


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
    # No combo was chosen for want of evidence, such as a price, and not because all fell short.
    is_inconclusive: bool = False
    confidence: float | None = None  # How sure the selector is of its choice, if it can say.
    classes: Mapping[Combo, str] = field(default_factory=dict)  # From `threshold_se`.
    holdout: ComboSummary | None = None  # The winner on datapoints that the search never saw.
    held_out: frozenset[str] = frozenset()
    refused: Mapping[tuple[str, str], str] = field(default_factory=dict)
    proposal_spent_usd: float = 0.0  # What `lm_proposal` paid for its shortlist.
    notes: Sequence[str] = ()
    unmeasured_rival: str = ""  # Why another combo may be better than `chosen`, unknown to us.
    ruled_out: Mapping[Combo, str] = field(default_factory=dict)  # By a limit on a metric.
    group: "SearchResult | None" = None  # The one search of its group, of which this is a side.

    @property
    def is_settled(self) -> bool:
        """Whether the search ran to its end, and left no doubt that a rerun could clear up."""
        is_open = self.is_inconclusive or self.unmeasured_rival
        return self.ending is Ending.COMPLETE and not is_open


@dataclass(frozen=True)
class Estimate:
    """Covers the search and completing the winner's row, with no help from the cache.

    `None` always means unknown.
    """

    selector: str
    trials: int
    trials_range: tuple[int, int]  # The least and most among the simulated searches.
    cost_usd: float | None
    cost_range: tuple[float, float] | None
    seconds: float | None  # At `concurrency`.
    concurrency: int
    brute_force_trials: int
    brute_force_usd: float | None
    stored_trials: int  # Results of earlier runs that it rests on.
    pilot_trials: int  # Trials that were run for it.
    pilot_spent_usd: float
    notes: tuple[str, ...] = ()
