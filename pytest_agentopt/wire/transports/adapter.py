"""The steps of a metered call, which are the same for every HTTP stack.

An adapter subclasses `StackRequest` with what is particular to its stack, and names the methods
to wrap as `SendMethod`s.
"""

import sys
from abc import abstractmethod
from collections.abc import Callable
from inspect import isawaitable
from typing import Any, NamedTuple

from pytest_agentopt.wire.outcome import Recording
from pytest_agentopt.wire.reply import Reply
from pytest_agentopt.wire.transports.base import Exchange, Listener, Outgoing, Rewritten

_MOCKING_PACKAGES = {"respx", "pytest_httpx", "pytest_httpx2", "responses", "aioresponses"}


class StackRequest(Outgoing):
    """One stack's request, which a listener can meter and a rewriter can change."""

    def mock(self) -> str:
        """Return the name of the mock that will answer in place of the network, or ""."""
        return ""

    @abstractmethod
    def replay(self, recording: Recording) -> Any:
        """Return the recording as a response of the stack's own type."""

    @abstractmethod
    def tap(self, exchange: Exchange, response: Any) -> Any:
        """Report the response's head to `exchange`, and route its body through `exchange`."""

    def respond(self, exchange: Exchange, response: Any, *, by_network: bool) -> Reply:
        """Report the head of a response whose body the stack decodes by itself."""
        status, headers = self.status(response), self.headers_of(response)
        return exchange.respond(status, headers, by_network=by_network, decode=None)

    def meter(self, listener: Listener) -> Any:
        """Send or replay the request, and return the response that the agent is to get."""
        exchange = None
        if listener.watches(self.method, self.url.partition("?")[0]):
            content = self.content()
            exchange = listener.begin(self.url, self.headers(), content, self.mock())
        if exchange is None:
            return self.send(None)
        if recording := exchange.admit():
            return self.replay(recording)
        with exchange.sending():
            response = self.send(self._asking_for_usage(exchange))
            if exchange.should_resend_as_written(self.status(response)):
                self.discard(response)
                response = self.send(None)
        self.tap(exchange, response)
        return response

    async def meter_async(self, listener: Listener) -> Any:
        """Do what `meter` does, for an async stack."""
        exchange = None
        if listener.watches(self.method, self.url.partition("?")[0]):
            content = await _awaited(self.content())
            exchange = listener.begin(self.url, self.headers(), content, self.mock())
        if exchange is None:
            return await self.send(None)
        if recording := await exchange.admit_async():
            return self.replay(recording)
        return await self.fetch_async(exchange)

    async def fetch_async(self, exchange: Exchange) -> Any:
        """Send a call that has been admitted and has no recording, and tap its response."""
        with exchange.sending():
            response = await self.send(self._asking_for_usage(exchange))
            if exchange.should_resend_as_written(self.status(response)):
                await _awaited(self.discard(response))
                response = await self.send(None)
        await _awaited(self.tap(exchange, response))
        return response

    def _asking_for_usage(self, exchange: Exchange) -> Rewritten | None:
        """Return the change that makes a stream report its usage, or None if none is needed."""
        content = exchange.ask_for_usage()
        return None if content is None else Rewritten(self.url, content, (), {}, is_elsewhere=False)


class SendMethod(NamedTuple):
    """A method through which a stack sends every request."""

    owner: type
    name: str
    request: Callable[..., StackRequest]  # It takes the original method, and then its arguments.
    is_async: bool = False


def mock_in_force(*methods: Any) -> str:
    """Return the name of the library that has replaced the network or one of `methods`, or ""."""
    if "vcr" in sys.modules and hasattr(sys.modules["http.client"].HTTPConnection, "cassette"):
        return "vcrpy"
    for method in methods:
        # `__module__` would mislead, because a wrapper copies it from what it wraps.
        package = getattr(method, "__globals__", {}).get("__name__", "").partition(".")[0]
        if package in _MOCKING_PACKAGES:
            return str(package)
    return ""


async def _awaited(value: Any) -> Any:
    return await value if isawaitable(value) else value
