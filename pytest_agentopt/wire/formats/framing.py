"""Cuts a stream of bytes into events, wherever its chunks happen to break."""

import json
import re
from typing import Any

from pytest_agentopt.wire.formats.fields import dig

DONE = object()  # Stands for the `[DONE]` event that ends an OpenAI stream.

# An event is a line of JSON, or the lines up to a blank one.
_TEXT_EVENT = re.compile(rb"\{.*\n|(?:[^\r\n].*\n)*+\r?\n")
_DATA = re.compile(rb"^data:(.*)", re.MULTILINE)
# An AWS frame starts with its length, its headers' length and a checksum, of four bytes each.
_PRELUDE_SIZE = 12
_CHECKSUM_SIZE = 4
# The bytes in a header's value, by the code of its type.
_FIXED_HEADER_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class Lines:
    """Cuts server-sent events, or newline-delimited JSON, into events."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the events that this chunk completes."""
        self._partial.append(chunk)
        if b"\n" not in chunk:
            return []
        text = b"".join(self._partial)
        # Most streams are plain server-sent events, which are quicker to split than to match.
        if text.startswith((b"data:", b"event:")) and b"\r" not in text:
            *whole, rest = text.split(b"\n\n")
            self._partial = [rest]
            return [event + b"\n\n" for event in whole]
        events, at = [], 0
        while found := _TEXT_EVENT.match(text, at):
            events.append(found[0])
            at = found.end()
        self._partial = [text[at:]]
        return events

    def end(self) -> list[bytes]:
        """Return what is left when the stream ends, as a last event."""
        rest, self._partial = b"".join(self._partial), []
        return [rest] if rest else []

    @staticmethod
    def read(event: bytes) -> Any:
        """Return the event's parsed JSON, or DONE, or None for a comment or anything unreadable."""
        data = event if event.startswith(b"{") else b"\n".join(_DATA.findall(event))
        return DONE if data.strip() == b"[DONE]" else parse(data)


class AwsFrames:
    """Cuts the binary event stream of AWS into frames. It leaves the checksums to the SDK."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the frames that this chunk completes."""
        self._buffer += chunk
        frames = []
        while _PRELUDE_SIZE <= (size := int.from_bytes(self._buffer[:4])) <= len(self._buffer):
            frames.append(bytes(self._buffer[:size]))
            del self._buffer[:size]
        return frames

    def end(self) -> list[bytes]:
        return []

    @staticmethod
    def read(frame: bytes) -> Any:
        """Return a frame as `{its type: its payload}`, or an exception as `{"error": ...}`."""
        payload_at = _PRELUDE_SIZE + int.from_bytes(frame[4:8])
        headers = _read_headers(frame[_PRELUDE_SIZE:payload_at])
        payload = parse(frame[payload_at:-_CHECKSUM_SIZE])
        if headers.get(":message-type", "event") == "event":
            return {headers.get(":event-type"): payload}
        kind = headers.get(":exception-type") or headers.get(":error-code")
        message = dig(payload, "message") or headers.get(":error-message")
        return {"error": {"type": kind, "message": message}}


def parse(data: bytes) -> Any:
    """Return the parsed JSON, or None if `data` is not JSON."""
    try:
        return json.loads(data)
    except ValueError:
        return None


def _read_headers(data: bytes) -> dict[str, str]:
    """Return a frame's text headers, and skip the others.

    A header is its name's length in one byte, its name, its type in one byte, and its value. A
    value of no fixed size starts with its length in two bytes.
    """
    headers = {}
    at = 0
    while (kind_at := at + 1 + int.from_bytes(data[at : at + 1])) < len(data):
        name, kind = data[at + 1 : kind_at], data[kind_at]
        at = kind_at + 1
        if kind in _FIXED_HEADER_SIZES:
            at += _FIXED_HEADER_SIZES[kind]
        else:
            end = at + 2 + int.from_bytes(data[at : at + 2])
            headers[name.decode(errors="replace")] = data[at + 2 : end].decode(errors="replace")
            at = end
    return headers
