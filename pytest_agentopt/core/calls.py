"""The record of one call to a model: who made it, how it ended and what it cost."""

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

AGENT = "agent"
JUDGE = "judge"
LOST = "lost"  # To a fault in the eval's own code: it may be spend, but is no combo's cost.
_MOST_KINDS_SHOWN = 6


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
    asked: Asked | None = None  # As the agent wrote it, in an eval that swaps or discovers.
    part: Part = Part.WHOLE
    conversation: Conversation | None = field(default=None, repr=False)  # Unless they are off.
    fields: tuple[tuple[str, str], ...] = ()  # A digest of each of the request's other fields.
    key: bytes = b""  # Of its reply in the cache, if that may be there.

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


def calls_seen(calls: Iterable[Asked]) -> str:
    """Each kind of call, in the terms of `swap`."""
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
