"""Reads Gemini's API, on its own host and on Vertex AI."""

import re

from pytest_agentopt.wire.formats.base import Json, Reading, Usage, WireFormat
from pytest_agentopt.wire.formats.fields import dig, extract

_VERTEX_TIERS = {"ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}
_ONE_FEE_PER_PROMPT = re.compile(r"gemini-[12]\.")  # Later models pay for each query.


class Gemini(WireFormat):
    """The `generateContent` methods. The path names the model."""

    path = re.compile(r"/([^/]+)(?::|%3A)(?:generateContent|streamGenerateContent)$")
    vendor = "google"
    model_in_path = re.compile(r"/([^/]+)(?::|%3A)\w+$")
    endpoint = re.compile(r"(/v1\w*)?/\w+/[^/]+$")
    key_header = ("x-goog-api-key", "{}")
    marks_output = True

    def read(self, event: Json, reading: Reading) -> None:
        reading.model = event.get("modelVersion") or reading.model
        reading.error = event.get("error") or reading.error
        reason = dig(event, "promptFeedback", "blockReason") and "blocked"
        for candidate in event.get("candidates") or ():
            parts = dig(candidate, "content", "parts") or ()
            reading.has_output |= any(part != {"text": ""} for part in parts)
            reason = candidate.get("finishReason") or reason
            if grounding := candidate.get("groundingMetadata"):
                _read_grounding(grounding, reading)
        if reason:
            reading.stop_reason, reading.complete = reason, True
        usage = event.get("usageMetadata") or {}
        if "input_tokens" in (counts := extract("google", "default", usage)):
            tier = _VERTEX_TIERS.get(usage.get("trafficType", "")) or usage.get("serviceTier")
            reading.usage = Usage(counts, {"service_tier": tier.lower()} if tier else {})
        if reading.usage:
            reading.usage.counts.update(reading.notes.get("tools", {}))


class GeminiEmbeddings(Gemini):
    """The embedding methods."""

    path = re.compile(r"/([^/]+)(?::|%3A)(?:embedContent|batchEmbedContents)$")
    marks_output = False


def _read_grounding(grounding: Json, reading: Reading) -> None:
    """Count the web searches and the other retrieval that an answer was grounded in."""
    tools = reading.notes.setdefault("tools", {})
    queries = reading.notes.setdefault("queries", set())
    queries.update(filter(None, grounding.get("webSearchQueries") or ()))
    if queries:
        tools["web_searches"] = 1 if _ONE_FEE_PER_PROMPT.search(reading.model) else len(queries)
    sources = grounding.get("groundingChunks") or ()
    if grounding.get("retrievalQueries") or any("maps" in source for source in sources):
        tools["hosted_tool_calls"] = 1
