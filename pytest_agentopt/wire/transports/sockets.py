"""Notices a call to a model that leaves by an HTTP stack that has no adapter, such as urllib."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any

from pytest_agentopt.metering import interception
from pytest_agentopt.metering.patches.threads import OWNER
from pytest_agentopt.wire.patches import Patches

_IN_AN_ADAPTER: ContextVar[bool] = ContextVar("agentopt_in_an_adapter", default=False)

# Stricter than the formats' paths, as there is no body yet to tell by.
_REQUEST_LINE = re.compile(
    rb"POST \S*?(/chat/completions|/v1/(?:messages|responses|completions|embeddings)"
    rb"|:(?:streamG|g)enerateContent|/converse(?:-stream)?)/?[? ]"
    rb"|GET \S*?(/v1/(?:realtime|responses)|[./]BidiGenerateContent)[? ]"
)
_LONGEST_LINE = 1024


def watched(around: Callable[..., Any]) -> Callable[..., Any]:
    """For an adapter's wrapper, which sees for itself whatever is sent inside it."""

    def call(*args: Any, **kwargs: Any) -> Any:
        token = _IN_AN_ADAPTER.set(True)
        try:
            return around(*args, **kwargs)
        finally:
            _IN_AN_ADAPTER.reset(token)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        token = _IN_AN_ADAPTER.set(True)
        try:
            return await around(*args, **kwargs)
        finally:
            _IN_AN_ADAPTER.reset(token)

    return call_async if iscoroutinefunction(around) else call


def patch(module: ModuleType, patches: Patches) -> None:
    if module.__name__ == "ssl":
        patches.wrap(module.SSLSocket, "send", _send)
        patches.wrap(module.SSLObject, "write", _send)
    else:
        patches.wrap(module.socket, "send", _send)
        patches.wrap(module.socket, "sendall", _send)


def _send(original: Callable[..., Any], socket: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
    if not _IN_AN_ADAPTER.get() and (owner := OWNER.get()) and not owner.ledger.closed:
        start = (
            bytes(data[:_LONGEST_LINE]) if isinstance(data, bytes | bytearray | memoryview) else b""
        )
        if found := _REQUEST_LINE.match(start):
            route = "over a WebSocket" if found[2] else "through this HTTP library"
            interception.note_unmetered(owner, f"{(found[1] or found[2]).decode()} {route}")
    return original(socket, data, *args, **kwargs)
