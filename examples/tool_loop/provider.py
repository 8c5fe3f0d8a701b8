"""Two simulated models on loopback. Their skills and prices are invented.

Both can look things up, and only the large one can be trusted with the amount.
"""

import json
import math
import os
import random
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

from shop import LOOKUPS

PRICES = {
    "simulated-small": {"input": 0.1, "output": 0.4},
    "simulated-large": {"input": 5.0, "output": 25.0},
}
RIGHT_AMOUNTS = {"simulated-small": 0.5, "simulated-large": 0.95}


def next_step(model, messages):
    order = int(re.search(r"\d+", messages[1]["content"])[0])
    results = [each["content"] for each in messages if each["role"] == "tool"]
    if "paid" in results:
        return {"content": "Refunded."}
    tool, arguments = [*LOOKUPS, "refund"][len(results)], {"order": order}
    if tool == "refund":
        is_right = random.Random(f"{model} {order}").random() < RIGHT_AMOUNTS[model]
        arguments["usd"] = math.prod(map(int, results)) / (100 if is_right else 10)
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {
        "tool_calls": [{"id": f"call_{len(results)}", "type": "function", "function": function}]
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = self.rfile.read(int(self.headers["content-length"]))
        model, messages = map(json.loads(sent).get, ["model", "messages"])
        message = {"role": "assistant", **next_step(model, messages)}
        reason = "tool_calls" if "tool_calls" in message else "stop"
        usage = {"prompt_tokens": len(sent) // 4, "completion_tokens": len(str(message)) // 8}
        choice = {"index": 0, "message": message, "finish_reason": reason}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"model": model, "choices": [choice], "usage": usage}).encode())

    def log_message(self, *args):
        pass


@contextmanager
def simulated_provider():
    """Points the `openai` SDK at the simulated models."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        with patch.dict(
            os.environ, OPENAI_BASE_URL=url, OPENAI_API_KEY="none", no_proxy="127.0.0.1"
        ):
            yield
        server.shutdown()
