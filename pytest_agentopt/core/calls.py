"""Defines the record of one call to a model: who made it, how it ended and what it cost."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from pytest_agentopt.core.text import listed
from pytest_agentopt.runtime.swap.context import Part
from pytest_agentopt.runtime.swap.matching import Asked
from pytest_agentopt.wire.blame import Fault
from pytest_agentopt.wire.formats.base import Tokens
from pytest_agentopt.wire.formats.transcript import Conversation
from pytest_agentopt.wire.outcome import CallStatus

# These are values of `Call.purpose`. Only the agent's calls count in a combo's cost.
AGENT = "agent"
JUDGE = "judge"
LOST = "lost"  # The call was lost to a fault in the eval's own code. It may still be billed.
_MOST_KINDS_SHOWN = 6


class Bounds(NamedTuple):
    """The least and the most that a cost can be, in USD. `high` may be infinite."""

    low: float
    high: float

    @classmethod
    def of(cls, usd: float | None, otherwise: "Bounds | None") -> "Bounds | None":
        """Return a known cost as bounds of no width, or `otherwise` if the cost is unknown."""
        return otherwise if usd is None else cls(usd, usd)


class Prefixes(NamedTuple):
    """Checksums of a prompt's beginnings, which show what a provider's prompt cache could reuse.

    They let two prompts be compared without keeping their text. The last three fields are set only
    if a value that changes between datapoints keeps a long, fixed text out of the cache.
    """

    # There is a checksum up to each of the `OFFSETS` in metering/cache/prefixes.py, and one of the
    # whole prompt.
    marks: tuple[int, ...]
    size: int  # The prompt's length in characters.
    is_all_text: bool  # If so, a share of its characters is about that share of its tokens.
    changes_in: str = ""  # The part of the request that holds the changing value, such as input[2].
    changes_at: int = 0  # The offset of that value in the prompt, in characters.
    stranded: int = 0  # The length of the fixed text after it, in characters.


class Unowned(StrEnum):
    """Why a call is on no trial's bill."""

    SHARED = "shared"  # A wide-scoped fixture made it, for many trials.
    LATE = "late"  # It was in flight when its trial ended.
    STRAY = "stray"  # Nothing tells whose it is, so some trial's cost may be too low.


@dataclass(frozen=True, slots=True)
class Rates:
    """The entry of the price list that matched a model, with its base rates per million tokens.

    The rates are in USD.
    """

    entry: str
    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


@dataclass(slots=True, unsafe_hash=True)  # Never changed, but a frozen one is slow to make.
class Call:
    """One request to a model, with its result. A number that is `None` is unknown, not zero."""

    provider: str
    model: str
    status: CallStatus
    role: str | None = None  # The role that made the call, if that is known.
    purpose: str = AGENT  # AGENT, JUDGE, LOST, or "check:NAME" for a cascade's check.
    tokens: Tokens | None = None
    rates: Rates | None = None
    cost_usd: float | None = None  # What production would pay, even if the reply was replayed.
    latency_s: float = 0.0  # A replayed call has the latency that was recorded with it.
    first_token_s: float | None = None
    replayed: bool = False  # Whether the reply came from our cache, and not from the provider.
    message: str = ""  # The provider's words on a failure, or why the cost is unknown.
    unowned: Unowned | None = None  # This is set if the call belongs to no trial.
    cost_bounds: Bounds | None = None  # What is known of the cost when `cost_usd` is None.
    held_usd: float = 0.0  # What the budget sets aside for it, beyond `known_usd`.
    hit_token_limit: bool = False  # Whether the reply was cut off at its limit of tokens.
    # Every role that has this model as its candidate, and so could have made the call.
    roles: tuple[str, ...] = ()
    request: str = ""  # A digest of the request. Equal requests have equal digests.
    endpoint: str = ""  # The URL, without its query or a password.
    sent_at: float = 0.0  # A replayed call has the time that was recorded with it.
    not_replayed: str = ""  # How it differs from the request that an earlier run stored.
    prefixes: Prefixes | None = None
    # The extra price of one input token that misses the provider's prompt cache.
    miss_usd: float | None = None
    # The checksum and the length in tokens of the start that this prompt shares with other
    # datapoints' prompts.
    shared_prefix: tuple[int, int] | None = None
    # `cost_usd` less what was billed. They differ if other trials changed what was in the
    # provider's prompt cache.
    warmed_usd: float = 0.0
    # The request as the agent wrote it. Only an eval that swaps or discovers roles keeps this.
    asked: Asked | None = None
    part: Part = Part.WHOLE  # Whether it was an ordinary call, an escalation, a draft or a redo.
    # The messages and the reply. This is None if transcripts are turned off.
    conversation: Conversation | None = field(default=None, repr=False)
    # The name and digest of each of the request's other fields.
    fields: tuple[tuple[str, str], ...] = ()
    key: bytes = b""  # The key of its reply in our cache. It is empty if the reply cannot be there.

    @property
    def known_usd(self) -> float:
        """Return the cost if it is known, and otherwise the least that it can be."""
        return self.cost_bounds.low if self.cost_bounds else self.cost_usd or 0.0


@dataclass(frozen=True, slots=True)
class Refusal:
    """A provider's refusal to serve a model, such as one that does not exist."""

    model: str
    # This is empty if no role owns the model, as with a judge's or a hard-coded one.
    roles: tuple[str, ...]
    message: str
    fault: Fault = field(default=Fault.MODEL, compare=False)


def calls_seen(calls: Iterable[Asked]) -> str:
    """Describe each kind of call in the terms of the marker's `swap`, the commonest first.

    Calls are of one kind if their prompts begin alike, leaving out words with digits such as ids.
    """
    kinds: dict[Asked, list[str]] = {}
    for asked in calls:
        without_ids = re.sub(r"\S*\d\S*", "", asked.system)[:40]
        kinds.setdefault(
            asked._replace(system=without_ids, user=re.sub(r"\S*\d\S*", "", asked.user)[:20]), []
        ).append(_in_swaps_terms(asked))
    shown = [f"{len(each):,} x [{each[0]}]" for each in sorted(kinds.values(), key=len)[::-1]]
    return f"The calls seen: {listed(shown, _MOST_KINDS_SHOWN)}." if shown else "No call was seen."


def _in_swaps_terms(asked: Asked) -> str:
    prompts = {"system": asked.system, "user": asked.user}
    parts = {
        "model": asked.model,
        **{key: x if len(x) <= 60 else f"{x[:60]}..." for key, x in prompts.items()},
        "tools": ", ".join(asked.tools[:6]),
        "caller": " < ".join(asked.callers[:3]),
    }
    return ", ".join(f"{key} {text!r}" for key, text in parts.items() if text)
