"""Reads Ollama's native API."""

import re

from pytest_agentopt.wire.formats.base import Json, Reading, Usage, WireFormat
from pytest_agentopt.wire.formats.fields import count, counts, dig


class Ollama(WireFormat):
    """The chat and generate endpoints."""

    path = re.compile(r"/api/(?:chat|generate)$")
    prompt_fields = ("messages", "prompt", "input")
    vendor = "ollama"
    marks_output = True

    def read(self, event: Json, reading: Reading) -> None:
        reading.model = event.get("model") or reading.model
        reading.error = event.get("error") or reading.error
        said = (dig(event, "message", part) for part in ("content", "thinking", "tool_calls"))
        reading.has_output |= any(said) or bool(event.get("response") or event.get("image"))
        reading.stop_reason = event.get("done_reason") or ""
        # A count of zero is left out, as when the whole prompt was cached.
        if "prompt_eval_count" in event or "eval_count" in event:
            prompt, output = count(event, "prompt_eval_count"), count(event, "eval_count")
            reading.usage = Usage(counts(prompt, output))
        if event.get("done"):
            reading.complete = reading.ended = True


class OllamaEmbeddings(Ollama):
    """The embedding endpoints, which count tokens in the same way."""

    path = re.compile(r"/api/embed(?:dings)?$")
    marks_output = False
