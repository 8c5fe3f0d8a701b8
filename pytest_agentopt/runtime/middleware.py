"""Applies a lock to each request of an ASGI application."""

from collections.abc import Awaitable, Callable, MutableMapping
from dataclasses import replace
from typing import Any

from pytest_agentopt.runtime.applying import apply

_Message = MutableMapping[str, Any]
_App = Callable[[_Message, Any, Any], Awaitable[None]]


class ApplyMiddleware:
    """Each request is one task, until its body and its background tasks have ended.

    It takes `apply`'s arguments after the application, but `key` and `text` are functions of the
    ASGI scope. The task is `request.state.agentopt`. A request that calls no model is not logged.
    """

    def __init__(self, app: _App, name: str, *args: Any, **options: Any) -> None:
        self.app = app
        of_a_request = (each for each in ("key", "text") if callable(options.get(each)))
        self._functions = {each: options.pop(each) for each in of_a_request}
        self._applied = apply(name, *args, **options)

    async def __call__(self, scope: _Message, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)

        async def noting_a_failure(message: _Message) -> None:
            """An app that catches the agent's error still tells of it by its status."""
            if message["type"] == "http.response.start" and message["status"] >= 500:
                task._line.error = f"HTTP {message['status']}"
            await send(message)

        own = {name: function(scope) for name, function in self._functions.items()}
        with replace(self._applied, **own) as task:
            task._line.is_optional = True
            scope.setdefault("state", {})["agentopt"] = task
            return await self.app(scope, receive, noting_a_failure if task._line.log else send)
