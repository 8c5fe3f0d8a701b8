"""httpx and httpx2, which carry nearly every SDK.

`_send_single_request` is private, but it alone runs once for each request on the wire, after auth
and before the body is read, whatever transport is below it.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing
from datetime import timedelta
from functools import partial
from types import ModuleType
from typing import Any

from pytest_agentopt.wire.outcome import Recording
from pytest_agentopt.wire.patches import Patches
from pytest_agentopt.wire.reply import Decode
from pytest_agentopt.wire.transports.base import (
    Exchange,
    Listener,
    Outgoing,
    Rewriter,
    Rewritten,
    each_of,
    mock_in_force,
    rewriting,
)
from pytest_agentopt.wire.transports.sockets import watched

_IN_PROCESS_TRANSPORTS = ("MockTransport", "ASGITransport", "WSGITransport")


def patch(httpx: ModuleType, patches: Patches, listener: Listener) -> None:
    if hasattr(httpx, "Client"):
        adapter = _HttpxAdapter(httpx, listener)
        patches.wrap(httpx.Client, "_send_single_request", watched(adapter.send))
        patches.wrap(httpx.AsyncClient, "_send_single_request", watched(adapter.send_async))


def patch_outer(httpx: ModuleType, patches: Patches, rewriter: Rewriter) -> None:
    if hasattr(httpx, "Client"):
        patches.wrap(httpx.Client, "_send_single_request", rewriting(rewriter, _HttpxRequest))
        send_async = rewriting(rewriter, _AsyncHttpxRequest, is_async=True)
        patches.wrap(httpx.AsyncClient, "_send_single_request", send_async)


class _HttpxRequest(Outgoing):
    def __init__(self, original: Callable[..., Any], client: Any, request: Any) -> None:
        self.method, self.url = request.method, str(request.url)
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


class _AsyncHttpxRequest(_HttpxRequest):
    def content(self) -> Any:
        return self._request.aread()

    async def read(self, response: Any) -> Any:
        async with aclosing(response):
            return await response.aread()


class _HttpxTap:
    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream = stream
        self._exchange = exchange
        self.chunks: list[bytes] | None = None  # The body, if it has been read ahead.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)  # httpx2 finds `elapsed` here.


class _SyncTap(_HttpxTap):
    def __iter__(self) -> Iterator[bytes]:
        return self._exchange.relay(self._stream) if self.chunks is None else iter(self.chunks)

    def close(self) -> None:
        try:
            self._stream.close()
        finally:
            self._exchange.finish()


class _AsyncTap(_HttpxTap):
    def __aiter__(self) -> AsyncIterator[bytes]:
        if self.chunks is None:
            return self._exchange.relay_async(self._stream)
        return each_of(*self.chunks)

    async def aclose(self) -> None:
        self._exchange.finish()
        await self._stream.aclose()


class _HttpxAdapter:
    def __init__(self, httpx: ModuleType, listener: Listener) -> None:
        self._listener = listener
        self._httpx = httpx
        self._sync_tap = type("Tap", (_SyncTap, httpx.SyncByteStream), {})
        self._async_tap = type("Tap", (_AsyncTap, httpx.AsyncByteStream), {})

    def send(self, original: Callable[..., Any], client: Any, request: Any) -> Any:
        exchange = None
        if self._listener.watches(request.method, str(request.url).partition("?")[0]):
            exchange = _begin(self._listener, client, request, request.read(), "handle_request")
        if exchange is None:
            return original(client, request)
        if recording := exchange.admit():
            return self._replay(recording, client, request)
        with exchange.sending():
            response = original(client, self._outgoing(exchange, request))
            if exchange.should_resend_as_written(response.status_code):
                response.close()
                response = original(client, request)
        tap = self._tap(self._sync_tap, exchange, request, response)
        if tap and not response.is_success:  # An SDK may retry without reading why it failed.
            try:
                tap.chunks = list(tap)
            finally:
                tap.close()
        return response

    async def send_async(self, original: Callable[..., Any], client: Any, request: Any) -> Any:
        exchange = None
        if self._listener.watches(request.method, str(request.url).partition("?")[0]):
            exchange = _begin(
                self._listener, client, request, await request.aread(), "handle_async_request"
            )
        if exchange is None:
            return await original(client, request)
        if recording := await exchange.admit_async():
            return self._replay(recording, client, request)
        with exchange.sending():
            response = await original(client, self._outgoing(exchange, request))
            if exchange.should_resend_as_written(response.status_code):
                await response.aclose()
                response = await original(client, request)
        tap = self._tap(self._async_tap, exchange, request, response)
        if tap and not response.is_success:
            try:
                tap.chunks = [chunk async for chunk in tap]
            finally:
                await tap.aclose()
        return response

    def _outgoing(self, exchange: Exchange, request: Any) -> Any:
        content = exchange.ask_for_usage()
        if content is None:
            return request
        amended = object.__new__(type(request))  # The constructor would check it all again.
        headers = request.headers.copy()
        if "transfer-encoding" not in headers:
            headers["Content-Length"] = str(len(content))
        stream = self._httpx.ByteStream(content)
        vars(amended).update(vars(request), headers=headers, stream=stream, _content=content)
        return amended

    def _tap(self, kind: type, exchange: Exchange, request: Any, response: Any) -> Any:
        response.request = request
        headers = _plain(response.headers)
        was_read = response.is_closed  # As a mock's reply may be.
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
        """The client's own decoder, so that whatever it can offer, we can read."""
        if encoding is None:
            return None
        blank = self._httpx.Response(200, headers={"content-encoding": encoding}, stream=())
        decoder = blank._get_content_decoder()

        def decode(chunk: bytes) -> bytes:
            decoded = decoder.decode(chunk)
            return decoded if isinstance(decoded, bytes) else b"".join(decoded)

        return decode

    def _replay(self, recording: Recording, client: Any, request: Any) -> Any:
        response = self._httpx.Response(
            recording.status,
            headers=recording.headers,
            stream=self._httpx.ByteStream(recording.body),
            request=request,
            default_encoding=client._default_encoding,
        )
        response.elapsed = timedelta(seconds=recording.latency_s)
        return response


def _begin(
    listener: Listener, client: Any, request: Any, content: bytes, method: str
) -> Exchange | None:
    transport = client._transport_for_url(request.url)
    name = type(transport).__name__
    pool = getattr(transport, "_pool", None)
    mock = mock_in_force(
        client._transport_for_url, getattr(transport, method, None), getattr(pool, method, None)
    ) or (name if name in _IN_PROCESS_TRANSPORTS else "")
    return listener.begin(str(request.url), _plain(request.headers), content, mock)


def _plain(headers: Any) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for _, name, value in headers._list}
