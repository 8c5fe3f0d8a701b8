"""requests, for agents that post to a provider by hand and for Vertex with mutual TLS."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from pytest_agentopt.wire.patches import Patches
from pytest_agentopt.wire.transports.base import (
    Exchange,
    Listener,
    Rewriter,
    lower_case,
    mock_in_force,
    rewriting,
)
from pytest_agentopt.wire.transports.sockets import watched
from pytest_agentopt.wire.transports.urllib3 import Prepared, Tap, as_bytes, from_memory


def patch(adapters: ModuleType, patches: Patches, listener: Listener) -> None:
    patches.wrap(adapters.HTTPAdapter, "send", watched(partial(_send, listener)))


def patch_outer(adapters: ModuleType, patches: Patches, rewriter: Rewriter) -> None:
    patches.wrap(adapters.HTTPAdapter, "send", rewriting(rewriter, Prepared))


def _send(
    listener: Listener,
    original: Callable[..., Any],
    adapter: Any,
    request: Any,
    *args: Any,
    **kw: Any,
) -> Any:
    exchange = None
    mock = mock_in_force(original)
    if listener.watches(request.method, request.url.partition("?")[0]):
        content = as_bytes(request.body)
        exchange = listener.begin(request.url, lower_case(request.headers), content, mock)
    if exchange is None:
        return original(adapter, request, *args, **kw)
    if recording := exchange.admit():
        raw = from_memory(recording.status, recording.headers, recording.body)
        return adapter.build_response(request, raw)
    with exchange.sending():
        response = original(adapter, _outgoing(exchange, request), *args, **kw)
        if exchange.should_resend_as_written(response.status_code):
            response.close()
            response = original(adapter, request, *args, **kw)
    reply = exchange.respond(
        response.status_code, lower_case(response.headers), by_network=not mock, decode=None
    )
    response.request = request
    response.raw = Tap(response.raw, exchange, read_ahead=not reply.is_stream)
    return response


def _outgoing(exchange: Exchange, request: Any) -> Any:
    content = exchange.ask_for_usage()
    if content is None:
        return request
    amended = request.copy()
    amended.body = content
    amended.headers["Content-Length"] = str(len(content))
    return amended
