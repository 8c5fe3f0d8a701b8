"""Defines the interfaces between the adapters and the layers above them.

The meter is a `Listener`, which sees calls. A swap is a `Rewriter`, which changes them.
"""

from abc import ABC, abstractmethod
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
)
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from pytest_agentopt.wire.formats.base import Request
from pytest_agentopt.wire.outcome import Recording
from pytest_agentopt.wire.reply import Decode, Reply


class Exchange(Protocol):
    """One call to a model, from the request to its last byte.

    An adapter calls `admit`. Unless that gives a recording to replay, it sends the request inside
    `sending`, calls `respond`, and passes the body through `relay`. It calls `finish` on a close.
    """

    request: Request
    came_by_network: bool

    def admit(self) -> Recording | None:
        """Wait until the call may go, and return a recording if one is to be replayed instead."""

    async def admit_async(self) -> Recording | None: ...
    def ask_for_usage(self) -> bytes | None:
        """Return the body to send instead, if the stream would otherwise report no usage."""

    def sending(self) -> AbstractContextManager[None]: ...
    def should_resend_as_written(self, status: int) -> bool:
        """Return whether the server may have rejected what `ask_for_usage` added."""

    def respond(
        self, status: int, headers: Mapping[str, str], *, by_network: bool, decode: Decode | None
    ) -> Reply: ...
    def relay(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Read the body as it passes, and yield what the agent is to get."""

    def relay_async(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]: ...
    def finish(self) -> None: ...


class Rewritten(NamedTuple):
    """A change to a request. The adapter sets the new content length."""

    url: str
    content: bytes
    dropped: Collection[str]  # Names of headers, in lower case.
    added: Mapping[str, str]
    is_elsewhere: bool  # It goes to another host, which must not redirect it.

    def headers_from(self, own: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
        """Return the request's own headers with this change made, and with no length."""
        gone = {"content-length", "transfer-encoding", *self.dropped, *self.added}
        return [*((name, x) for name, x in own if name.lower() not in gone), *self.added.items()]


class Outgoing(ABC):
    """A request that has not left yet. An async stack's methods may return awaitables."""

    method: str
    url: str

    @abstractmethod
    def headers(self) -> dict[str, str]:
        """Return the request's headers, with their names in lower case."""

    @abstractmethod
    def content(self) -> Any:
        """Return the request's body as bytes."""

    @abstractmethod
    def send(self, change: Rewritten | None) -> Any:
        """Send the request, changed or as written, and return the stack's own response.

        It may be called more than once.
        """

    def status(self, response: Any) -> int:
        return int(getattr(response, "status_code", None) or response.status)

    def headers_of(self, response: Any) -> dict[str, str]:
        return lower_case(dict(response.headers))

    def forbid_redirect(self, response: Any) -> None:
        """Remove a redirect, which a client would follow with the agent's own request and key."""
        if isinstance(response.headers, MutableMapping):
            response.headers.pop("location", None)

    @abstractmethod
    def read(self, response: Any) -> Any:
        """Return the whole decoded body, and leave it for the agent to read too."""

    def discard(self, response: Any) -> Any:
        """Let go of a response that the agent will not get."""
        return response.close()


class Rewriter(Protocol):
    """Takes over the sending of requests while it is on, so that it can change them."""

    def is_on(self) -> bool: ...
    def send(self, request: Outgoing) -> Any: ...
    async def send_async(self, request: Outgoing) -> Any: ...


class Listener(Protocol):
    """Is told of each request, and starts an `Exchange` for each call to a model."""

    def watches(self, method: str, url: str) -> bool:
        """Return whether a request may be a call to a model. `url` has no query."""

    def begin(
        self, url: str, headers: Mapping[str, str], content: bytes, mock: str
    ) -> Exchange | None:
        """Start metering a call, or return None if the request is not a call after all.

        `headers` has its names in lower case.
        """

    def being_sent(self) -> Exchange | None:
        """Return the call that is being sent, which matters if one stack is built on another."""

    def notice(self, endpoint: str) -> None:
        """Note a call to a model that no adapter can meter."""


async def each_of(*chunks: bytes) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk


def lower_case(headers: Any) -> dict[str, str]:
    """Return the headers as text, with their names in lower case."""
    return {
        name.lower(): value.decode("latin-1") if isinstance(value, bytes) else value
        for name, value in headers.items()
    }
