"""What every adapter needs: a listener for its calls, and to know when a mock answers them."""

import sys
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from pytest_agentopt.wire.formats.base import Request
from pytest_agentopt.wire.outcome import Recording
from pytest_agentopt.wire.reply import Decode, Reply

_MOCKING_PACKAGES = {"respx", "pytest_httpx", "pytest_httpx2", "responses", "aioresponses"}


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


class Listener(Protocol):
    def watches(self, method: str, path: str) -> bool:
        """Whether a request could be a call to a model, so that its body is worth reading."""

    def begin(
        self, url: str, headers: Mapping[str, str], content: bytes, mock: str
    ) -> Exchange | None:
        """None if it is not one. `headers` has its names in lower case."""

    def being_sent(self) -> Exchange | None:
        """The call that is on its way down, through a stack that is built on another."""

    def notice(self, endpoint: str) -> None:
        """Hears of a call to a model that no adapter can carry."""


def mock_in_force(*methods: Any) -> str:
    """The name of the library that has replaced the network or one of `methods`, or ""."""
    if "vcr" in sys.modules and hasattr(sys.modules["http.client"].HTTPConnection, "cassette"):
        return "vcrpy"
    for method in methods:
        # Not `__module__`, which a wrapper copies from what it wraps.
        package = getattr(method, "__globals__", {}).get("__name__", "").partition(".")[0]
        if package in _MOCKING_PACKAGES:
            return str(package)
    return ""


async def each_of(*chunks: bytes) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk
