"""lm15, DSPy's default engine, which speaks HTTP over sockets of its own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from types import ModuleType
from typing import Any

from pytest_agentopt.wire.outcome import Recording
from pytest_agentopt.wire.patches import Patches
from pytest_agentopt.wire.transports.base import (
    Exchange,
    Listener,
    Outgoing,
    Rewriter,
    Rewritten,
    each_of,
    lower_case,
    rewriting,
)
from pytest_agentopt.wire.transports.sockets import watched


def patch(module: ModuleType, patches: Patches, listener: Listener) -> None:
    if hasattr(module, "StdlibTransport"):
        send = partial(_send, listener, module.TransportResponse)
        patches.wrap(module.StdlibTransport, "stream", watched(send))
    else:
        send = partial(_send_async, listener, module.AsyncTransportResponse)
        patches.wrap(module.StdlibAsyncTransport, "_do_stream", watched(send))


def patch_outer(module: ModuleType, patches: Patches, rewriter: Rewriter) -> None:
    if hasattr(module, "StdlibTransport"):
        patches.wrap(module.StdlibTransport, "stream", rewriting(rewriter, _Lm15Request))
    else:
        send = rewriting(rewriter, _AsyncLm15Request, is_async=True)
        patches.wrap(module.StdlibAsyncTransport, "_do_stream", send)


class _Lm15Request(Outgoing):
    def __init__(self, original: Callable[..., Any], transport: Any, request: Any) -> None:
        self.method, self.url = request.method, request.url
        self._send, self._request = partial(original, transport), request

    def headers(self) -> dict[str, str]:
        return lower_case(dict(self._request.headers))

    def content(self) -> Any:
        return self._request.body

    def send(self, change: Rewritten | None) -> Any:
        request = self._request
        if change:
            headers = change.headers_from(request.headers)
            request = replace(request, url=change.url, body=change.content, headers=headers)
        return self._send(request)

    def read(self, response: Any) -> Any:
        body = b"".join(response._chunks)
        response._chunks = iter([body])
        return body

    def discard(self, response: Any) -> Any:
        return response.read()


class _AsyncLm15Request(_Lm15Request):
    async def read(self, response: Any) -> Any:
        body = b"".join([chunk async for chunk in response._chunks])
        response._chunks = each_of(body)
        return body


def _send(
    listener: Listener, kind: type, original: Callable[..., Any], transport: Any, request: Any
) -> Any:
    exchange = _begin(listener, request)
    if exchange is None:
        return original(transport, request)
    if recording := exchange.admit():
        return kind(**_head(recording), chunks=iter([recording.body]), release=bool)
    with exchange.sending():
        response = original(transport, _outgoing(exchange, request))
        if exchange.should_resend_as_written(response.status):
            response.read()
            response = original(transport, request)
    _respond(exchange, response)
    release = response._release

    def finish(body_consumed: bool) -> None:
        exchange.finish()
        release(body_consumed)

    response._chunks, response._release = exchange.relay(response._chunks), finish
    return response


async def _send_async(
    listener: Listener, kind: type, original: Callable[..., Any], transport: Any, request: Any
) -> Any:
    exchange = _begin(listener, request)
    if exchange is None:
        return await original(transport, request)
    if recording := await exchange.admit_async():
        return kind(**_head(recording), chunks=each_of(recording.body), release=_nothing)
    with exchange.sending():
        response = await original(transport, _outgoing(exchange, request))
        if exchange.should_resend_as_written(response.status):
            await response.read()
            response = await original(transport, request)
    _respond(exchange, response)
    release = response._release

    async def finish(body_consumed: bool) -> None:
        exchange.finish()
        await release(body_consumed)

    response._chunks, response._release = exchange.relay_async(response._chunks), finish
    return response


def _begin(listener: Listener, request: Any) -> Exchange | None:
    if not listener.watches(request.method, request.url.partition("?")[0]):
        return None
    return listener.begin(request.url, lower_case(dict(request.headers)), request.body, "")


def _outgoing(exchange: Exchange, request: Any) -> Any:
    content = exchange.ask_for_usage()
    if content is None:
        return request
    headers = [pair for pair in request.headers if pair[0].lower() != "content-length"]
    return replace(request, body=content, headers=headers)


def _respond(exchange: Exchange, response: Any) -> None:
    headers = lower_case(dict(response.headers))
    exchange.respond(response.status, headers, by_network=True, decode=None)


def _head(recording: Recording) -> dict[str, Any]:
    return {
        "status": recording.status,
        "reason": HTTPStatus(recording.status).phrase,
        "headers": list(recording.headers.items()),
        "http_version": "HTTP/1.1",
    }


async def _nothing(body_consumed: bool) -> None:
    """A replay has no connection to give back."""
