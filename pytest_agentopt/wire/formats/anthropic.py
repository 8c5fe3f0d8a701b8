"""Reads Anthropic's Messages API, on its own host and on Vertex."""

import re

from pytest_agentopt.wire.formats.base import Json, Reading, Request, Usage, WireFormat
from pytest_agentopt.wire.formats.fields import (
    context,
    count,
    dig,
    error_in,
    extract,
    reported_cost,
)

# The usage object accounts for these hosted tools, so their blocks are not counted.
_TOOLS_COUNTED_ELSEWHERE = ("web_search", "web_fetch", "tool_search", "advisor")
# These types of iteration are the model's own turns, and not side work such as compaction.
_OWN_TURNS = ("message", "fallback_message")


class Messages(WireFormat):
    """The Messages API. On Vertex, the path names the model."""

    path = re.compile(r"/messages/?$|/anthropic/models/([^/]+):(?:streamR|r)awPredict$")
    prompt_fields = ("messages",)
    notable = re.compile(rb'"(?:message_|error"|server_tool_use")')
    vendor = "anthropic"
    model_in_path = path
    endpoint = re.compile(r"(/v1)?/messages/?$|/publishers/anthropic/models/[^/]+$")
    key_header = ("x-api-key", "{}")
    marks_output = True

    def model(self, request: Request) -> str | None:
        return None if self.model_in(request.path) == "count-tokens" else super().model(request)

    def seller(self, request: Request) -> str | None:
        return "google" if self.model_in(request.path) else None

    def read(self, event: Json, reading: Reading) -> None:
        kind = event.get("type")
        message = event["message"] if kind == "message_start" else event
        reading.model = message.get("model") or reading.model
        reading.error = error_in(event) or reading.error
        reading.has_output |= kind == "content_block_delta"
        for block in message.get("content") or [event.get("content_block")]:
            _read_block(block, reading)
        if usage := message.get("usage"):
            # A delta's figures are totals so far, and replace the earlier ones.
            totals = reading.notes.setdefault("usage", {})
            totals.update({k: v for k, v in usage.items() if v is not None})
            reading.usage = _usage(totals, reading)
        if reason := dig(event, "delta", "stop_reason") or message.get("stop_reason"):
            reading.stop_reason = reason
            reading.usage_is_final = reading.usage_is_next = True
        if kind == "message_stop":
            reading.complete = reading.ended = True


def _read_block(block: object, reading: Reading) -> None:
    """Note whether a content block is output, and count a hosted tool that the usage omits."""
    kind = dig(block, "type")
    reading.has_output |= bool(dig(block, "text")) or kind not in (None, "text", "thinking")
    if kind == "server_tool_use":
        name = str(dig(block, "name"))
        if not name.startswith(_TOOLS_COUNTED_ELSEWHERE):
            unit = "code_executions" if name.endswith("code_execution") else "hosted_tool_calls"
            tools = reading.notes.setdefault("tools", {})
            tools[unit] = tools.get(unit, 0) + 1


def _usage(usage: Json, reading: Reading) -> Usage | None:
    """Return a reply's usage, with the steps that its totals leave out."""
    if not (totals := _counts(usage)):
        return None
    steps = usage.get("iterations") or ()
    # The totals leave out compaction and advisors, and a model that declined before a fallback.
    server = next((s.get("model") for s in steps if s.get("type") == "fallback_message"), None)
    reading.model = server or reading.model
    others = [
        step
        for step in steps
        if step.get("type") not in _OWN_TURNS
        or (server and step.get("model") not in (None, server) and count(step, "output_tokens"))
    ]
    tier = context(usage, "service_tier", "speed", "inference_geo")
    return Usage(
        totals | reading.notes.get("tools", {}),
        tier,
        reported_cost(usage),
        tuple((step.get("model") or "", Usage(_counts(step), tier)) for step in others),
    )


def _counts(usage: Json) -> dict[str, int]:
    return extract("anthropic", "default", {"output_tokens": 0, **usage})
