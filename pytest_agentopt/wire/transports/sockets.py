"""Notices a call to a model that leaves by an HTTP stack that has no adapter, such as urllib."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any

from pytest_agentopt.wire.patches import Patches
from pytest_agentopt.wire.transports.base import Listener

# An adapter meters whatever is sent inside it, so those writes are not reported.
IN_AN_ADAPTER: ContextVar[bool] = ContextVar("agentopt_in_an_adapter", default=False)

# This is stricter than the formats' paths, as there is no body yet to tell a call by.
_REQUEST_LINE = re.compile(
    rb"POST \S*?(/chat/completions|/v1/(?:messages|responses|completions|embeddings)"
    rb"|:(?:streamG|g)enerateContent|/converse(?:-stream)?)/?[? ]"
    rb"|GET \S*?(/v1/(?:realtime|responses)|[./]BidiGenerateContent)[? ]"
)
_LONGEST_LINE = 1024


def patch(listener: Listener, module: ModuleType, patches: Patches) -> None:
    """Watch what is written to the sockets of the `socket` or the `ssl` module."""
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
    is_unseen = not IN_AN_ADAPTER.get() and isinstance(data, bytes | bytearray | memoryview)
    if is_unseen and (found := _REQUEST_LINE.match(bytes(data[:_LONGEST_LINE]))):
        route = "over a WebSocket" if found[2] else "through this HTTP library"
        listener.notice(f"{(found[1] or found[2]).decode()} {route}")
    return original(socket, data, *args, **kwargs)
