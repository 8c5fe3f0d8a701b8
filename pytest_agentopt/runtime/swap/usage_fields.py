"""Copies the fields of a reply that its price depends on, and none of its text.

Counting tokens takes genai-prices, which production may lack. So the log holds these fields as the
provider sent them, and `agentopt status` gives them to the real format to read.
"""

import re
from base64 import b64decode
from functools import cache
from typing import Any

from pytest_agentopt.wire.formats.base import Json, Reading, WireFormat
from pytest_agentopt.wire.formats.fields import dig, error_in
from pytest_agentopt.wire.formats.framing import parse
from pytest_agentopt.wire.formats.registry import BUILT_IN, EMBEDDINGS
from pytest_agentopt.wire.reply import Reply

FORMATS = {type(each).__name__: each for each in (*BUILT_IN, *EMBEDDINGS)}

# A field that maps to None is copied whole, and any other only in the parts that are named.
_ANYWHERE: dict[str, Any] = dict.fromkeys(("usage", "serviceTier", "performanceConfig"))
_ANYWHERE["trace"] = {"promptRouter": {"invokedModelId": None}}
_OF_A_REPLY = _ANYWHERE | dict.fromkeys(("model", "service_tier", "tool_usage"))
_KEPT = {
    **_OF_A_REPLY,
    **dict.fromkeys(("modelVersion", "usageMetadata", "usage_breakdown")),
    **dict.fromkeys(("prompt_eval_count", "eval_count", "amazon-bedrock-invocationMetrics")),
    **dict.fromkeys(("message", "response"), _OF_A_REPLY),
    **dict.fromkeys(("metadata", "delta", "x_groq"), _ANYWHERE),
}
_OF_A_TOOLS_USE = {"type": None, "action": {"type": None}, "environment": {"type": None}}
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
_PRICED_HEADER = re.compile(r"x-litellm-response-cost$|x-amzn-bedrock-.*(count|tier|latency)$")
# By vendor, these show that it ran a tool whose use is told only among the reply's text.
_UNCOUNTED_TOOLS = {
    "anthropic": (b'code_execution_tool_result"',),
    "aws": (b'"nova_grounding"', b'code_execution_tool_result"'),
    "google": (b'"groundingMetadata"',),
    "openai": (b'"executed_tools"', b'"url_citation":'),
}


class _UsageCopier(WireFormat):
    """Stands in for a built-in format, and keeps the fields in the reading's notes."""

    def __init__(self, real: WireFormat) -> None:
        self._real, self.notable = real, real.notable

    def read(self, event: Json, reading: Reading) -> None:
        if isinstance(inner := dig(event, "chunk", "bytes"), str):  # Bedrock's Invoke wraps it.
            event = parse(b64decode(inner))
        kind, response = event.get("type"), event.get("response")
        whole = response if isinstance(response, dict) else event
        reading.has_output = True  # From now on, only notable events are parsed.
        reading.error = reading.error or error_in(whole)
        reading.ended |= kind in _LAST_EVENTS
        if not (kept := _copy(event, _KEPT)):
            return
        if isinstance(items := whole.get("output"), list):
            uses = [_copy(x, _OF_A_TOOLS_USE) for x in items if dig(x, "type") != "message"]
            kept.get("response", kept).update({"output": uses} if uses else {})
        # A later event's figures replace an earlier one's, but Anthropic's first has its own.
        part = reading.notes.setdefault("first" if kind == "message_start" else "last", {})
        part.update(kept, **({"type": kind} if kind else {}))

    def is_only_usage(self, event: Json) -> bool:
        return self._real.is_only_usage(event)


@cache
def reader_for(wire_format: WireFormat) -> WireFormat:
    """Return the format to read a reply with. A plugin's reads it now, as `status` lacks it."""
    return _UsageCopier(wire_format) if wire_format in FORMATS.values() else wire_format


def usage_in(reply: Reply, wire_format: WireFormat) -> dict[str, Any]:
    """Return what a call's entry in the log says of a reply that has been read to its end."""
    reading = reply.reading
    found: dict[str, Any] = {"error": "an error in the reply"} if reading.error else {}
    if reader_for(wire_format) is wire_format:
        if usage := reply.usage:
            found["counted"] = {"counts": usage.counts, "cost_usd": usage.cost_usd}
        return found
    if "first" in reading.notes and "last" not in reading.notes:  # The stream was cut short.
        return found
    found.update(format=type(wire_format).__name__, usage=list(reading.notes.values()))
    if headers := {x: reply.headers[x] for x in filter(_PRICED_HEADER.match, reply.headers)}:
        found["headers"] = headers
    if any(map(reply.body.__contains__, _UNCOUNTED_TOOLS.get(wire_format.vendor, ()))):
        found["uncounted_tool"] = True
    return found


def _copy(source: object, names: Json) -> dict[str, Any]:
    if not isinstance(source, dict):
        return {}
    kept = {}
    for name in source.keys() & names.keys():
        if value := source[name] if names[name] is None else _copy(source[name], names[name]):
            kept[name] = value
    return kept
