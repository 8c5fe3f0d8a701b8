"""Reads version 2 of Cohere's chat API."""

import re

from pytest_agentopt.wire.formats.base import Json, Reading, Usage, WireFormat
from pytest_agentopt.wire.formats.fields import dig, extract


class Cohere(WireFormat):
    """The chat API. Its usage is the billed units, and not the tokens that were processed."""

    path = re.compile(r"/v2/chat$")
    prompt_fields = ("messages",)
    vendor = "cohere"
    marks_output = True

    def read(self, event: Json, reading: Reading) -> None:
        kind = event.get("type")
        reading.has_output |= kind in ("content-delta", "tool-plan-delta", "tool-call-delta")
        reading.has_output |= any(dig(event, "message", part) for part in ("content", "tool_calls"))
        reply = event.get("delta") or event
        reading.stop_reason = reply.get("finish_reason") or reading.stop_reason
        if reading.stop_reason == "ERROR":
            reading.error = reply.get("error") or "the reply ended in error"
        if counts := extract("cohere", "default", dig(reply, "usage", "billed_units")):
            reading.usage = Usage(counts)
        reading.complete |= kind == "message-end"
