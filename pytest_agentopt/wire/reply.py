"""Reads a copy of a reply as its bytes pass through to the agent."""

import math
import re
from base64 import b64decode
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pytest_agentopt.wire.formats.base import Json, Reading, Usage, WireFormat
from pytest_agentopt.wire.formats.fields import dig
from pytest_agentopt.wire.formats.framing import DONE, AwsFrames, Lines, parse

Decode = Callable[[bytes], bytes]

_LONGEST_DONE = 32  # An event of fewer bytes may be the `[DONE]` that ends a chat stream.
# These stop reasons mean that the token limit cut the answer, or that a filter withheld it.
_AT_THE_LIMIT = ("length", "max_tokens", "max_output_tokens", "model_length")
_WITHHELD = re.compile(r"filter|refusal|block|safety|guardrail|prohibited|recitation|spii", re.I)
_GATEWAYS_CHARGE = "x-litellm-response-cost"


class Reply:
    """One reply, read as its bytes arrive.

    With `hides_usage`, we asked for the stream's usage and the agent did not. The agent then gets
    decoded bytes, without the event that it did not ask for.
    """

    def __init__(
        self,
        wire_format: WireFormat,
        status: int,
        headers: Mapping[str, str],
        decode: Decode | None = None,
        hides_usage: bool = False,
    ) -> None:
        self.status = status
        self.headers = headers
        self.reading = Reading()
        self.unreadable = ""  # Why the format could not make sense of it.
        self.events = 0  # How many events of a stream have arrived.
        self._format = wire_format
        self._decode = decode
        self._body: list[bytes] = []
        # While the answer is under way, this tells which events are worth parsing.
        self._is_notable: Callable[[bytes], object] | None = None
        self._held: list[bytes] = []
        self._framer = _framer_for(headers.get("content-type", "")) if status < 300 else None
        self.hides_usage = hides_usage and self._framer is not None
        self._guarded(wire_format.read_headers, headers)

    @property
    def is_stream(self) -> bool:
        return self._framer is not None

    @property
    def body(self) -> bytes:
        """Return the decoded body, as the agent saw it."""
        return b"".join(self._body)

    @property
    def hit_token_limit(self) -> bool:
        return str(self.reading.stop_reason).lower() in _AT_THE_LIMIT

    @property
    def is_blank(self) -> bool:
        """Return whether the reply holds no answer, for whatever reason."""
        return self._format.marks_output and not self.reading.has_output

    @property
    def is_empty(self) -> bool:
        """Return whether the reply holds no answer, and gives no limit or filter as the reason."""
        if not self.is_blank:
            return False
        return not (self.hit_token_limit or _WITHHELD.search(str(self.reading.stop_reason)))

    @property
    def usage(self) -> Usage | None:
        """Return the usage, with the charge from a LiteLLM proxy's header if the body has none."""
        usage, charge = self.reading.usage, self.headers.get(_GATEWAYS_CHARGE)
        # The proxy says 0 for a model that it has no price for, and before a stream has run.
        if usage and charge and usage.cost_usd is None and not self.is_stream:
            usd = parse(charge.encode())
            if isinstance(usd, int | float) and 0 < usd < math.inf:
                return replace(usage, cost_usd=usd)
        return usage

    def feed(self, chunk: bytes) -> bytes:
        """Read a chunk, and return the bytes to pass on to the agent now."""
        decoded = self._decode(chunk) if self._decode else chunk
        shown = self._read(self._framer.feed(decoded)) if self._framer else b""
        self._body.append(shown if self.hides_usage else decoded)
        self._held.append(shown if self.hides_usage else chunk)
        # An agent may stop reading at the finish reason, so fetch the usage behind it first.
        if self.reading.usage_is_next and not self.reading.ended and not self.reading.error:
            return b""
        return self.release()

    def release(self) -> bytes:
        """Return the bytes that have been held back from the agent."""
        held, self._held = self._held, []
        return b"".join(held)

    def end(self) -> bytes:
        """Note that the body is over, and return the last bytes to pass on."""
        if self._framer:
            shown = self._read(self._framer.end())
            if self.hides_usage:
                self._body.append(shown)
                self._held.append(shown)
        elif self.status < 300:
            self._read_whole()
        return self.release()

    def _read_whole(self) -> None:
        documents, is_one = _documents(self.body)
        for each in documents:
            self._read_one(each)
        self.reading.complete |= is_one

    def _read(self, events: list[bytes]) -> bytes:
        """Read a stream's events, and return those that the agent is to see.

        To save time, events in the middle of the answer are parsed only if they look notable.
        """
        assert self._framer
        reading, notable = self.reading, self._format.notable
        self.events += len(events)
        shown, is_notable = [], self._is_notable
        for event in events:
            if not is_notable or len(event) < _LONGEST_DONE or is_notable(event):
                data = self._framer.read(event)
                is_json = self._read_one(data)
                under_way = reading.has_output and not (reading.usage_is_next or reading.complete)
                is_notable = self._is_notable = notable.search if under_way and notable else None
                if is_json and self.hides_usage and self._format.is_only_usage(data):
                    continue
            shown.append(event)
        return b"".join(shown)

    def _read_one(self, data: Any) -> bool:
        """Read one parsed event, and return whether it was a JSON object."""
        if data is DONE:
            self.reading.complete = self.reading.ended = True
        elif isinstance(data, dict):
            self._guarded(self._format.read, data)
        return isinstance(data, dict)

    def _guarded(self, read: Callable[[Any, Reading], None], source: object) -> None:
        try:
            read(source, self.reading)
        except Exception as error:  # An odd reply must not look like the agent's bug.
            self.unreadable = f"{type(error).__name__}: {error}"


def events_in(
    headers: Mapping[str, str], body: bytes, notable: re.Pattern[bytes] | None = None
) -> list[Json]:
    """Return the events of a finished stream, or a whole reply as one event.

    With `notable`, the events that lack it are left out, once one event has been read.
    """
    if framer := _framer_for(headers.get("content-type", "")):
        documents: list[Any] = []
        for event in framer.feed(body) + framer.end():
            is_wanted = not (notable and documents) or notable.search(event)
            if is_wanted and isinstance(document := framer.read(event), dict):
                documents.append(document)
    else:
        documents, _ = _documents(body)
    events = [each for each in documents if isinstance(each, dict)]
    # Bedrock's Invoke wraps a vendor's own events.
    return [parse(b64decode(x)) if (x := dig(e, "chunk", "bytes")) else e for e in events]


def _documents(body: bytes) -> tuple[list[Any], bool]:
    """Return the JSON documents in a body, and whether the body is a single object."""
    document = parse(body)
    if document is None:  # It may be a stream whose content type did not say so.
        lines = Lines()
        return [lines.read(event) for event in lines.feed(body) + lines.end()], False
    # A list is Gemini's stream, without `alt=sse`.
    return document if isinstance(document, list) else [document], isinstance(document, dict)


def _framer_for(content_type: str) -> Lines | AwsFrames | None:
    if "amazon.eventstream" in content_type:
        return AwsFrames()
    if any(kind in content_type for kind in ("event-stream", "ndjson", "jsonl", "stream+json")):
        return Lines()
    return None
