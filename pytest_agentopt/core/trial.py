"""Defines a trial before it runs (a job) and after, and the ways in which trials and runs end."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from pytest_agentopt.core.calls import AGENT, Bounds, Call, Refusal
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.runtime.swap.mends import Mends
from pytest_agentopt.wire.blame import Fault

# If the provider or a grader spoils more than this share of trials, the rest are not taken as a
# fair sample. The share is a judgement.
MOST_SPOILT = 0.1


class End(StrEnum):
    """How one trial ended."""

    # A trial that ends in one of these ways has a score.
    PASSED = "passed"
    WRONG = "wrong"  # An assertion failed, or the grade was zero.
    AGENT_ERROR = "agent_error"  # The agent raised an exception.
    OVER_LIMIT = "over_limit"  # The trial passed one of its limits.
    PROVIDER_ERROR = "provider_error"

    # These have no score.
    SKIPPED = "skipped"
    UNGRADED = "ungraded"  # Its judge failed, or its grade is no number.
    BROKEN = "broken"  # A fixture broke, or the trial kept killing its worker.
    REFUSED = "refused"  # The provider will not serve one of its models.

    # These have no score, end the run, and never enter a trial table.
    OUT_OF_BUDGET = "out_of_budget"
    OUT_OF_FUNDS = "out_of_funds"  # The account with the provider cannot pay.
    UNCACHED = "uncached"  # It could only replay, and a reply was not in the cache.
    INTERRUPTED = "interrupted"
    FATAL = "fatal"  # The eval has a usage error, or the store cannot keep what was paid for.


class Ending(StrEnum):
    """How a whole search or gate ended."""

    COMPLETE = "complete"
    BUDGET = "budget"
    INTERRUPTED = "interrupted"
    OUTAGE = "outage"
    REFUSED = "refused"  # A model that no role owns was refused, so no other combo would do better.
    ACCOUNT = "account"  # A spend cap was reached, the account is empty, or a key stopped working.
    UNCACHED = "uncached"
    ERROR = "error"
    OVERLAP = "overlap"  # Trials changed each other's results, so all must be run again, serially.


class Halt(Exception):
    """Raised when no more trials can be run. Those that have finished are in the trial table."""

    def __init__(self, ending: Ending, message: str) -> None:
        super().__init__(message)
        self.ending = ending


class Cell(NamedTuple):
    """A combo on a datapoint, as a selector asks for it. It becomes one job for each repeat."""

    combo: Combo
    datapoint: str


class CandidateCheck(NamedTuple):
    """Asks a trial to try other models on its first call of a role, to see which of them work."""

    role: str
    match: tuple[tuple[str, str], ...]  # The items of the role's entry in `swap`.
    by_size: tuple[tuple[str, ...], ...]  # The versions of each size of model, best first.


class Checked(NamedTuple):
    """The result of trying one model for a `CandidateCheck`."""

    role: str
    model: str
    problem: str  # Why the model did not work. It is empty if the model answered.


class Job(NamedTuple):
    """A trial that is yet to be run, and how to run it."""

    combo: Combo
    datapoint: str
    repeat: int = 0  # Which of this combo's trials on this datapoint it is, counted from 0.
    last_try: bool = True  # If False, a trial that `deserves_another_try` is run again.
    # If True, it may spend nothing, and a cache miss ends it as UNCACHED.
    replay_only: bool = False
    is_probe: bool = False  # A probe only explains other trials, and is neither kept nor reported.
    live: bool = False  # If True, it neither replays stored replies nor stores its own.
    # These models have just answered other requests, so a failure of theirs here is no outage.
    answering: frozenset[str] = frozenset()
    checks: tuple[CandidateCheck, ...] = ()


class Graded(NamedTuple):
    """What `trial.grade` was given, and what its graders said."""

    input: str
    output: str
    reason: str
    graders: frozenset[str]  # Each digest changes when a grader's rubric or model does.
    by_a_judge: bool


class Check(NamedTuple):
    """What a cascade's check said of an answer, and what running the check cost."""

    value: float
    cost_usd: float | None = 0.0
    latency_s: float = 0.0


@dataclass(slots=True)
class Trial:
    """The result of running one combo on one datapoint, once.

    A number that is `None` is unknown, and never zero. Cost is what production would pay for the
    agent's work. Spend is what this run was billed.
    """

    combo: Combo
    datapoint: str  # The datapoint's id.
    end: End
    score: float | None = None  # From 0 to 1.
    cost_usd: float | None = None
    latency_s: float | None = None
    spent_usd: float = 0.0  # What this run paid for it, with its judges and earlier tries.
    repeat: int = 0  # Which of this combo's trials on this datapoint it is, counted from 0.
    round: int = 0  # The round of the run in which it was asked for.
    rerun_id: str = ""  # The pytest node id that runs this trial alone.
    cause: str = ""  # A short name that like failures share, such as "KeyError" or "HTTP 429".
    message: str = ""
    unknown_cost: str = ""  # Why `cost_usd` is None, and the fix.
    output: str = ""
    answer: str | None = None  # What a cascade compares to see whether two combos agree.
    metrics: Mapping[str, float] = field(default_factory=dict)
    # This holds the result of each `trial.check`, by name.
    checks: Mapping[str, Check] = field(default_factory=dict)
    calls: tuple[Call, ...] = ()
    refusal: Refusal | None = None
    warnings: tuple[str, ...] = ()
    cost_bounds: Bounds | None = None  # What is known of the cost when `cost_usd` is None.
    # These are the models whose failure it did not recover from.
    failed_models: frozenset[str] = frozenset()
    unseen: str = ""  # Describes any sign that it paid for calls that were not metered.
    started_child: bool = False  # Whether it started a child process whose calls are not metered.
    added_grading_usd: float = 0.0  # What `add_cost` reported inside a judge or a check.
    # Whether its request kept failing while the provider answered others.
    failed_alone: bool = False
    added_usd: float | None = None  # What `add_cost` reported for the agent, or None if nothing.
    # An extra trial is a further sample for the gate. No combo's means include it.
    is_extra: bool = False
    # These are the changes that its requests needed for its candidates to accept them.
    mends: Mends = field(default_factory=dict)
    checked: tuple[Checked, ...] = ()  # The results of its job's `checks`.
    graded: Graded | None = None
    # Whether a judge's verdict was cut off or unreadable, and has not been asked for again.
    has_a_bad_verdict: bool = False
    lost_metrics: frozenset[str] = frozenset()  # The names of the metrics whose value was NaN.

    @property
    def grading_usd(self) -> float:
        """Return the known cost of its judges and checks."""
        calls = (call for call in self.calls if call.purpose != AGENT)
        return self.added_grading_usd + sum(call.known_usd for call in calls)

    @property
    def met_an_outage(self) -> bool:
        """Return whether the provider was down. That scores 0 in a search, but proves nothing."""
        return self.end is End.PROVIDER_ERROR and not self.failed_alone

    @property
    def is_evidence(self) -> bool:
        """Return whether it has a score that says something about the agent."""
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
        """Return whether an outage or a judge kept it from showing what its combo can do."""
        return self.met_an_outage or self.end is End.UNGRADED

    @property
    def was_failed_by_a_provider(self) -> bool:
        """Return whether the agent's provider, or the judge's, made it fail."""
        ungraded = self.end is End.UNGRADED and bool(self.failed_models)
        return self.end is End.PROVIDER_ERROR or ungraded

    @property
    def cost_range(self) -> Bounds | None:
        return Bounds.of(self.cost_usd, self.cost_bounds)

    @property
    def deserves_another_try(self) -> bool:
        """Return whether it failed in a way that may pass, and that is not the agent's fault."""
        unexplained = self.refusal is not None and self.refusal.fault is Fault.UNEXPLAINED
        return self.was_failed_by_a_provider or unexplained or self.has_a_bad_verdict

    def add_to_cost(self, usd: Bounds, why_inexact: str = "") -> None:
        """Add an amount to the cost. If the amount is inexact, the cost is then only bounded."""
        if self.cost_usd is not None and usd.low == usd.high:
            self.cost_usd += usd.low
            return
        if (before := self.cost_range) is not None:
            self.cost_bounds = Bounds(before.low + usd.low, before.high + usd.high)
        self.cost_usd, self.unknown_cost = None, why_inexact or self.unknown_cost
