"""One loopback server that simulates every provider, and keeps a bill of its own."""

import json
import re
import threading
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.support import dialects
from tests.support.dialects import CACHED, FRESH, THOUGHT, VISIBLE, WRITTEN

KEY = "sk-dummy-0123456789abcdef"
BEDROCK_CLAUDE = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
BEDROCK_QWEN = "qwen.qwen3-32b-v1:0"
ROUTED = "vendor/routed-model"
OWN_PRICES = {"local-llama": {"input": 0.5, "output": 2}}

_OUTPUT = VISIBLE + THOUGHT
_MINI = FRESH * 0.15 + CACHED * 0.075 + _OUTPUT * 0.6
_HAIKU = FRESH * 1 + CACHED * 0.1 + WRITTEN * 1.25 + _OUTPUT * 5
# One call, in millionths of a dollar, from the providers' price lists.
_MICRO_USD = {
    "gpt-4o-mini": _MINI,
    "my-deployment": _MINI,
    "gpt-4o": FRESH * 2.5 + CACHED * 1.25 + _OUTPUT * 10,
    "text-embedding-3-small": FRESH * 0.02,
    "claude-haiku-4-5": _HAIKU,
    "claude-sonnet-4-5": _HAIKU * 3,
    "claude-haiku-4-5@20251001": _HAIKU,
    BEDROCK_CLAUDE: _HAIKU * 1.1,
    BEDROCK_QWEN: FRESH * 0.15 + _OUTPUT * 0.6,
    "gemini-2.5-flash-lite": FRESH * 0.1 + CACHED * 0.01 + _OUTPUT * 0.4,
    "local-llama": FRESH * 0.5 + _OUTPUT * 2,
    ROUTED: 777,
}
MINI_USD = _MINI / 1e6
_REPORTED_AS = {"my-deployment": "gpt-4o-mini-2024-07-18", "gpt-4o-mini": "gpt-4o-mini-2024-07-18"}
_ROUTES = {
    r"/deployments/([^/]+)/chat/completions$|/chat/completions$": dialects.chat,
    r"/responses$": dialects.responses,
    r"/embeddings$": dialects.embeddings,
    r"/v1/messages$|/models/([^/]+):\w*[rR]awPredict$": dialects.messages,
    r"/models/([^/]+):\w*[gG]enerateContent$": dialects.gemini,
    r"/model/([^/]+)/converse": dialects.converse,
    r"/model/([^/]+)/invoke": dialects.invoke,
    r"/api/chat$": dialects.ollama,
}


@dataclass
class Answer:
    """What is about to be sent. A test's `script` may change it."""

    path: str
    body: dict
    request_headers: dict
    model: str = ""
    query: str = ""
    content: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "application/json"})
    chunks: list = field(default_factory=list)  # Bytes to send, or functions to call on the way.
    delay_s: float = 0.0
    gzip: bool = False
    drop: bool = False  # Hang up in place of ending the body.
    received_at: float = field(default_factory=time.monotonic)

    def json(self, document, status=200, **headers):
        self.status, self.chunks = status, [json.dumps(document).encode()]
        self.headers = {"content-type": "application/json"}
        self.headers.update({name.replace("_", "-"): value for name, value in headers.items()})

    def error(self, status, message="no", **headers):
        self.json({"error": {"message": message}}, status, **headers)


class Providers(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = lambda answer: None
        self.answers = []
        self.most_at_once = 0
        self.at_once = 0
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    @property
    def bill(self):
        calls = (each for each in self.answers if each.status == 200 and each.model)
        return sum(_MICRO_USD[each.model] for each in calls) / 1e6

    def always(self, **changes):
        self.script = lambda answer: vars(answer).update(changes)


def _compose(answer):
    answer.json({"not": "a model"})
    for pattern, dialect in _ROUTES.items():
        if found := re.search(pattern, answer.path):
            model = unquote(found[found.lastindex]) if found.lastindex else ""
            model = answer.model = model or answer.body.get("model", "")
            stream = answer.body.get("stream") or "stream" in answer.path
            more = {"cost": _MICRO_USD[ROUTED] / 1e6} if model == ROUTED else {}
            reply = dialect(_REPORTED_AS.get(model, model), answer.body, stream, **more)
            if isinstance(reply, dict):
                answer.json(reply)
            else:
                answer.headers["content-type"], answer.chunks = reply
            if dialect is dialects.invoke and not stream:
                answer.headers["x-amzn-bedrock-input-token-count"] = str(FRESH)
                answer.headers["x-amzn-bedrock-output-token-count"] = str(_OUTPUT)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        server = self.server
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        path, _, query = self.path.partition("?")
        answer = Answer(path, json.loads(content or "{}"), headers, query=query, content=content)
        _compose(answer)
        with server.lock:
            server.answers.append(answer)
            server.at_once += 1
            server.most_at_once = max(server.most_at_once, server.at_once)
        server.script(answer)
        time.sleep(answer.delay_s)
        with server.lock:
            server.at_once -= 1
        self._send(answer)

    do_GET = do_POST

    def _send(self, answer):
        self.send_response(answer.status)
        encoding = {"content-encoding": "gzip"} if answer.gzip else {}
        for name, value in {**answer.headers, **encoding, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        packer = zlib.compressobj(wbits=31)
        for chunk in answer.chunks:
            if callable(chunk):
                chunk()
            elif answer.gzip:
                self._write(packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH))
            else:
                self._write(chunk)
        if answer.gzip:
            self._write(packer.flush())
        if answer.drop:
            self.close_connection = True
        else:
            self._write(b"")

    def _write(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
