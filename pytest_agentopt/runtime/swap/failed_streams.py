"""Detects a Responses stream that begins with status 200 and ends with `response.failed`.

OpenAI's SDK hands that event on and raises nothing, so a failover would take it for an answer.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from pytest_agentopt.wire.formats.fields import dig
from pytest_agentopt.wire.formats.framing import Lines

_FAILED = "response.failed"


class ResponseFailedError(Exception):
    """What a failover's `when` is given for such a stream. `body` is the provider's error."""

    def __init__(self, body: Any) -> None:
        super().__init__(body)
        self.body = body


def watch(response: Any, report: Callable[[ResponseFailedError], None]) -> None:
    """Report the failure as the agent reads it, if the response is httpx's, as the SDK's is."""
    if not hasattr(response, "aiter_bytes"):
        return
    lines, read, read_async = Lines(), response.iter_bytes, response.aiter_bytes

    def scanned(chunk: bytes) -> bytes:
        for event in lines.feed(chunk):
            if _FAILED.encode() in event and dig(x := lines.read(event), "type") == _FAILED:
                report(ResponseFailedError(dig(x, "response", "error") or _FAILED))
        return chunk

    def iter_bytes(*args: Any, **kwargs: Any) -> Iterator[bytes]:
        return map(scanned, read(*args, **kwargs))

    async def aiter_bytes(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        async for chunk in read_async(*args, **kwargs):
            yield scanned(chunk)

    response.iter_bytes, response.aiter_bytes = iter_bytes, aiter_bytes
