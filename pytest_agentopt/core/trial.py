"""A trial before it runs (a job) and after, and the ways in which a run of trials ends."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from pytest_agentopt.core.calls import AGENT, Bounds, Call, Refusal
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.runtime.swap.mends import Mends
from pytest_agentopt.wire.blame import Fault

# Past this share of trials that the provider or a grader spoilt, the others are no fair sample.
MOST_SPOILT = 0.1


class End(StrEnum):
    # These have a score.
    PASSED = "passed"
    WRONG = "wrong"
    AGENT_ERROR = "agent_error"
    OVER_LIMIT = "over_limit"
    PROVIDER_ERROR = "provider_error"
    # These have none.
    SKIPPED = "skipped"
    UNGRADED = "ungraded"  # Its judge failed, or its grade is no number.
    BROKEN = "broken"  # A fixture broke, or the trial kept killing its worker.
    REFUSED = "refused"
    # These have none, end the run, and never enter a trial table.
    OUT_OF_BUDGET = "out_of_budget"
    OUT_OF_FUNDS = "out_of_funds"  # The account is.
    UNCACHED = "uncached"
    INTERRUPTED = "interrupted"
    FATAL = "fatal"  # A usage error in the eval, or a store that cannot keep what was paid for.


class Ending(StrEnum):
    """Of a search or a gate."""

    COMPLETE = "complete"
    BUDGET = "budget"
    INTERRUPTED = "interrupted"
    OUTAGE = "outage"
    REFUSED = "refused"  # A model that no role owns, so no other combo would do better.
    ACCOUNT = "account"  # A spend cap, an empty account, or a key that stopped working.
    UNCACHED = "uncached"
    ERROR = "error"
    OVERLAP = "overlap"  # Trials changed each other's results, so all must be run again, serially.


class Halt(Exception):
    """No more trials can be had. Those that finished are in the table."""

    def __init__(self, ending: Ending, message: str) -> None:
        super().__init__(message)
        self.ending = ending


class Cell(NamedTuple):
    """What a selector asks for. It becomes one job for each of `repeats`."""

    combo: Combo
    datapoint: str


class CandidateCheck(NamedTuple):
    """Asks a trial to try other models on its first call of a role."""

    role: str
    match: tuple[tuple[str, str], ...]
    by_size: tuple[tuple[str, ...], ...]  # The versions of each size of model, best first.


class Checked(NamedTuple):
    role: str
    model: str
    problem: str  # Empty if it answered.


class Job(NamedTuple):
    combo: Combo
    datapoint: str
    repeat: int = 0
    last_try: bool = True  # If not, it is run again if `Trial.deserves_another_try`.
    replay_only: bool = False  # May spend nothing: a cache miss ends it as UNCACHED.
    is_probe: bool = False  # Run only to explain other trials, so it is neither kept nor reported.
    live: bool = False  # Neither replays nor stores.
    answering: frozenset[str] = frozenset()  # Models that have just answered other requests.
    checks: tuple[CandidateCheck, ...] = ()


class Check(NamedTuple):
    """What a cascade's check said of an answer, and what asking cost."""

    value: float
    cost_usd: float | None = 0.0
    latency_s: float = 0.0


@dataclass(slots=True)
class Trial:
    """One combo on one datapoint. `None` always means unknown."""

    combo: Combo
    datapoint: str
    end: End
    score: float | None = None
    cost_usd: float | None = None
    latency_s: float | None = None
    spent_usd: float = 0.0  # What this run paid for it: judges and earlier tries included.
    repeat: int = 0
    round: int = 0
    rerun_id: str = ""  # The pytest node id that runs this trial alone.
    cause: str = ""  # Short, and equal for like failures: an exception's type, "HTTP 429".
    message: str = ""
    unknown_cost: str = ""  # Why `cost_usd` is None, and the fix.
    output: str = ""
    answer: str | None = None  # What a cascade compares to see whether two combos agree.
    metrics: Mapping[str, float] = field(default_factory=dict)
    checks: Mapping[str, Check] = field(default_factory=dict)
    calls: tuple[Call, ...] = ()
    refusal: Refusal | None = None
    warnings: tuple[str, ...] = ()
    cost_bounds: Bounds | None = None  # Where `cost_usd` is None, but something is known.
    failed_models: frozenset[str] = frozenset()  # Those whose failure it did not recover from.
    unseen: str = ""  # A sign that it paid for calls that were not metered.
    started_child: bool = False  # One that is not metered.
    added_grading_usd: float = 0.0  # From `add_cost`, inside a judge or a check.
    failed_alone: bool = False  # Its request kept failing while the provider answered others.
    added_usd: float | None = None  # The agent's, from `add_cost`. None if it reported nothing.
    is_extra: bool = False  # A further sample for the gate, which no combo's means include.
    mends: Mends = field(default_factory=dict)  # What its candidates' requests were sent with.
    checked: tuple[Checked, ...] = ()
    lost_metrics: frozenset[str] = frozenset()  # Those that were NaN.

    @property
    def grading_usd(self) -> float:
        """The known cost of its judges and checks."""
        calls = (call for call in self.calls if call.purpose != AGENT)
        return self.added_grading_usd + sum(call.known_usd for call in calls)

    @property
    def met_an_outage(self) -> bool:
        """Such a trial scores 0 in a search, but says nothing of its request."""
        return self.end is End.PROVIDER_ERROR and not self.failed_alone

    @property
    def is_evidence(self) -> bool:
        """Whether its score says something of the agent."""
        return self.score is not None and not self.met_an_outage

    @property
    def ran_to_its_end(self) -> bool:
        return self.end in (End.PASSED, End.WRONG)

    @property
    def error_text(self) -> str:
        return self.message if self.cause in self.message else f"{self.cause}: {self.message}"

    @property
    def agent_calls(self) -> list[Call]:
        return [call for call in self.calls if call.purpose == AGENT]

    @property
    def is_unmeasured(self) -> bool:
        """Whether an outage or a judge kept it from showing what its combo can do."""
        return self.met_an_outage or self.end is End.UNGRADED

    @property
    def was_failed_by_a_provider(self) -> bool:
        """The agent's, or the judge's."""
        ungraded = self.end is End.UNGRADED and bool(self.failed_models)
        return self.end is End.PROVIDER_ERROR or ungraded

    @property
    def cost_range(self) -> Bounds | None:
        return Bounds.of(self.cost_usd, self.cost_bounds)

    @property
    def deserves_another_try(self) -> bool:
        unexplained = self.refusal is not None and self.refusal.fault is Fault.UNEXPLAINED
        return self.was_failed_by_a_provider or unexplained

    def add_to_cost(self, usd: Bounds, why_inexact: str = "") -> None:
        if self.cost_usd is not None and usd.low == usd.high:
            self.cost_usd += usd.low
            return
        if (before := self.cost_range) is not None:
            self.cost_bounds = Bounds(before.low + usd.low, before.high + usd.high)
        self.cost_usd, self.unknown_cost = None, why_inexact or self.unknown_cost
