"""Applies a lock to each request of an ASGI application."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from pytest_agentopt.runtime.applying import apply

_App = Callable[[MutableMapping[str, Any], Any, Any], Awaitable[None]]


class ApplyMiddleware:
    """Each request is one task, until its body and its background tasks have ended.

    It takes `apply`'s arguments after the application.
    """

    def __init__(self, app: _App, name: str, *args: Any, **options: Any) -> None:
        self.app = app
        self._applied = apply(name, *args, **options)

    async def __call__(self, scope: MutableMapping[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        with self._applied:
            return await self.app(scope, receive, send)
