"""The adapter for lm15, DSPy's default engine, which speaks HTTP over sockets of its own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from types import ModuleType
from typing import Any

from pytest_agentopt.wire.outcome import Recording
from pytest_agentopt.wire.transports.adapter import SendMethod, StackRequest
from pytest_agentopt.wire.transports.base import Exchange, Rewritten, each_of, lower_case


def send_methods(module: ModuleType) -> list[SendMethod]:
    if hasattr(module, "StdlibTransport"):
        request = partial(_Lm15Request, module.TransportResponse)
        return [SendMethod(module.StdlibTransport, "stream", request)]
    async_request = partial(_AsyncLm15Request, module.AsyncTransportResponse)
    return [SendMethod(module.StdlibAsyncTransport, "_do_stream", async_request, is_async=True)]


class _Lm15Request(StackRequest):
    """A request that lm15's blocking transport is about to send."""

    def __init__(
        self, response_type: type, original: Callable[..., Any], transport: Any, request: Any
    ) -> None:
        self._response_type = response_type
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

    def replay(self, recording: Recording) -> Any:
        return self._response_type(**_head(recording), chunks=iter([recording.body]), release=bool)

    def tap(self, exchange: Exchange, response: Any) -> None:
        self.respond(exchange, response, by_network=True)
        release = response._release

        def finish(body_consumed: bool) -> Any:
            exchange.finish()
            return release(body_consumed)  # An async response awaits this.

        response._chunks, response._release = self._relay(exchange, response._chunks), finish

    def _relay(self, exchange: Exchange, chunks: Any) -> Any:
        return exchange.relay(chunks)


class _AsyncLm15Request(_Lm15Request):
    """A request that lm15's async transport is about to send."""

    async def read(self, response: Any) -> Any:
        body = b"".join([chunk async for chunk in response._chunks])
        response._chunks = each_of(body)
        return body

    def replay(self, recording: Recording) -> Any:
        chunks = each_of(recording.body)
        return self._response_type(**_head(recording), chunks=chunks, release=_nothing)

    def _relay(self, exchange: Exchange, chunks: Any) -> Any:
        return exchange.relay_async(chunks)


def _head(recording: Recording) -> dict[str, Any]:
    """Return the arguments that give an lm15 response the recording's status and headers."""
    return {
        "status": recording.status,
        "reason": HTTPStatus(recording.status).phrase,
        "headers": list(recording.headers.items()),
        "http_version": "HTTP/1.1",
    }


async def _nothing(body_consumed: bool) -> None:
    """Do nothing, as a replay has no connection to give back."""
