"""Holds what the adapters for botocore and requests share, as both are built on urllib3."""

import io
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from typing import Any

from pytest_agentopt.wire.transports.adapter import StackRequest
from pytest_agentopt.wire.transports.base import Exchange, Rewritten, lower_case


class Tap(io.RawIOBase):
    """Stands in for urllib3's response, and passes its decoded bytes through the exchange.

    With `read_ahead`, the call is metered even if the agent never reads the body. An error in
    reading it is then kept until the agent does.
    """

    def __init__(self, raw: Any, exchange: Exchange, *, read_ahead: bool) -> None:
        self._raw = raw
        self._exchange = exchange
        self._chunks = exchange.relay(_arriving(raw))
        self._rest = memoryview(b"")
        self._given = 0
        if read_ahead:
            self._chunks = _read_ahead(self._chunks)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._raw, name)

    def stream(self, amt: int | None = None, decode_content: bool | None = None) -> Iterator[bytes]:
        while chunk := self._next(amt):
            yield chunk

    def read(self, amt: int | None = None, decode_content: bool | None = None) -> bytes:
        if amt is None or amt < 0:
            return b"".join(self.stream())
        data = b""
        while len(data) < amt and (chunk := self._next(amt - len(data))):
            data += chunk
        return data

    def readinto(self, buffer: Any) -> int:
        chunk = self._next(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._given

    def close(self) -> None:
        self._exchange.finish()
        self._raw.close()
        super().close()

    def _next(self, most: int | None) -> bytes:
        rest = self._rest or memoryview(next(self._chunks, b""))
        chunk = bytes(rest[:most])
        self._rest = rest[len(chunk) :]
        self._given += len(chunk)
        return chunk


def from_memory(status: int, headers: Mapping[str, str], body: bytes) -> Any:
    """Return a urllib3 response that reads from `body`."""
    from urllib3 import HTTPResponse

    headers = {**headers, "content-length": str(len(body))}
    return HTTPResponse(io.BytesIO(body), headers, status, preload_content=False)


def as_bytes(body: Any) -> bytes:
    """Return a request's body as bytes.

    A body that cannot be read twice is left alone and given as empty, so it is not metered.
    """
    if isinstance(body, str):
        return body.encode()
    if hasattr(body, "seek"):
        position, content = body.tell(), body.read()
        body.seek(position)
        return as_bytes(content)
    return bytes(body) if isinstance(body, bytes | bytearray) else b""


def _arriving(raw: Any) -> Iterator[bytes]:
    """Yield a response's decoded bytes as soon as they arrive."""
    if getattr(raw, "chunked", True) or not hasattr(raw, "read1"):
        yield from raw.stream(2**16, decode_content=True)
    else:  # `stream` would wait for a full buffer.
        while chunk := raw.read1(2**16, decode_content=True):
            yield chunk


def _read_ahead(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Read all the chunks now, and return an iterator that repeats them and then any error."""
    arrived = []
    failure = None
    try:
        for chunk in chunks:
            arrived.append(chunk)
    except Exception as error:
        failure = error

    def again() -> Iterator[bytes]:
        yield from arrived
        if failure:
            raise failure

    return again()


class Prepared(StackRequest):
    """A prepared request of either library."""

    def __init__(
        self, original: Callable[..., Any], sender: Any, request: Any, *args: Any, **kwargs: Any
    ) -> None:
        self.method, self.url = request.method, request.url
        self._original, self._sender, self._request = original, sender, request
        self._send: Callable[[Any], Any] = lambda each: original(sender, each, *args, **kwargs)

    def headers(self) -> dict[str, str]:
        return lower_case(self._request.headers)

    def content(self) -> bytes:
        return as_bytes(self._request.body)

    def send(self, change: Rewritten | None) -> Any:
        request = self._request
        if change:
            request, own = copy(request), request.headers
            request.url, request.body = change.url, change.content
            request.headers = type(own)(change.headers_from(own.items()))
            request.headers["Content-Length"] = str(len(change.content))
        return self._send(request)

    def read(self, response: Any) -> bytes:
        body: bytes = response.content
        response.raw = from_memory(response.status_code, {}, body)
        return body
