"""aiohttp, which async google-genai uses whenever it is installed."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial
from http import HTTPStatus
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from pytest_agentopt.wire.outcome import Recording
from pytest_agentopt.wire.patches import Patches
from pytest_agentopt.wire.transports.base import (
    Exchange,
    Listener,
    Outgoing,
    Rewriter,
    Rewritten,
    lower_case,
    mock_in_force,
    rewriting,
)
from pytest_agentopt.wire.transports.sockets import watched
from pytest_agentopt.wire.transports.urllib3 import as_bytes

_BUFFER_LIMIT = 2**16


def patch(aiohttp: ModuleType, patches: Patches, listener: Listener) -> None:
    patches.wrap(
        aiohttp.ClientSession, "_request", watched(_AiohttpAdapter(aiohttp, listener).request)
    )


def patch_outer(aiohttp: ModuleType, patches: Patches, rewriter: Rewriter) -> None:
    send = rewriting(rewriter, partial(_AiohttpRequest, aiohttp), is_async=True)
    patches.wrap(aiohttp.ClientSession, "_request", send)


class _AiohttpRequest(Outgoing):
    def __init__(
        self,
        aiohttp: ModuleType,
        original: Callable[..., Any],
        session: Any,
        method: str,
        str_or_url: Any,
        **options: Any,
    ) -> None:
        self.method, self.url = method.upper(), str(_url(session, str_or_url, options))
        self._aiohttp, self._session, self._options = aiohttp, session, options
        self._as_written = partial(original, session, method, str_or_url, **options)
        self._send = partial(original, session, method)

    def headers(self) -> dict[str, str]:
        return lower_case(self._session._prepare_headers(self._options.get("headers")))

    def content(self) -> bytes:
        return _content(self._session, self._options)

    def send(self, change: Rewritten | None) -> Any:
        from yarl import URL

        if change is None:
            return self._as_written()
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

    def discard(self, response: Any) -> None:
        response.close()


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


class _AiohttpAdapter:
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
            url = _url(session, str_or_url, kw)
            headers = lower_case(session._prepare_headers(kw.get("headers")))
            exchange = self._listener.begin(str(url), headers, _content(session, kw), mock)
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
            response.content = _filled_reader(self._aiohttp, body)
        else:
            reader = _reader(self._pulling_reader)
            reader.chunks, reader.exchange = exchange.relay_async(source.iter_any()), exchange
            response.content = reader

    def _replay(self, recording: Recording, url: Any) -> Any:
        from multidict import CIMultiDict, CIMultiDictProxy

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


def _url(session: Any, given: Any, options: dict[str, Any]) -> Any:
    return session._build_url(given).extend_query(options.get("params") or {})


def _content(session: Any, options: dict[str, Any]) -> bytes:
    given = options.get("json")
    return as_bytes(options.get("data") if given is None else session.json_serialize(given))


def _reader(kind: type) -> Any:
    return kind(_NoFlowControl(), _BUFFER_LIMIT, loop=asyncio.get_running_loop())


def _filled_reader(aiohttp: ModuleType, body: bytes) -> Any:
    reader = _reader(aiohttp.StreamReader)
    reader.feed_data(body)
    reader.feed_eof()
    return reader
