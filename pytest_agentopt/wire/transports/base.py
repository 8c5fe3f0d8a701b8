"""What an adapter works with: a listener that sees its calls, and a rewriter that changes them."""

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

    def admit(self) -> Recording | None: ...
    async def admit_async(self) -> Recording | None: ...
    def ask_for_usage(self) -> bytes | None: ...
    def sending(self) -> AbstractContextManager[None]: ...
    def should_resend_as_written(self, status: int) -> bool: ...
    def respond(
        self, status: int, headers: Mapping[str, str], *, by_network: bool, decode: Decode | None
    ) -> Reply: ...
    def relay(self, chunks: Iterable[bytes]) -> Iterator[bytes]: ...
    def relay_async(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]: ...
    def finish(self) -> None: ...


class Rewritten(NamedTuple):
    """How to change a request. Its length is the adapter's to set."""

    url: str
    content: bytes
    dropped: Collection[str]  # Names of headers, in lower case.
    added: Mapping[str, str]
    is_elsewhere: bool  # On another host, which may send it no further.

    def headers_from(self, own: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
        gone = {"content-length", "transfer-encoding", *self.dropped, *self.added}
        return [*((name, x) for name, x in own if name.lower() not in gone), *self.added.items()]


class Outgoing(ABC):
    """A request that has not left yet. An async stack's methods give awaitables."""

    method: str
    url: str

    @abstractmethod
    def headers(self) -> dict[str, str]:
        """With their names in lower case."""

    @abstractmethod
    def content(self) -> Any: ...

    @abstractmethod
    def send(self, change: Rewritten | None) -> Any:
        """Gives the stack's own response. May be called twice."""

    def status(self, response: Any) -> int:
        return int(getattr(response, "status_code", None) or response.status)

    def headers_of(self, response: Any) -> dict[str, str]:
        return lower_case(dict(response.headers))

    def forbid_redirect(self, response: Any) -> None:
        """A client would follow it with the request that the agent wrote, key and all."""
        if isinstance(response.headers, MutableMapping):
            response.headers.pop("location", None)

    @abstractmethod
    def read(self, response: Any) -> Any:
        """Gives the whole body, decoded, and leaves it for the agent to read too."""

    def discard(self, response: Any) -> Any:
        """Let go of a response that the agent will not get."""
        return response.close()


class Rewriter(Protocol):
    def is_on(self) -> bool: ...
    def send(self, request: Outgoing) -> Any: ...
    async def send_async(self, request: Outgoing) -> Any: ...


class Listener(Protocol):
    def watches(self, method: str, url: str) -> bool:
        """Whether a request's body is worth reading for a model call. `url` has no query."""

    def begin(
        self, url: str, headers: Mapping[str, str], content: bytes, mock: str
    ) -> Exchange | None:
        """None if it is not one. `headers` has its names in lower case."""

    def being_sent(self) -> Exchange | None:
        """The call that is on its way down, through a stack that is built on another."""

    def notice(self, endpoint: str) -> None:
        """Hears of a call to a model that no adapter can carry."""


async def each_of(*chunks: bytes) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk


def lower_case(headers: Any) -> dict[str, str]:
    return {
        name.lower(): value.decode("latin-1") if isinstance(value, bytes) else value
        for name, value in headers.items()
    }
