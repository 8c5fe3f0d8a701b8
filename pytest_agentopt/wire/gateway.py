"""A loopback server that stands in for the providers of a task's child processes.

It sends each request on with httpx, as that task, so that it is treated like any other.
"""

import json
import secrets
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing, suppress
from contextvars import Context
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import unquote

import httpx

# Each base-URL variable, and where its SDK goes without it. None: redirected only if it is set.
UPSTREAMS = {
    "OPENAI_BASE_URL": "https://api.openai.com/v1",
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
    "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
    "OPENAI_API_BASE": None,
    "AZURE_OPENAI_ENDPOINT": None,
    "ANTHROPIC_VERTEX_BASE_URL": None,
    "GOOGLE_VERTEX_BASE_URL": None,
}
MAX_REQUEST_BYTES = 128 * 2**20

_NOT_FORWARDED = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"),
    *("host", "content-length", "accept-encoding", "proxy-authorization", "proxy-connection"),
}
_TIMEOUT = httpx.Timeout(None, connect=30.0)  # The child keeps its own.


class _Pass(NamedTuple):
    holder: object
    as_holder: Callable[[], AbstractContextManager[object]]
    upstream: str


class Gateway(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.client = httpx.Client(timeout=_TIMEOUT, limits=httpx.Limits(max_connections=None))
        self.passes: dict[str, _Pass] = {}
        self._address = f"http://127.0.0.1:{self.server_port}"
        thread = threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True)
        Context().run(thread.start)  # It belongs to no task.

    def redirect(
        self,
        holder: object,
        as_holder: Callable[[], AbstractContextManager[object]],
        environment: Mapping[str, str],
    ) -> dict[str, str]:
        """The environment, with each base URL replaced by one that only `holder` can use."""
        changed = dict(environment)
        for name, default in UPSTREAMS.items():
            if name == "OPENAI_BASE_URL":  # Ours would win over the older variable.
                default = environment.get("OPENAI_API_BASE") or default
            if upstream := environment.get(name) or default:
                token = secrets.token_urlsafe(24)
                self.passes[token] = _Pass(holder, as_holder, upstream.rstrip("/"))
                changed[name] = f"{self._address}/{token}"
        direct = environment.get("no_proxy") or environment.get("NO_PROXY")
        if direct != "*":
            changed["no_proxy"] = changed["NO_PROXY"] = f"{direct or ''},127.0.0.1".lstrip(",")
        return changed

    def revoke(self, holder: object) -> None:
        for token, each in list(self.passes.items()):
            if each.holder is holder:
                self.passes.pop(token, None)

    def close(self) -> None:
        self.passes.clear()
        self.shutdown()
        self.server_close()
        self.client.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Gateway

    def handle(self) -> None:
        with suppress(ConnectionError):  # A child may hang up at any point.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Silent, as paths hold tokens."""

    def do_POST(self) -> None:
        token, slash, rest = self.path.removeprefix("/").partition("/")
        granted = self.server.passes.get(token)
        if granted is None:
            return self._refuse(403, "this address is not that of a running trial")
        if ".." in unquote(rest.partition("?")[0]).split("/"):
            return self._refuse(400, "the path leaves the provider's base URL")
        if "upgrade" in self.headers.get("connection", "").lower():
            return self._refuse(426, "WebSockets cannot be metered. Use HTTP.")
        try:
            content = self._read_body()
        except ValueError as error:
            return self._refuse(400, f"the request's body cannot be read: {error}")
        with granted.as_holder():
            return self._forward(granted.upstream + slash + rest, content)

    do_GET = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_POST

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
        except BaseException as stop:  # How a limit ends a call.
            self._refuse(400, str(stop))
        else:
            with closing(response):
                self._pass_on(response)

    def _pass_on(self, response: httpx.Response) -> None:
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
        error = {"type": "agentopt_gateway", "message": f"pytest-agentopt: {why}"}
        body = json.dumps({"type": "error", "error": error}).encode()
        self.send_response_only(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(body)
