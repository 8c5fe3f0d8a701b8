"""The adapter for aiohttp, which async google-genai uses whenever it is installed."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import cache, partial
from http import HTTPStatus
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from pytest_agentopt.wire.outcome import Recording
from pytest_agentopt.wire.transports.adapter import SendMethod, StackRequest, mock_in_force
from pytest_agentopt.wire.transports.base import Exchange, Listener, Rewritten, lower_case
from pytest_agentopt.wire.transports.urllib3 import as_bytes

_BUFFER_LIMIT = 2**16


def send_methods(aiohttp: ModuleType) -> list[SendMethod]:
    request = partial(_AiohttpRequest, aiohttp)
    return [SendMethod(aiohttp.ClientSession, "_request", request, is_async=True)]


class _AiohttpRequest(StackRequest):
    """A request that a `ClientSession` is about to send."""

    def __init__(
        self,
        aiohttp: ModuleType,
        original: Callable[..., Any],
        session: Any,
        method: str,
        str_or_url: Any,
        **options: Any,
    ) -> None:
        try:
            self._url = session._build_url(str_or_url)
            if params := options.get("params"):
                self._url = self._url.extend_query(params)
        except ValueError:  # aiohttp has an error of its own for this, which it raises on sending.
            self._url = str_or_url
        self.method, self.url = method.upper(), str(self._url)
        self._aiohttp, self._session, self._options = aiohttp, session, options
        self._original, self._given_url = original, str_or_url
        self._send = partial(original, session, method)

    def headers(self) -> dict[str, str]:
        return lower_case(self._session._prepare_headers(self._options.get("headers")))

    def content(self) -> bytes:
        if (given := self._options.get("json")) is None:
            return as_bytes(self._options.get("data"))
        return as_bytes(self._session.json_serialize(given))

    def send(self, change: Rewritten | None) -> Any:
        from yarl import URL

        if change is None:
            return self._send(self._given_url, **self._options)
        session, options = self._session, dict(self._options)
        # A session's own headers cannot be left out, only blanked.
        headers = {name: "" for name in lower_case(session.headers) if name in change.dropped}
        headers |= {"content-type": "application/json"}
        headers |= change.headers_from(self.headers().items())
        if change.is_elsewhere:
            if getattr(session, "_default_auth", None):
                raise self._aiohttp.ClientError("its session's auth would go to another host")
            options.update(allow_redirects=False, auth=None, cookies=None, server_hostname=None)
        options.update(headers=headers, data=change.content, json=None, params=None)
        return self._send(URL(change.url, encoded=True), **options)

    async def read(self, response: Any) -> bytes:
        body: bytes = await response.content.read()
        response.content = _filled_reader(self._aiohttp, body)
        return body

    def mock(self) -> str:
        return mock_in_force(self._original)

    async def meter_async(self, listener: Listener) -> Any:
        above = listener.being_sent()
        if above and unquote(above.request.url) == unquote(str(self._given_url)):
            # Here aiohttp is httpx's transport, so httpx's adapter is metering the call.
            above.came_by_network = not self.mock()
            return await self.send(None)
        return await super().meter_async(listener)

    async def fetch_async(self, exchange: Exchange) -> Any:
        # `raise_for_status` is held back, so that an error's body is read before it is thrown away.
        check = self._options.get("raise_for_status")
        check = self._session._raise_for_status if check is None else check
        self._options["raise_for_status"] = False
        response = await super().fetch_async(exchange)
        if callable(check):
            await check(response)
        elif check:
            response.raise_for_status()
        return response

    async def tap(self, exchange: Exchange, response: Any) -> None:
        by_network, source = not self.mock(), response.content
        self.respond(exchange, response, by_network=by_network)
        if response.status >= 300 or not by_network:
            body = b"".join([each async for each in exchange.relay_async(_whole(source))])
            response.content = _filled_reader(self._aiohttp, body)
        else:
            reader = _reader(_pulling_reader_type(self._aiohttp))
            reader.chunks, reader.exchange = exchange.relay_async(source.iter_any()), exchange
            response.content = reader

    def replay(self, recording: Recording) -> Any:
        from multidict import CIMultiDict, CIMultiDictProxy

        url = self._url
        # The constructor needs a connection's parts, and they differ from release to release.
        response = object.__new__(self._aiohttp.ClientResponse)
        vars(response).update(
            method="POST",
            status=recording.status,
            reason=HTTPStatus(recording.status).phrase,
            version=self._aiohttp.HttpVersion11,
            content=_filled_reader(self._aiohttp, recording.body),
            _url=url,
            _real_url=url,
            _headers=CIMultiDictProxy(CIMultiDict(recording.headers)),
            _raw_headers=tuple((k.encode(), v.encode()) for k, v in recording.headers.items()),
            _request_info=self._aiohttp.RequestInfo(
                url, "POST", CIMultiDictProxy(CIMultiDict()), url
            ),
            _loop=asyncio.get_running_loop(),
            _traces=[],
            _cache={},
        )
        return response


class _NoFlowControl:
    """Stands in for a reader's connection.

    Our reader is filled only when it is read, so it never needs to pause.
    """

    _reading_paused = False

    def pause_reading(self) -> None: ...

    def resume_reading(self, *args: Any, **kwargs: Any) -> None: ...


class _Pulling:
    """Makes a `StreamReader` fetch its next chunk from the exchange when it is empty.

    Every way to read from an empty `StreamReader` ends in `_wait`.
    """

    chunks: AsyncIterator[bytes]
    exchange: Exchange

    async def _wait(self: Any, func_name: str) -> None:
        if chunk := await anext(self.chunks, b""):
            self.feed_data(chunk)
        else:
            self.feed_eof()

    def set_exception(self, *args: Any, **kwargs: Any) -> None:
        self.exchange.finish()  # This is how the response tells its reader of a close.
        super().set_exception(*args, **kwargs)  # type: ignore[misc]


@cache
def _pulling_reader_type(aiohttp: ModuleType) -> type:
    return type("Tap", (_Pulling, aiohttp.StreamReader), {})


async def _whole(reader: Any) -> AsyncIterator[bytes]:
    yield await reader.read()


def _reader(kind: type) -> Any:
    return kind(_NoFlowControl(), _BUFFER_LIMIT, loop=asyncio.get_running_loop())


def _filled_reader(aiohttp: ModuleType, body: bytes) -> Any:
    reader = _reader(aiohttp.StreamReader)
    reader.feed_data(body)
    reader.feed_eof()
    return reader
