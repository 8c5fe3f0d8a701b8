"""The adapter for httpx and httpx2, which carry nearly every SDK's calls.

`_send_single_request` is private, but it alone runs once for each request on the wire, after auth
and before the body is read, whatever transport is below it.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing
from datetime import timedelta
from functools import cache, partial
from types import ModuleType
from typing import Any

from pytest_agentopt.wire.outcome import Recording
from pytest_agentopt.wire.reply import Decode
from pytest_agentopt.wire.transports.adapter import SendMethod, StackRequest, mock_in_force
from pytest_agentopt.wire.transports.base import Exchange, Rewritten, each_of

_IN_PROCESS_TRANSPORTS = ("MockTransport", "ASGITransport", "WSGITransport")


def send_methods(httpx: ModuleType) -> list[SendMethod]:
    if not hasattr(httpx, "Client"):
        return []
    name = "_send_single_request"
    return [
        SendMethod(httpx.Client, name, partial(_HttpxRequest, httpx)),
        SendMethod(httpx.AsyncClient, name, partial(_AsyncHttpxRequest, httpx), is_async=True),
    ]


class _HttpxRequest(StackRequest):
    """A request that a `Client` is about to send."""

    _transport_method = "handle_request"

    def __init__(
        self, httpx: ModuleType, original: Callable[..., Any], client: Any, request: Any
    ) -> None:
        self.method, self.url = request.method, str(request.url)
        self._httpx, self._client = httpx, client
        self._send, self._request = partial(original, client), request

    def headers(self) -> dict[str, str]:
        return _plain(self._request.headers)

    def content(self) -> Any:
        return self._request.read()

    def send(self, change: Rewritten | None) -> Any:
        request = self._request
        if change is None:
            return self._send(request)
        own = ((name.decode("latin-1"), value) for name, value in request.headers.raw)
        extensions = dict(request.extensions)
        if change.is_elsewhere:
            extensions.pop("sni_hostname", None)
        url = request.url if change.url == self.url else change.url  # Parsing one is slow.
        parts = {"headers": change.headers_from(own), "extensions": extensions}
        return self._send(type(request)(self.method, url, content=change.content, **parts))

    def read(self, response: Any) -> Any:
        with closing(response):
            return response.read()

    def mock(self) -> str:
        transport_for, method = self._client._transport_for_url, self._transport_method
        transport = transport_for(self._request.url)
        name = type(transport).__name__
        pool = getattr(transport, "_pool", None)
        return mock_in_force(
            transport_for, getattr(transport, method, None), getattr(pool, method, None)
        ) or (name if name in _IN_PROCESS_TRANSPORTS else "")

    def replay(self, recording: Recording) -> Any:
        response = self._httpx.Response(
            recording.status,
            headers=recording.headers,
            stream=self._httpx.ByteStream(recording.body),
            request=self._request,
            default_encoding=self._client._default_encoding,
        )
        response.elapsed = timedelta(seconds=recording.latency_s)
        return response

    def tap(self, exchange: Exchange, response: Any) -> Any:
        kind = _stream_type(_SyncTap, self._httpx.SyncByteStream)
        tap = self._insert_tap(kind, exchange, response)
        if tap and not response.is_success:  # An SDK may retry without reading why it failed.
            with closing(tap):
                tap.chunks = list(tap)

    def _insert_tap(self, kind: type, exchange: Exchange, response: Any) -> Any:
        """Put a tap of type `kind` in place of the response's stream, and return the tap.

        A body that has been read already is metered at once, and then there is no tap.
        """
        response.request = self._request
        headers = _plain(response.headers)
        was_read = response.is_closed  # A mock's reply may come already read.
        reply = exchange.respond(
            response.status_code,
            headers,
            by_network="network_stream" in response.extensions,
            decode=None if was_read else self._decoder(headers.get("content-encoding")),
        )
        if reply.hides_usage:
            for name in headers.keys() & {"content-encoding", "content-length"}:
                del response.headers[name]
        if was_read:
            response._content = b"".join(exchange.relay([response.content]))
            return None
        response.stream = kind(response.stream, exchange)
        return response.stream

    def _decoder(self, encoding: str | None) -> Decode | None:
        """Return httpx's own decoder, so that we can read any encoding that the client offers."""
        if encoding is None:
            return None
        blank = self._httpx.Response(200, headers={"content-encoding": encoding}, stream=())
        decoder = blank._get_content_decoder()

        def decode(chunk: bytes) -> bytes:
            decoded = decoder.decode(chunk)
            return decoded if isinstance(decoded, bytes) else b"".join(decoded)

        return decode


class _AsyncHttpxRequest(_HttpxRequest):
    """A request that an `AsyncClient` is about to send."""

    _transport_method = "handle_async_request"

    def content(self) -> Any:
        return self._request.aread()

    async def read(self, response: Any) -> Any:
        async with aclosing(response):
            return await response.aread()

    def discard(self, response: Any) -> Any:
        return response.aclose()

    async def tap(self, exchange: Exchange, response: Any) -> None:
        kind = _stream_type(_AsyncTap, self._httpx.AsyncByteStream)
        tap = self._insert_tap(kind, exchange, response)
        if tap and not response.is_success:
            async with aclosing(tap):
                tap.chunks = [chunk async for chunk in tap]


class _HttpxTap:
    """Stands in for a response's stream, and passes its bytes through the exchange."""

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream = stream
        self._exchange = exchange
        self.chunks: list[bytes] | None = None  # The body, if it has been read ahead.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)  # httpx2 finds `elapsed` here.


class _SyncTap(_HttpxTap):
    """The tap for a `Client`'s response."""

    def __iter__(self) -> Iterator[bytes]:
        return self._exchange.relay(self._stream) if self.chunks is None else iter(self.chunks)

    def close(self) -> None:
        try:
            self._stream.close()
        finally:
            self._exchange.finish()


class _AsyncTap(_HttpxTap):
    """The tap for an `AsyncClient`'s response."""

    def __aiter__(self) -> AsyncIterator[bytes]:
        if self.chunks is None:
            return self._exchange.relay_async(self._stream)
        return each_of(*self.chunks)

    async def aclose(self) -> None:
        self._exchange.finish()
        await self._stream.aclose()


@cache
def _stream_type(tap: type, base: type) -> type:
    """Return `tap` as a subclass of one of httpx's stream types, which a response checks for."""
    return type("Tap", (tap, base), {})


def _plain(headers: Any) -> dict[str, str]:
    """Return httpx's headers as a dict, with their names in lower case."""
    return {name.decode("latin-1"): value.decode("latin-1") for _, name, value in headers._list}
