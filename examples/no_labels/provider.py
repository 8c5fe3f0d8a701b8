"""Three simulated models and a simulated judge, on loopback. Skills and prices are invented."""

import json
import os
import random
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

PRICES = {
    "simulated-small": {"input": 0.1, "output": 0.4},
    "simulated-medium": {"input": 1.0, "output": 4.0},
    "simulated-large": {"input": 5.0, "output": 25.0},
    "simulated-judge": {"input": 1.0, "output": 4.0},
}
RIGHT_ANSWERS = {"simulated-small": 0.5, "simulated-medium": 0.95, "simulated-large": 0.95}
WORDINGS = ["It will arrive in {} days.", "Expect it in {} days.", "Delivery takes {} more days."]


def days_until_delivery(question):
    return 2 + int(re.search(r"\d+", question)[0]) % 7


def support(model, question, day):
    """As with a real model, another day may bring another answer."""
    chance = random.Random(f"{model} {question} {day}")
    days = days_until_delivery(question)
    if chance.random() > RIGHT_ANSWERS[model]:
        days += chance.randint(1, 5)
    return chance.choice(WORDINGS).format(days)


def judge(case):
    """As with a real judge, it cannot look an order up, so a wrong date looks as good as any."""
    is_clear = "days" in json.loads(case)["output"]
    return json.dumps(
        {"reason": "It gives a time." if is_clear else "It is vague.", "pass": is_clear}
    )


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = self.rfile.read(int(self.headers["content-length"]))
        request = json.loads(sent)
        model, asked = request["model"], request["messages"][-1]["content"]
        is_judge = model == "simulated-judge"
        text = judge(asked) if is_judge else support(model, asked, self.server.day)
        message = {"role": "assistant", "content": text}
        reply = {
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": len(sent) // 4, "completion_tokens": len(text) // 4},
        }
        self.server.calls.append((request, reply))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *args):
        pass


@contextmanager
def simulated_provider(day="today"):
    """Points the `openai` SDK at the simulated models. Gives the list of their calls."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.day, server.calls = day, []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        with patch.dict(
            os.environ, OPENAI_BASE_URL=url, OPENAI_API_KEY="none", no_proxy="127.0.0.1"
        ):
            yield server.calls
        server.shutdown()
