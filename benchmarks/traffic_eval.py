"""The eval that traffic.py runs: each datapoint is one recorded call, sent to its real URL.

A transport below the meter takes every request to a loopback server instead.
"""

import base64
import gzip
import json
import os
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

with gzip.open(os.environ["TRAFFIC_FILE"], "rt", encoding="utf-8") as file:
    CALLS = {call["id"]: call for call in map(json.loads, file)}
CUT = bool(os.environ.get("TRAFFIC_CUT"))


def body_of(call):
    if encoded := call.get("response_base64"):
        return base64.b64decode(encoded)
    return call["response"].encode()


class Recorded(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        call = CALLS[self.path[1:]]
        body = body_of(call)
        self.send_response(call["status"])
        headers = {"content-type": call["content_type"], "content-length": len(body)}
        for header in {**headers, **(call.get("headers") or {})}.items():
            self.send_header(*header)
        self.end_headers()
        self.close_connection = CUT and call["status"] == 200
        self.wfile.write(body[: len(body) // 2] if self.close_connection else body)

    def log_message(self, *args):
        pass


class ToLoopback(httpx2.HTTPTransport):
    def __init__(self, port):
        super().__init__(verify=False)
        self.port = port

    def handle_request(self, request):
        url = f"http://127.0.0.1:{self.port}/{request.extensions['recording']}"
        return super().handle_request(httpx2.Request("POST", url, content=request.read()))


@pytest.fixture(scope="module")
def client():
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorded) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with httpx2.Client(transport=ToLoopback(server.server_port), trust_env=False) as client:
            yield client
        server.shutdown()


@pytest.mark.agentopt(models={"caller": ["recorded"]}, dataset=[{"id": id} for id in CALLS])
def test_traffic(combo, datapoint, client):
    call = CALLS[datapoint["id"]]
    with suppress(httpx2.RemoteProtocolError if CUT else ()):
        reply = client.post(
            call["url"],
            content=call["request"],
            headers={"content-type": "application/json"},
            extensions={"recording": call["id"]},
        )
        assert (reply.status_code, reply.content) == (call["status"], body_of(call))
