"""Runs a loopback server that stands in for the providers of a task's child processes.

It sends each request on with httpx, as that task, so that the call is treated like any other.
"""

import json
import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress
from contextvars import Context
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx

from pytest_agentopt.wire.credentials import names_a_credential
from pytest_agentopt.wire.upstreams import Upstream, for_gemini_cli, upstreams_of

# The base-URL variables that are always replaced, and where each one's SDK goes without it.
UPSTREAMS = {
    "OPENAI_BASE_URL": "https://api.openai.com/v1",
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
    "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
}
MAX_REQUEST_BYTES = 128 * 2**20

_NOT_FORWARDED = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"),
    *("host", "content-length", "accept-encoding", "proxy-authorization", "proxy-connection"),
}
_TIMEOUT = httpx.Timeout(None, connect=30.0)  # The child has its own timeout for the reply.


class _Grant(NamedTuple):
    """What a token in a child's base URL allows: to call one upstream on behalf of one task."""

    holder: object  # The trial or task whose child has the token.
    as_holder: Callable[[], AbstractContextManager[object]]  # Calls inside it are the holder's.
    fail: Callable[[str], None]  # It is told why a call was not sent on.
    upstream: Upstream


class Gateway(ThreadingHTTPServer):
    """The loopback server. It serves on a thread of its own from the moment that it is made."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.client = httpx.Client(timeout=_TIMEOUT, limits=httpx.Limits(max_connections=None))
        self.passes: dict[str, _Grant] = {}
        self._tokens: dict[_Grant, str] = {}  # Children with the same grant share a token.
        self._address = f"http://127.0.0.1:{self.server_port}"
        thread = threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True)
        Context().run(thread.start)  # It belongs to no task.

    def redirect(
        self,
        holder: object,
        as_holder: Callable[[], AbstractContextManager[object]],
        fail: Callable[[str], None],
        environment: Mapping[str, str],
        folders: Sequence[Path],
    ) -> dict[str, str]:
        """Return the environment, with each base URL replaced by one that only `holder` can use.

        Each keeps its path, because some clients look at that to decide what to add to it.
        """
        changed = {**for_gemini_cli(environment), **environment}
        for upstream in upstreams_of(environment, UPSTREAMS, folders):
            granted = _Grant(holder, as_holder, fail, upstream)
            token = self._tokens.setdefault(granted, secrets.token_urlsafe(24))
            self.passes[token] = granted
            changed[upstream.variable] = f"{self._address}/{token}{urlsplit(upstream.url).path}"
        direct = environment.get("no_proxy") or environment.get("NO_PROXY")
        if direct != "*":
            changed["no_proxy"] = changed["NO_PROXY"] = f"{direct or ''},127.0.0.1".lstrip(",")
        return changed

    def revoke(self, holder: object) -> None:
        """Make every address that was given to `holder`'s children stop working."""
        for token, each in list(self.passes.items()):
            if each.holder is holder:
                self.passes.pop(token, None)
                self._tokens.pop(each, None)

    def close(self) -> None:
        self.passes.clear()
        self.shutdown()
        self.server_close()
        self.client.close()


class _Handler(BaseHTTPRequestHandler):
    """Checks one request from a child, and sends it on to the provider."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Gateway

    def handle(self) -> None:
        with suppress(ConnectionError):  # A child may hang up at any point.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, as paths hold tokens."""

    def do_POST(self) -> None:
        token, slash, rest = self.path.removeprefix("/").partition("/")
        granted = self.server.passes.get(token)
        if granted is None:
            return self._refuse(403, "this address is not that of a running trial")
        upstream, path = granted.upstream, slash + rest
        own_path = urlsplit(upstream.url).path
        if ".." in unquote(path.partition("?")[0]).split("/") or not path.startswith(own_path):
            return self._refuse(400, "the path leaves the provider's base URL")
        if "upgrade" in self.headers.get("connection", "").lower():
            return self._refuse(426, "WebSockets cannot be metered. Use HTTP.")
        try:
            content = self._read_body()
        except ValueError as error:
            return self._refuse(400, f"the request's body cannot be read: {error}")
        if (base := upstream.url_for(self._keys())) is None:
            why = (
                f"a child's call was not sent, as its key may not be meant for {upstream.url}. "
                f"Set {upstream.variable} to its provider's address before the child starts."
            )
            granted.fail(why)
            return self._refuse(400, why)
        path = path.removeprefix(own_path)
        # Vercel's provider adds /v1 only where it sees Anthropic's own address.
        if base == UPSTREAMS["ANTHROPIC_BASE_URL"] and path.startswith("/messages"):
            path = f"/v1{path}"
        with granted.as_holder():
            return self._forward(base + path, content)

    do_GET = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_POST

    def _keys(self) -> list[str]:
        """Return the keys in the request's headers and query."""
        given = [*self.headers.items(), *parse_qsl(self.path.partition("?")[2])]
        return [x.rpartition(" ")[2] for name, x in given if x and names_a_credential(name)]

    def _forward(self, url: str, content: bytes) -> None:
        headers = [(k, v) for k, v in self.headers.items() if k.lower() not in _NOT_FORWARDED]
        try:
            request = httpx.Request(
                self.command,
                url,
                headers=headers,
                content=content,
                extensions={"timeout": _TIMEOUT.as_dict()},
            )
            response = self.server.client.send(request, stream=True)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            self._refuse(502, f"the provider cannot be reached: {type(error).__name__}")
        except BaseException as stop:  # A budget or another limit ends a call in this way.
            self._refuse(400, str(stop))
        else:
            with closing(response):
                self._pass_on(response)

    def _pass_on(self, response: httpx.Response) -> None:
        """Stream the provider's response to the child, decoded."""
        has_body = self.command != "HEAD" and response.status_code not in (204, 304)
        self.send_response_only(response.status_code)
        for name, value in response.headers.multi_items():
            if name not in _NOT_FORWARDED and name != "content-encoding":
                self.send_header(name, value)
        if has_body:
            self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        try:
            for chunk in response.iter_bytes():
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        except BaseException:
            self.close_connection = True  # With no last chunk, the child sees the break too.
        else:
            self.wfile.write(b"0\r\n\r\n" if has_body else b"")

    def _read_body(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", "").lower():
            return self._read(int(self.headers.get("content-length", 0)), 0)
        body = bytearray()
        while size := int(self.rfile.readline(1024).partition(b";")[0], 16):
            body += self._read(size, len(body))
            self.rfile.readline(1024)
        self.rfile.readline(1024)
        return bytes(body)

    def _read(self, size: int, so_far: int) -> bytes:
        if not 0 <= size <= MAX_REQUEST_BYTES - so_far:
            raise ValueError(f"the limit is {MAX_REQUEST_BYTES // 2**20} MiB")
        return self.rfile.read(size)

    def _refuse(self, status: int, why: str) -> None:
        """Answer with an error in a shape that the providers' SDKs can show."""
        error = {"type": "agentopt_gateway", "message": f"pytest-agentopt: {why}"}
        body = json.dumps({"type": "error", "error": error}).encode()
        self.send_response_only(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(body)
