"""Reads Amazon Bedrock's Converse API, and its Invoke API with any vendor's body."""

import json
import re
from base64 import b64decode
from collections.abc import Mapping
from typing import Any

from pytest_agentopt.wire.formats.anthropic import Messages
from pytest_agentopt.wire.formats.base import Json, Reading, Request, Usage, WireFormat
from pytest_agentopt.wire.formats.fields import dig, extract
from pytest_agentopt.wire.formats.openai import Chat

_METRICS = "amazon-bedrock-invocationMetrics"
_TIER_HEADERS = ("service-tier", "performanceconfig-latency")
_COUNT_HEADERS = {
    "inputTokenCount": "x-amzn-bedrock-input-token-count",
    "outputTokenCount": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokenCount": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokenCount": "x-amzn-bedrock-cache-write-input-token-count",
}


class _Bedrock(WireFormat):
    """What Bedrock's APIs have in common.

    A stream's frame arrives as `{its type: its payload}`, as boto3 shows it.
    """

    vendor = "aws"
    model_in_path = re.compile(r"/model/(.+)/[\w-]+$")

    def seller(self, request: Request) -> str | None:
        return "aws"


class Converse(_Bedrock):
    """The Converse API, which has one shape for every model."""

    path = re.compile(r"/model/(.+)/converse(?:-stream)?$")
    marks_output = True

    def read(self, event: Json, reading: Reading) -> None:
        reading.error = event.get("error") or reading.error
        reading.usage_is_next |= "messageStop" in event
        start = dig(event, "contentBlockStart", "start")
        for block in dig(event, "output", "message", "content") or [start]:
            reading.has_output |= any((block or {}).values())
            if dig(block, "toolUse", "name") == "nova_grounding":
                reading.notes["web_searches"] = reading.notes.get("web_searches", 0) + 1
        reading.has_output |= "contentBlockDelta" in event
        source = event.get("metadata") or event.get("messageStop") or event
        reading.stop_reason = source.get("stopReason") or reading.stop_reason
        reading.model = dig(source, "trace", "promptRouter", "invokedModelId") or reading.model
        if counts := extract("aws", "default", source.get("usage")):
            if searches := reading.notes.get("web_searches"):
                counts["web_searches"] = searches
            tiers = dig(source, "serviceTier", "type"), dig(source, "performanceConfig", "latency")
            reading.usage = Usage(counts, _context(*tiers))
        if "metadata" in event:
            reading.complete = reading.ended = True


class Invoke(_Bedrock):
    """The Invoke API, whose body is the model vendor's own.

    Bedrock adds the token counts in headers, or in the last chunk of a stream.
    """

    path = re.compile(r"/model/(.+)/invoke(?:-with-response-stream)?$")
    _claude = Messages()

    def read_headers(self, headers: Mapping[str, str], reading: Reading) -> None:
        tiers = (headers.get(f"x-amzn-bedrock-{name}") for name in _TIER_HEADERS)
        reading.notes["tier"] = _context(*tiers)
        found = {k: int(headers[name]) for k, name in _COUNT_HEADERS.items() if name in headers}
        reading.usage = _from_metrics(found)

    def read(self, event: Json, reading: Reading) -> None:
        reading.error = event.get("error") or reading.error
        if "chunk" in event:
            event = json.loads(b64decode(event["chunk"]["bytes"]))
        if "type" in event:  # Claude's own usage tells more, such as how long a cache write lasts.
            self._claude.read(event, reading)
        else:
            reading.has_output = True
            reason = event.get("stop_reason") or event.get("stopReason")
            reading.stop_reason = reason or reading.stop_reason
            if reading.usage is None and event.get("usage"):  # A proxy may drop the headers.
                (Chat() if "choices" in event else Converse()).read(event, reading)
        if _METRICS in event:
            reading.complete = reading.ended = True
            if "usage" not in reading.notes:
                reading.usage = _from_metrics(event[_METRICS])
        if reading.usage:
            reading.usage.context.update(reading.notes["tier"])


def _context(tier: Any, speed: Any) -> dict[str, str]:
    return {name: value for name, value in (("service_tier", tier), ("speed", speed)) if value}


def _from_metrics(metrics: Json) -> Usage | None:
    """Return the usage in Bedrock's invocation metrics, read as Converse's fields."""
    usage = {name.replace("TokenCount", "Tokens"): number for name, number in metrics.items()}
    counts = extract("aws", "default", {"outputTokens": 0, **usage})
    return Usage(counts) if counts else None
