"""boto3, for Bedrock."""

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from pytest_agentopt.wire.patches import Patches
from pytest_agentopt.wire.transports.base import (
    Listener,
    Rewriter,
    lower_case,
    mock_in_force,
    rewriting,
)
from pytest_agentopt.wire.transports.sockets import watched
from pytest_agentopt.wire.transports.urllib3 import Prepared, Tap, as_bytes, from_memory


def patch(httpsession: ModuleType, patches: Patches, listener: Listener) -> None:
    patches.wrap(httpsession.URLLib3Session, "send", watched(partial(_send, listener)))


def patch_outer(httpsession: ModuleType, patches: Patches, rewriter: Rewriter) -> None:
    patches.wrap(httpsession.URLLib3Session, "send", rewriting(rewriter, Prepared))


def _send(listener: Listener, original: Callable[..., Any], session: Any, request: Any) -> Any:
    exchange = None
    if listener.watches(request.method, request.url.partition("?")[0]):
        content = as_bytes(request.body)
        exchange = listener.begin(
            request.url, lower_case(request.headers), content, mock_in_force()
        )
    if exchange is None:
        return original(session, request)
    if recording := exchange.admit():
        raw = from_memory(recording.status, recording.headers, recording.body)
        response_type = sys.modules["botocore.awsrequest"].AWSResponse
        return response_type(request.url, recording.status, raw.headers, raw)
    with exchange.sending():
        response = original(session, request)
    reply = exchange.respond(
        response.status_code, lower_case(response.headers), by_network=True, decode=None
    )
    if not request.stream_output:
        list(exchange.relay([response.content]))
    else:
        response.raw = Tap(response.raw, exchange, read_ahead=not reply.is_stream)
    return response
