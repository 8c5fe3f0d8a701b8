"""Defines what a search reports: its progress, its result and an estimate of its cost."""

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
    trials: int  # The round has at most this many.
    combos_left: int
    leader: Combo | None
    leader_score: float | None


@dataclass(frozen=True)
class SearchResult:
    """All that a search found, for the decision and the reports."""

    problem: Problem
    selector: str
    seed: int
    table: TrialTable
    rounds: Sequence[Round]
    combos: Sequence[ComboSummary]  # Every combo that had a trial, best score first.
    chosen: Combo | None  # Unless `ending` is COMPLETE, it is only the best so far.
    why: str  # This sentence says why the combo was chosen, or why none was.
    ending: Ending = Ending.COMPLETE
    ending_message: str = ""
    nearest: Combo | None = None  # If no combo meets the constraints, this one comes closest.
    # No combo was chosen for want of evidence, such as a price, and not because all fell short.
    is_inconclusive: bool = False
    confidence: float | None = None  # How sure the selector is of its choice, if it can say.
    classes: Mapping[Combo, str] = field(default_factory=dict)  # `threshold_se` fills this in.
    holdout: ComboSummary | None = None  # The winner on datapoints that the search never saw.
    held_out: frozenset[str] = frozenset()
    refused: Mapping[tuple[str, str], str] = field(default_factory=dict)
    proposal_spent_usd: float = 0.0  # What `lm_proposal` paid for its shortlist.
    notes: Sequence[str] = ()
    unmeasured_rival: str = ""  # This says why a combo whose trials were lost may beat `chosen`.
    # Each of these combos broke a limit on a metric, for the reason given.
    ruled_out: Mapping[Combo, str] = field(default_factory=dict)
    group: "SearchResult | None" = None  # For an eval in a group, this is the group's joint result.

    @property
    def is_settled(self) -> bool:
        """Whether the search ran to its end, and left no doubt that a rerun could clear up."""
        is_open = self.is_inconclusive or self.unmeasured_rival
        return self.ending is Ending.COMPLETE and not is_open


@dataclass(frozen=True)
class Estimate:
    """What a search and completing its winner's row would take, with no help from the cache.

    `None` always means unknown.
    """

    selector: str
    trials: int
    trials_range: tuple[int, int]  # The least and most among the simulated searches.
    cost_usd: float | None
    cost_range: tuple[float, float] | None
    seconds: float | None  # This assumes that `concurrency` trials run at once.
    concurrency: int
    brute_force_trials: int
    brute_force_usd: float | None
    stored_trials: int  # The estimate rests on this many results of earlier runs.
    pilot_trials: int  # This many trials were run to make the estimate.
    pilot_spent_usd: float
    notes: tuple[str, ...] = ()
