"""Notes a call in production for the task log: its model, its time, its usage and any error."""

import json
import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from time import perf_counter  # noqa: TID251  Production is no eval.
from typing import Any

from pytest_agentopt.runtime.steps import Steps
from pytest_agentopt.runtime.swap.matching import Written
from pytest_agentopt.runtime.swap.task import CallLog
from pytest_agentopt.runtime.swap.usage_fields import reader_for, usage_in
from pytest_agentopt.wire.blame import never_connected
from pytest_agentopt.wire.formats.registry import recognise
from pytest_agentopt.wire.reply import Decode, Reply
from pytest_agentopt.wire.transports.base import Rewritten

_NO_PART_OF_AN_ENDPOINT = re.compile(r"(?<=://)[^/]*@|[?#].*")
_strict_endpoints: set[str] = set()  # These reject a request that asks for a stream's usage.


class LoggedCall:
    """One request to a model. An adapter passes the reply through it, as through an `Exchange`."""

    def __init__(self, log: CallLog, written: Written, model: str, about: dict[str, Any]) -> None:
        self._log, self._written = log, written
        self._call = {**about, "model": model}
        self._reply: Reply | None = None
        self._asks_for_usage = False
        self._began = perf_counter()

    def send(self, request: Any, change: Rewritten | None) -> Steps[Any]:
        """Send the request, and return a response whose body passes through this object."""
        written, call = self._written, self._call
        call["endpoint"] = endpoint = _endpoint(change.url if change else request.url)
        if seller := written.format.seller(written.request):
            call["seller"] = seller
        asking = None if endpoint in _strict_endpoints else self._asking_for_usage(change)
        self._log.call_began(call)
        try:
            response = yield partial(request.send, asking or change)
            if asking and request.status(response) in (400, 422):
                yield partial(request.discard, response)
                asking, response = None, (yield partial(request.send, change))
                if request.status(response) < 300:
                    _strict_endpoints.add(endpoint)
        except BaseException as error:
            self.finish(error)
            raise
        self._asks_for_usage = asking is not None
        yield partial(request.tap, self, response)
        return response

    def respond(
        self, status: int, headers: Mapping[str, str], *, by_network: bool, decode: Decode | None
    ) -> Reply:
        reader = reader_for(self._written.format)
        self._reply = Reply(reader, status, headers, decode, self._asks_for_usage)
        return self._reply

    def relay(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        try:
            yield from filter(None, map(self._take, chunks))
        except BaseException as error:
            self.finish(error)
            raise
        if rest := self._end():
            yield rest

    async def relay_async(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        try:
            async for chunk in chunks:
                if shown := self._take(chunk):
                    yield shown
        except BaseException as error:
            self.finish(error)
            raise
        if rest := self._end():
            yield rest

    def finish(self, error: BaseException | None = None, *, exhausted: bool = False) -> None:
        """Complete the call's entry, once. A reply that was not read to its end has no usage."""
        call, reply = self._call, self._reply
        if "seconds" in call:
            return
        call["seconds"] = round(perf_counter() - self._began, 4)
        if reply and reply.status >= 400:
            call.update(error=f"HTTP {reply.status}", billed=False)
        elif reply and reply.status >= 300:
            call["billed"] = False
        elif reply and (exhausted or reply.reading.ended):
            call.update(usage_in(reply, self._written.format))
        elif isinstance(error, Exception):
            call["error"] = type(error).__name__
            if reply is None and never_connected(error):
                call["billed"] = False
        self._log.call_ended(call)

    def _take(self, chunk: bytes) -> bytes:
        assert self._reply
        shown = self._reply.feed(chunk) + self._reply.release()
        if self._reply.reading.ended:  # An SDK may neither read on nor close the response.
            self.finish()
        return shown

    def _end(self) -> bytes:
        assert self._reply
        rest = self._reply.end()
        self.finish(exhausted=True)
        return rest

    def _asking_for_usage(self, change: Rewritten | None) -> Rewritten | None:
        """Return the change that also makes a stream report its usage, as the eval's did."""
        request, wire_format = self._written.request, self._written.format
        is_signed = request.headers.get("authorization", "").startswith("AWS4-")
        if is_signed or not request.body.get("stream"):
            return None
        if change and (sent := recognise([wire_format], change.url, {}, change.content)):
            request = sent.request
        if (body := wire_format.asking_for_usage(request)) is None:
            return None
        change = change or Rewritten(request.url, b"", (), {}, is_elsewhere=False)
        return change._replace(content=json.dumps(body).encode())


@lru_cache(maxsize=256)
def _endpoint(url: str) -> str:
    return _NO_PART_OF_AN_ENDPOINT.sub("", url)
