"""A scriptable OpenAI-compatible provider on loopback, which keeps its own record of calls."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS = 1000
OUTPUT_TOKENS = 100


@dataclass
class Request:
    model: str
    prompt: str
    headers: dict
    body: dict = field(default_factory=dict, compare=False, repr=False)


@dataclass
class Reply:
    text: str = ""
    status: int = 200
    seconds: float = 0.0
    input_tokens: int = INPUT_TOKENS
    output_tokens: int = OUTPUT_TOKENS
    headers: dict = field(default_factory=dict)
    cached_tokens: int = 0
    finish_reason: str = "stop"
    cut: bool = False  # Hang up halfway through the body.
    code: str | None = None  # Of an error, in place of the usual one for its status.
    tool: tuple | None = None  # The name and arguments of a tool to call.


class Provider(ThreadingHTTPServer):
    """Set `script` to a function from a `Request` to a `Reply` or its text."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, script=lambda request: request.prompt):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.billed = []
        self.in_flight = self.peak_in_flight = 0
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients that are killed or interrupted hang up mid-reply."""

    def answer(self, request):
        with self.lock:
            self.requests.append(request)
            self.in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            reply = self.script(request)
            reply = Reply(reply) if isinstance(reply, str) else reply
            time.sleep(reply.seconds)
        finally:
            with self.lock:
                self.in_flight -= 1
        if reply.status == 200:
            self.billed.append((request, reply))
        return reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = Request(sent["model"], sent["messages"][-1]["content"], dict(self.headers), sent)
        reply = self.server.answer(request)
        body = json.dumps(_body(request, reply)).encode()
        self.send_response(reply.status)
        own = {"content-type": "application/json", "content-length": str(len(body))}
        for name, value in (own | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if reply.cut else body)
        self.close_connection = reply.cut

    def log_message(self, *args):
        pass


def _body(request, reply):
    if reply.status != 200:
        code = {401: "invalid_api_key", 404: "model_not_found"}.get(reply.status)
        return {"error": {"message": reply.text, "type": "error", "code": reply.code or code}}
    message = {"role": "assistant", "content": reply.text}
    if reply.tool:
        function = {"name": reply.tool[0], "arguments": json.dumps(reply.tool[1])}
        message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 0,
        "model": request.model,
        "choices": [{"index": 0, "message": message, "finish_reason": reply.finish_reason}],
        "usage": {
            "prompt_tokens": reply.input_tokens,
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        },
    }
