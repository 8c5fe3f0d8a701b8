"""What a gate or a rebase found, as plain data. `None` always means unknown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from pytest_agentopt.core.calls import Rates
from pytest_agentopt.core.flakiness import Flakiness


class Cause(StrEnum):
    # The change under test is to blame.
    REGRESSION = "regression"
    HARD_LIMIT = "hard_limit"
    MUST_PASS = "must_pass"
    # The gate cannot tell.
    NOT_LOCKED = "not_locked"
    NOT_A_CANDIDATE = "not_a_candidate"
    STALE = "stale"
    REFUSED = "refused"
    OUTAGE = "outage"
    MISSING = "missing"
    UNGRADED = "ungraded"
    NOT_CALLED = "not_called"
    UNKNOWN_COST = "unknown_cost"
    UNFINISHED = "unfinished"


@dataclass(frozen=True)
class Reason:
    """Why a verdict failed."""

    cause: Cause
    text: str
    advice: str = ""  # Leads up to `command`.
    command: str = ""
    detail: str = ""  # A provider's or an exception's words, which may quote a prompt.


@dataclass(frozen=True)
class Change:
    """Means over the trials that both the baseline and this run have.

    For cost and latency, `change`, `interval` and `limit` are shares of `before` (0.1 is 10%).
    For the others they are differences. Costs are at the baseline's prices.
    """

    name: str  # "score", "cost", "latency", a metric's name or a slice's category.
    kind: str  # "score", "cost", "latency", "asserts", "metric" or "slice".
    datapoints: int
    before: float | None = None
    after: float | None = None
    change: float | None = None  # Also None for a share of nothing.
    interval: tuple[float, float] | None = None  # 95%, for this change alone.
    limit: float | None = None  # Signed as `change` is. None where it is only reported.
    past_limit: bool = False
    p_value: float | None = None  # One-sided, after the allowance for a lucky baseline.
    level: float | None = None  # Its share of alpha.
    rivals: int = 0  # How many near-equal combos the allowance is for.
    regressed: bool = False


@dataclass(frozen=True)
class Flip:
    datapoint: str
    before: float
    after: float
    rerun_id: str
    again: Sequence[float] = ()  # Its scores when it was run again, to confirm this one.


@dataclass(frozen=True)
class Explanation:
    """Where a failed trial first differs from a better one. It quotes prompts and replies."""

    datapoints: Sequence[str]  # All that first differ there. The quotes are of the first.
    text: str
    quotes: Sequence[str]
    command: str  # Shows more.


@dataclass(frozen=True)
class NewPrompt:
    """A role's prompt that is no longer the baseline's."""

    role: str
    place: str
    text: str
    rerun_id: str  # Of a trial that has it.


@dataclass(frozen=True)
class Fall:
    """The score when the combo was chosen, and now, on the datapoints that were compared."""

    chosen: float
    now: float
    regressed: bool


@dataclass(frozen=True)
class RoleChange:
    """One role's mean use per trial."""

    role: str
    what: str  # "calls", "input tokens" or "output tokens".
    before: float
    after: float


@dataclass(frozen=True)
class PriceChange:
    model: str
    before: Rates
    after: Rates


@dataclass(frozen=True)
class Verdict:
    name: str
    mode: str = "gate"  # Or "rebase", or "accept".
    combo: Mapping[str, str] = field(default_factory=dict)
    policy: str = ""  # The kind of locked policy that ran in place of the combo.
    reasons: Sequence[Reason] = ()
    datapoints: int = 0  # Selected for this run.
    ran: int = 0
    compared: int = 0
    stopped_early: bool = False
    # Over all that ran, at today's prices, without the trials that the provider failed.
    score: float | None = None
    cost_usd: float | None = None
    changes: Sequence[Change] = ()
    slices: Sequence[Change] = ()  # Worst first.
    flips: Sequence[Flip] = ()  # Worst first.
    roles: Sequence[RoleChange] = ()  # Greatest growth first.
    prices: Sequence[PriceChange] = ()
    added: Sequence[str] = ()
    removed: Sequence[str] = ()
    edited: Sequence[str] = ()
    missing: Sequence[str] = ()  # In the baseline, but now without a usable score.
    # The drop in score that four runs in five would catch, or `too_small` if there is none.
    detectable_drop: float | None = None
    too_small: bool = False
    calls: int = 0
    replayed_calls: int = 0
    notes: Sequence[str] = ()
    passed_early: float | None = None  # The drop that was ruled out, with datapoints still to go.
    broken: Sequence[str] = ()  # Always passed in the baseline, and now fail again and again.
    streak_to_fail: int | None = None  # The failures in a row by which one such datapoint fails it.
    extra_trials: int = 0  # Run to confirm a surprise.
    new_scores: Mapping[str, float] = field(default_factory=dict)  # Of the added.
    metrics: Mapping[str, float] = field(default_factory=dict)  # Means over all that ran.
    flakiness: Flakiness | None = None  # Of the baseline.
    has_samples: bool = False
    explanations: Sequence[Explanation] = ()  # For the datapoints that got worse, if it failed.
    what_changed: Sequence[str] = ()  # In the roles' models and prompts.
    new_prompts: Sequence[NewPrompt] = ()
    certain_rise: float = 0.0  # The share that those alone add to the cost.
    runaways: Sequence[str] = ()  # The datapoints on which a cost or a metric has soared.
    fall: Fall | None = None

    @property
    def passed(self) -> bool:
        return not self.reasons
