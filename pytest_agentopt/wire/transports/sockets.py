"""Notices a call to a model that leaves by an HTTP stack that has no adapter, such as urllib."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any

from pytest_agentopt.wire.patches import Patches, Setting
from pytest_agentopt.wire.transports.base import Listener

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
        with Setting(_IN_AN_ADAPTER, True):
            return around(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with Setting(_IN_AN_ADAPTER, True):
            return await around(*args, **kwargs)

    return call_async if iscoroutinefunction(around) else call


def patch(module: ModuleType, patches: Patches, listener: Listener) -> None:
    send = partial(_send, listener)
    if module.__name__ == "ssl":
        patches.wrap(module.SSLSocket, "send", send)
        patches.wrap(module.SSLObject, "write", send)
    else:
        patches.wrap(module.socket, "send", send)
        patches.wrap(module.socket, "sendall", send)


def _send(
    listener: Listener,
    original: Callable[..., Any],
    socket: Any,
    data: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    is_unseen = not _IN_AN_ADAPTER.get() and isinstance(data, bytes | bytearray | memoryview)
    if is_unseen and (found := _REQUEST_LINE.match(bytes(data[:_LONGEST_LINE]))):
        route = "over a WebSocket" if found[2] else "through this HTTP library"
        listener.notice(f"{(found[1] or found[2]).decode()} {route}")
    return original(socket, data, *args, **kwargs)
