"""What metering hands upward: plain records of calls, and the signals that end a trial."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

AGENT = "agent"
JUDGE = "judge"
LOST = "lost"  # To a fault in the eval's own code: it may be spend, but is no combo's cost.


class CallStatus(StrEnum):
    OK = "ok"
    INCOMPLETE = "incomplete"  # Closed early, or cut short.
    FAILED = "failed"  # The provider's fault, worth another try: 429, 5xx, network.
    REFUSED = "refused"  # Will never work: a bad key, an unknown model.
    REJECTED = "rejected"  # This request's fault: too long, malformed.


class Fault(StrEnum):
    """What a failed call comes down to, and so whose fault it is."""

    REQUEST = "request"  # The agent's.
    PROVIDER = "provider"
    MODEL = "model"  # The provider's: it has no such model, or has retired it.
    UNEXPLAINED = "unexplained"  # A refusal that may be of the model, the key or this one request.
    KEY = "key"  # The account's.
    FUNDS = "funds"  # The account's: a spend cap, a quota or no credit.
    EVAL = "eval"  # Its own code's.


class Bounds(NamedTuple):
    """The least and the most that a cost can be. `high` may be infinite."""

    low: float
    high: float

    @classmethod
    def of(cls, usd: float | None, otherwise: "Bounds | None") -> "Bounds | None":
        return otherwise if usd is None else cls(usd, usd)


class Prefixes(NamedTuple):
    """What a provider's prompt cache sees of a prompt, without its text."""

    marks: tuple[int, ...]  # A checksum up to each of `prompts.OFFSETS`, and one of the whole.
    size: int  # In characters.
    is_all_text: bool  # So that a share of its characters is a like share of its tokens.
    changes_in: str = ""  # The part where a changing value comes before a long, fixed text.
    changes_at: int = 0
    stranded: int = 0  # The length of that fixed text.


class Unowned(StrEnum):
    """Why a call is on no trial's bill."""

    SHARED = "shared"  # A wide-scoped fixture made it, for many trials.
    LATE = "late"  # It was in flight when its trial ended.
    STRAY = "stray"  # Nothing tells whose it is, so some trial's cost may be too low.


@dataclass(frozen=True, slots=True)
class Tokens:
    """`input` includes cache reads and writes, and `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0


@dataclass(frozen=True, slots=True)
class Rates:
    """The price entry that matched, with its base tier in USD per million tokens."""

    entry: str
    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


@dataclass(slots=True, unsafe_hash=True)  # Never changed, but a frozen one is slow to make.
class Call:
    """One request to a model. `None` always means unknown."""

    provider: str
    model: str
    status: CallStatus
    role: str | None = None
    purpose: str = AGENT  # AGENT, JUDGE, LOST, or "check:NAME" for a cascade's check.
    tokens: Tokens | None = None
    rates: Rates | None = None
    cost_usd: float | None = None  # What production would pay, replayed or not.
    latency_s: float = 0.0  # As recorded, if replayed.
    first_token_s: float | None = None
    replayed: bool = False
    message: str = ""  # The provider's words on a failure, or why the cost is unknown.
    unowned: Unowned | None = None
    cost_bounds: Bounds | None = None  # Where `cost_usd` is None, but something is known.
    held_usd: float = 0.0  # What a budget counts beyond the known part of the cost.
    hit_token_limit: bool = False
    roles: tuple[str, ...] = ()  # Every role whose candidate the model could be.
    request: str = ""  # A digest, equal for equal requests.
    endpoint: str = ""  # The URL, without its query or a password.
    sent_at: float = 0.0  # As recorded, if replayed.
    not_replayed: str = ""  # How it differs from the request that an earlier run stored.
    prefixes: Prefixes | None = None
    miss_usd: float | None = None  # What an input token costs more if the prompt cache lacks it.
    shared_prefix: tuple[int, int] | None = None  # With other datapoints: its mark, and its tokens.
    warmed_usd: float = 0.0  # `cost_usd` less the bill, where other trials changed the bill.

    @property
    def known_usd(self) -> float:
        """The cost, or the least that it can be."""
        return self.cost_bounds.low if self.cost_bounds else self.cost_usd or 0.0


@dataclass(frozen=True, slots=True)
class Refusal:
    model: str
    roles: tuple[str, ...]  # Empty where no role owns the model: a judge, a hard-coded name.
    message: str
    fault: Fault = field(default=Fault.MODEL, compare=False)


class Stop(BaseException):
    """Ends a trial from inside a call. Not an `Exception`, which SDKs would catch and retry."""


class BudgetSpent(Stop):
    """The run's budget is used up, or a call's spend cannot be known so it cannot be held."""


class LimitPassed(Stop):
    """The trial passed its limit on dollars, calls or seconds."""


class TimedOut(LimitPassed):
    """The limit was the one on seconds."""


class OutOfFunds(Stop):
    """The account has met a spend cap or a quota, or has no credit."""


class CacheMiss(Stop):
    """A call had to be replayed, and the store does not have it."""


class StoreFailed(Stop):
    """What was paid for cannot be kept: the disk is full or the store is corrupt."""


class TrialOver(Stop):
    """The trial was abandoned, and its thread may not go on spending."""


@dataclass(slots=True)
class Bill:
    """Everything that metering knows about one finished trial."""

    calls: tuple[Call, ...] = ()
    cost_usd: float | None = None  # The agent's calls and `add_cost`.
    spent_usd: float = 0.0  # The known part of what was paid, judges included.
    unknown_cost: str = ""  # Why `cost_usd` is None, and the fix.
    latency_s: float = 0.0  # Without judges and our own waits; replays count as recorded.
    failure: str = ""  # A provider failure that the agent did not recover from.
    refusal: Refusal | None = None  # Likewise.
    judge_failure: str = ""  # Why a judge's call got no answer, if it never did.
    stop: Stop | None = None  # Kept even if the agent swallowed it.
    warnings: tuple[str, ...] = ()
    added_usd: Mapping[str, float] = field(default_factory=dict)  # `add_cost`, by purpose.
    cost_bounds: Bounds | None = None
    failed_models: frozenset[str] = frozenset()  # Those of `failure` and `refusal`.
    own_fault: str = ""  # A call that the eval's own code kept from working, not recovered from.
    unseen: str = ""  # A sign that it paid for calls that were not metered.
    started_child: bool = False  # One that is not metered.
