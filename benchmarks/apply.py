"""What `apply` adds to a call in production.

python benchmarks/apply.py [--calls 1000]
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import httpx2
from metering import MODEL, serve

from pytest_agentopt import Draft, Escalate, Model, apply
from pytest_agentopt.gate.lockfile import LockEntry, update_lock
from pytest_agentopt.runtime.swap.swaps import read_swaps

BATCH = 20
CALLS_PER_TASK = 5
CANDIDATES = {
    "another model": "other",
    "Model with body": Model("other", body={"temperature": None}),
    "Escalate": Escalate("other", MODEL),
    "Draft": Draft("other", MODEL, risky=["refund"]),
}


def request(steps, streamed):
    messages = [{"role": "system", "content": "You are the refund agent. " * 60}]
    for step in range(steps):
        function = {"name": "look", "arguments": json.dumps({"page": step})}
        messages.append({"role": "assistant", "tool_calls": [{"function": function}]})
        messages.append({"role": "tool", "content": "A line of the result. " * 80})
    tools = [{"function": {"name": name, "parameters": {}}} for name in ("look", "refund")]
    body = {"model": MODEL, "messages": messages, "tools": tools, "stream": streamed}
    return json.dumps(body).encode()


def seconds_a_call(client, content, folder, name):
    """With its share of entering and leaving the task."""
    began = time.perf_counter()
    for _ in range(BATCH // CALLS_PER_TASK):
        with apply(name, folder) if name else nullcontext():
            for _ in range(CALLS_PER_TASK):
                client.post("/v1/chat/completions", content=content).raise_for_status()
    return (time.perf_counter() - began) / BATCH


def seconds_when_started(client, content, folder):
    applied = apply(next(iter(CANDIDATES)), folder)
    applied.start()
    try:
        return seconds_a_call(client, content, folder, "")
    finally:
        applied.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    batches = parser.parse_args().calls // BATCH
    ports = multiprocessing.SimpleQueue()
    multiprocessing.Process(target=serve, args=(ports,), daemon=True).start()
    url = f"http://127.0.0.1:{ports.get()}"
    with tempfile.TemporaryDirectory() as folder, httpx2.Client(base_url=url) as client:
        for name, candidate in CANDIDATES.items():
            swaps = read_swaps({"role": {"system": "refund agent"}}, {"role": {"it": candidate}})
            entry = LockEntry({"role": "it"}, swaps=swaps)
            update_lock(Path(folder, "agentopt.lock.yaml"), {name: entry})
        for steps, streamed in ((0, False), (0, True), (20, False), (20, True)):
            content, times = request(steps, streamed), {name: [] for name in ("", *CANDIDATES)}
            started = []
            for _ in range(batches):  # In turns, so that a busy machine slows every way alike.
                started.append(seconds_when_started(client, content, folder))
                for name, taken in times.items():
                    taken.append(seconds_a_call(client, content, folder, name))
            times["after start()"] = started
            ms = {name: 1000 * statistics.median(taken) for name, taken in times.items()}
            bare = ms.pop("")
            print(f"{len(content) / 1000:.0f} KB{', streamed' * streamed}: bare {bare:.2f} ms")
            for name, each in ms.items():
                print(f"  {name:<16} {each - bare:+.2f} ms ({each / bare:.2f}x)")


if __name__ == "__main__":
    main()
