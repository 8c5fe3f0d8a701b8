"""lm15, DSPy's default engine, which speaks HTTP over sockets of its own."""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from http import HTTPStatus
from types import ModuleType
from typing import Any

from pytest_agentopt.metering import interception
from pytest_agentopt.metering.cache.responses import Recording
from pytest_agentopt.metering.exchange.exchange import Exchange
from pytest_agentopt.wire.patches import Patches
from pytest_agentopt.wire.transports.sockets import watched
from pytest_agentopt.wire.transports.urllib3 import lower_case


def patch(module: ModuleType, patches: Patches) -> None:
    def send(original: Callable[..., Any], transport: Any, request: Any) -> Any:
        return _send(original, transport, request, module.TransportResponse)

    async def send_async(original: Callable[..., Any], transport: Any, request: Any) -> Any:
        return await _send_async(original, transport, request, module.AsyncTransportResponse)

    if hasattr(module, "StdlibTransport"):
        patches.wrap(module.StdlibTransport, "stream", watched(send))
    else:
        patches.wrap(module.StdlibAsyncTransport, "_do_stream", watched(send_async))


def _send(original: Callable[..., Any], transport: Any, request: Any, response_type: type) -> Any:
    exchange = _begin(request)
    if exchange is None:
        return original(transport, request)
    if recording := exchange.admit():
        return response_type(**_head(recording), chunks=iter([recording.body]), release=bool)
    try:
        response = original(transport, _outgoing(exchange, request))
        if exchange.should_resend_as_written(response.status):
            response.read()
            response = original(transport, request)
    except BaseException as error:
        exchange.finish(error)
        raise
    _respond(exchange, response)
    release = response._release

    def finish(body_consumed: bool) -> None:
        exchange.finish()
        release(body_consumed)

    response._chunks, response._release = exchange.relay(response._chunks), finish
    return response


async def _send_async(
    original: Callable[..., Any], transport: Any, request: Any, response_type: type
) -> Any:
    exchange = _begin(request)
    if exchange is None:
        return await original(transport, request)
    if recording := await exchange.admit_async():
        return response_type(**_head(recording), chunks=_whole(recording.body), release=_nothing)
    try:
        response = await original(transport, _outgoing(exchange, request))
        if exchange.should_resend_as_written(response.status):
            await response.read()
            response = await original(transport, request)
    except BaseException as error:
        exchange.finish(error)
        raise
    _respond(exchange, response)
    release = response._release

    async def finish(body_consumed: bool) -> None:
        exchange.finish()
        await release(body_consumed)

    response._chunks, response._release = exchange.relay_async(response._chunks), finish
    return response


def _begin(request: Any) -> Exchange | None:
    if not interception.watches(request.method, request.url.partition("?")[0]):
        return None
    return interception.begin(request.url, lower_case(dict(request.headers)), request.body, "")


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


async def _whole(body: bytes) -> AsyncIterator[bytes]:
    yield body


async def _nothing(body_consumed: bool) -> None:
    """A replay has no connection to give back."""
