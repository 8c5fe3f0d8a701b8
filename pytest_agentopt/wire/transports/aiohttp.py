"""aiohttp, which async google-genai uses whenever it is installed."""

import asyncio
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from pytest_agentopt.wire.outcome import Recording
from pytest_agentopt.wire.patches import Patches
from pytest_agentopt.wire.transports.base import Exchange, Listener, mock_in_force
from pytest_agentopt.wire.transports.sockets import watched
from pytest_agentopt.wire.transports.urllib3 import as_bytes, lower_case

_BUFFER_LIMIT = 2**16


def patch(aiohttp: ModuleType, patches: Patches, listener: Listener) -> None:
    patches.wrap(aiohttp.ClientSession, "_request", watched(_Adapter(aiohttp, listener).request))


class _NoFlowControl:
    """Stands in for a reader's connection. Ours is filled only when it is read."""

    _reading_paused = False

    def pause_reading(self) -> None: ...

    def resume_reading(self, *args: Any, **kwargs: Any) -> None: ...


class _Pulling:
    """Mixed into `StreamReader`, all of whose ways to read end in `_wait` when it is empty."""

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


class _Adapter:
    def __init__(self, aiohttp: ModuleType, listener: Listener) -> None:
        self._listener = listener
        self._aiohttp = aiohttp
        self._pulling_reader = type("Tap", (_Pulling, aiohttp.StreamReader), {})

    async def request(
        self, original: Callable[..., Any], session: Any, method: str, str_or_url: Any, **kw: Any
    ) -> Any:
        mock = mock_in_force(original)
        above = self._listener.being_sent()
        if above and unquote(above.request.url) == unquote(str(str_or_url)):
            above.came_by_network = not mock  # It is httpx's transport, and is metered there.
            return await original(session, method, str_or_url, **kw)
        exchange = None
        if self._listener.watches(method.upper(), str(str_or_url).partition("?")[0]):
            url = session._build_url(str_or_url).extend_query(kw.get("params") or {})
            headers = lower_case(session._prepare_headers(kw.get("headers")))
            body = kw.get("data") if kw.get("json") is None else session.json_serialize(kw["json"])
            exchange = self._listener.begin(str(url), headers, as_bytes(body), mock)
        if exchange is None:
            return await original(session, method, str_or_url, **kw)
        if recording := await exchange.admit_async():
            return self._replay(recording, url)
        # Held back, so that an error's body is read before it is thrown away.
        check = kw.get("raise_for_status")
        check = session._raise_for_status if check is None else check
        kw["raise_for_status"] = False
        with exchange.sending():
            response = await original(session, method, str_or_url, **_outgoing(exchange, kw))
            if exchange.should_resend_as_written(response.status):
                response.close()
                response = await original(session, method, str_or_url, **kw)
        await self._tap(exchange, response, by_network=not mock)
        if callable(check):
            await check(response)
        elif check:
            response.raise_for_status()
        return response

    async def _tap(self, exchange: Exchange, response: Any, *, by_network: bool) -> None:
        headers = lower_case(response.headers)
        exchange.respond(response.status, headers, by_network=by_network, decode=None)
        source = response.content
        if response.status >= 300 or not by_network:
            body = b"".join([each async for each in exchange.relay_async(_whole(source))])
            response.content = self._filled_reader(body)
        else:
            reader = self._reader(self._pulling_reader)
            reader.chunks, reader.exchange = exchange.relay_async(source.iter_any()), exchange
            response.content = reader

    def _reader(self, kind: type) -> Any:
        return kind(_NoFlowControl(), _BUFFER_LIMIT, loop=asyncio.get_running_loop())

    def _filled_reader(self, body: bytes) -> Any:
        reader = self._reader(self._aiohttp.StreamReader)
        reader.feed_data(body)
        reader.feed_eof()
        return reader

    def _replay(self, recording: Recording, url: Any) -> Any:
        from multidict import CIMultiDict, CIMultiDictProxy

        # The constructor needs a connection's parts, and they differ from release to release.
        response = object.__new__(self._aiohttp.ClientResponse)
        vars(response).update(
            method="POST",
            status=recording.status,
            reason=HTTPStatus(recording.status).phrase,
            version=self._aiohttp.HttpVersion11,
            content=self._filled_reader(recording.body),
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


def _outgoing(exchange: Exchange, options: dict[str, Any]) -> dict[str, Any]:
    content = exchange.ask_for_usage()
    if content is None:
        return options
    headers = lower_case(dict(options.get("headers") or {}))
    headers.pop("content-length", None)
    headers.setdefault("content-type", "application/json")
    return {**options, "data": content, "json": None, "headers": headers}


async def _whole(reader: Any) -> AsyncIterator[bytes]:
    yield await reader.read()
