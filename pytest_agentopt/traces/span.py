"""One step of a trace, in one shape for every kind of export."""

import hashlib
import json
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from pytest_agentopt.wire.formats.base import Usage


class Kind(Enum):
    CALL = auto()
    EMBEDDING = auto()
    TOOL = auto()
    STEP = auto()  # An agent, a chain or anything else. Its usage is a total of what is inside it.
    TRACE = auto()  # Langfuse's record of the whole.


class Said(NamedTuple):
    """An input or an output."""

    value: str | list[dict[str, str]]  # A list is a conversation.
    is_message: bool = True  # If not, it is data in the application's own shape, as JSON.


@dataclass(frozen=True, slots=True)
class Span:
    trace: str
    id: str
    kind: Kind
    parent: str = ""
    name: str = ""
    start: float | None = None
    end: float | None = None
    input: Said | None = None
    output: Said | None = None
    model: str = ""
    usage: Usage | None = None  # A count that was not recorded is absent from it.
    cost_usd: float | None = None  # As recorded.
    reply_id: str = ""
    failed: bool = False
    label: str = ""  # The datapoint's id, where that is not `trace`.

    @property
    def tokens(self) -> tuple[int | None, int | None]:
        counts = self.usage.counts if self.usage else {}
        return counts.get("input_tokens"), counts.get("output_tokens")

    def filled_from(self, other: "Span") -> "Span":
        """With what only another record of the same step has."""
        lacking = [name for name in self.__slots__ if getattr(self, name) in (None, "")]
        return replace(self, **{name: getattr(other, name) for name in lacking})


class Skipped(Exception):
    """Says why a record or a trace gives no datapoint."""


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
