"""Defines `Span`, which is one step of a trace in one shape for every kind of export."""

import hashlib
import json
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from pytest_agentopt.wire.formats.base import Usage
from pytest_agentopt.wire.formats.transcript import ToolUse


class Kind(Enum):
    """What a span records."""

    CALL = auto()
    EMBEDDING = auto()
    TOOL = auto()
    CHECK = auto()  # A guardrail or an evaluator, whose verdict is not the agent's answer.
    LOG = auto()  # One message of its parent's call, which was exported as a log record.
    STEP = auto()  # An agent, a chain or anything else. Its usage is a total of what is inside it.
    TRACE = auto()  # Langfuse's record of the whole.


class Said(NamedTuple):
    """The input or the output of a span."""

    value: str | list[dict[str, str]]  # A list is a conversation.
    is_message: bool = True  # If not, it is data in the application's own shape, as JSON.
    tool_calls: tuple[ToolUse, ...] = ()  # The tools that a reply asks for.
    is_cut: bool = False  # The tracer may have dropped some turns of this conversation.


@dataclass(frozen=True, slots=True)
class Span:
    """One step of a trace. Its times are in seconds since the epoch."""

    trace: str
    id: str
    kind: Kind
    parent: str = ""
    name: str = ""  # For a tool's span, this is the name of the tool.
    start: float | None = None
    end: float | None = None
    input: Said | None = None
    output: Said | None = None
    model: str = ""
    provider: str = ""  # Who served the call, in the export's own spelling.
    usage: Usage | None = None  # A count that was not recorded is absent from it.
    cost_usd: float | None = None  # The cost that the export states, if any.
    reply_id: str = ""  # The provider's id for the reply.
    failed: bool = False
    label: str = ""  # The datapoint's id, where that is not `trace`.
    trace_name: str = ""  # The name of the whole trace, if this record gives it.
    begins_a_task: bool = False  # It is the first call of a task, in a log that has no traces.

    @property
    def tokens(self) -> tuple[int | None, int | None]:
        """Return the input and output tokens. Each is None if it was not recorded."""
        counts = self.usage.counts if self.usage else {}
        return counts.get("input_tokens"), counts.get("output_tokens")

    def filled_from(self, other: "Span") -> "Span":
        """Return a copy whose empty fields are taken from another record of the same step."""
        lacking = [name for name in self.__slots__ if getattr(self, name) in (None, "")]
        return replace(self, **{name: getattr(other, name) for name in lacking})


class Skipped(Exception):
    """Says why a record or a trace gives no datapoint."""


def digest(*values: object) -> str:
    """Return a short hash of JSON values, which is the same in every run."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
