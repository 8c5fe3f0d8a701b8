"""Holds what a gate or a rebase found, as plain data. A figure of None is unknown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from pytest_agentopt.core.calls import Rates
from pytest_agentopt.core.flakiness import Flakiness


class Cause(StrEnum):
    """The kind of reason for which a verdict failed."""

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
    advice: str = ""  # The words that lead up to `command`.
    command: str = ""
    detail: str = ""  # A provider's or an exception's words, which may quote a prompt.


@dataclass(frozen=True)
class Change:
    """How one quantity changed, over the trials that both the baseline and this run have.

    `before` and `after` are means. For cost and latency, `change`, `interval` and `limit` are
    shares of `before` (0.1 is 10%). For the others they are differences. Costs are at the
    baseline's prices.
    """

    name: str  # "score", "cost", "latency", a metric's name or a slice's category.
    kind: str  # "score", "cost", "latency", "asserts", "metric" or "slice".
    datapoints: int
    before: float | None = None
    after: float | None = None
    change: float | None = None  # It is also None for a rise from 0, which is no share.
    # A 95% interval, with no correction for the other changes.
    interval: tuple[float, float] | None = None
    limit: float | None = None  # Signed as `change` is. None where it is only reported.
    past_limit: bool = False
    p_value: float | None = None  # One-sided, after the allowance for a lucky baseline.
    level: float | None = None  # The p-value at or below which the change is significant.
    rivals: int = 0  # How many near-equal combos the allowance is for.
    regressed: bool = False


@dataclass(frozen=True)
class Flip:
    """A datapoint whose score is not what it was in the baseline."""

    datapoint: str
    before: float
    after: float
    rerun_id: str
    again: Sequence[float] = ()  # Its scores when it was run again, to confirm this one.
    reason: str = ""  # This is what its grader said.


@dataclass(frozen=True)
class Explanation:
    """Where a failed trial first differs from a better one. It quotes prompts and replies."""

    datapoints: Sequence[str]  # All that first differ at this place. The quotes are from the first.
    text: str
    quotes: Sequence[str]
    command: str  # The command that shows more.


@dataclass(frozen=True)
class NewPrompt:
    """A role's prompt that is no longer the baseline's."""

    role: str
    place: str
    text: str
    rerun_id: str  # The id of a trial that has this prompt.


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
    """A model whose price is not the one that the baseline recorded."""

    model: str
    before: Rates
    after: Rates


@dataclass(frozen=True)
class Verdict:
    """The result of one eval's gate or rebase. It has passed if it has no `reasons`."""

    name: str
    mode: str = "gate"  # Or "rebase", or "accept".
    combo: Mapping[str, str] = field(default_factory=dict)
    policy: str = ""  # The kind of locked policy that ran in place of the combo.
    reasons: Sequence[Reason] = ()
    datapoints: int = 0  # How many were selected for this run.
    ran: int = 0
    compared: int = 0
    stopped_early: bool = False
    # These two are means over all that ran, at today's prices, without the trials that the provider
    # failed.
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
    # The ids that the baseline scored, and that now have a trial with no usable score.
    missing: Sequence[str] = ()
    # The drop in score that four runs in five would catch, or `too_small` if there is none.
    detectable_drop: float | None = None
    too_small: bool = False
    calls: int = 0
    replayed_calls: int = 0
    notes: Sequence[str] = ()
    passed_early: float | None = None  # The drop that was ruled out, with datapoints still to go.
    broken: Sequence[str] = ()  # The ids that always passed in the baseline, and now keep failing.
    # How many failures in a row of one such datapoint fail the gate.
    streak_to_fail: int | None = None
    extra_trials: int = 0  # How many trials were run to confirm surprises.
    # The scores of the added datapoints.
    new_scores: Mapping[str, float] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)  # Means over all that ran.
    flakiness: Flakiness | None = None  # A gate gives the baseline's, and a rebase its own run's.
    has_samples: bool = False
    explanations: Sequence[Explanation] = ()  # For the datapoints that got worse, if it failed.
    what_changed: Sequence[str] = ()  # Sentences on the roles' models and prompts.
    new_prompts: Sequence[NewPrompt] = ()
    certain_rise: float = 0.0  # The share that new models and longer prompts alone add to the cost.
    runaways: Sequence[str] = ()  # The datapoints on which a cost or a metric has soared.
    fall: Fall | None = None

    @property
    def passed(self) -> bool:
        return not self.reasons
