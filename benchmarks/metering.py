"""What metering adds to a call, and whether its memory grows with the number of calls.

python benchmarks/metering.py [--calls 2000] [--memory-calls 100000]
"""

import argparse
import json
import multiprocessing
import resource
import socketserver
import statistics
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import httpx2

from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.metering.scope import Scope

MODEL = "gpt-4o-mini"
CALLS_PER_TRIAL = 2
BATCH = 100
CHUNKS = 50
PROMPT = "Answer the question from the passage. " * 50


def reply(streamed):
    usage = {"prompt_tokens": 500, "completion_tokens": 50}
    if streamed:
        deltas = [{"delta": {"content": "word "}}] * CHUNKS + [{"finish_reason": "stop"}]
        events = [*({"choices": [each]} for each in deltas), {"choices": [], "usage": usage}]
        lines = [json.dumps({"model": MODEL, **each}) for each in events] + ["[DONE]"]
        kind, body = "text/event-stream", "".join(f"data: {line}\n\n" for line in lines)
    else:
        choice = {"message": {"content": "word " * CHUNKS}, "finish_reason": "stop"}
        kind = "application/json"
        body = json.dumps({"model": MODEL, "choices": [choice], "usage": usage})
    head = f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n"
    return (head + body).encode()


class Provider(socketserver.StreamRequestHandler):
    def handle(self):
        replies = {streamed: reply(streamed) for streamed in (False, True)}
        for line in self.rfile:
            if line.lower().startswith(b"content-length"):
                size = int(line.partition(b":")[2])
            elif line == b"\r\n":
                self.wfile.write(replies[b"true" in self.rfile.read(size)])


def serve(ports):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Provider) as server:
        ports.put(server.server_address[1])
        server.serve_forever()


def run(client, meter, numbers, streamed=False):
    """Makes a call for each number, in trials. Returns a call's median time and mean CPU time."""
    prices, seconds, cpu_began = PriceBook(), [], time.process_time()
    for first in numbers[::CALLS_PER_TRIAL]:
        began = time.perf_counter()
        ledger = meter and meter.open(Scope({"solver": MODEL}, prices, str(first)))
        with (
            ledger.owning() if meter else nullcontext(),
            ledger.timing() if meter else nullcontext(),
        ):
            for step in range(CALLS_PER_TRIAL):
                messages = [{"role": "user", "content": f"{PROMPT} {first + step}"}]
                body = {"model": MODEL, "messages": messages, "stream": streamed}
                client.post("/v1/chat/completions", json=body).raise_for_status()
        if ledger and not ledger.close().cost_usd:
            sys.exit("a trial was not metered")
        seconds.append((time.perf_counter() - began) / CALLS_PER_TRIAL)
    return statistics.median(seconds), (time.process_time() - cpu_began) / len(numbers)


def overhead(client, store, calls, streamed):
    """Takes turns in small batches, so that a busy machine slows every way alike."""
    ways = {"bare": None, "cache off": "off", "stored": "on", "replayed": "only"}
    medians = {way: [] for way in ways}
    for first in range(0, calls, BATCH):
        for way, mode in ways.items():
            with Meter(store, cache=mode) if mode else nullcontext() as meter:
                medians[way].append(run(client, meter, range(first, first + BATCH), streamed))
    ms = {
        way: [1000 * statistics.median(each) for each in zip(*batches, strict=True)]
        for way, batches in medians.items()
    }
    bare, bare_cpu = ms.pop("bare")
    print(f"{f'streamed, {CHUNKS} events' if streamed else 'not streamed'}: bare {bare:.2f} ms")
    for way, (each, cpu) in ms.items():
        print(
            f"  {way:<10} {each - bare:+.2f} ms ({each / bare:.2f}x), CPU {cpu - bare_cpu:+.2f} ms"
        )


def memory(client, store, calls):
    unit = 2**20 if sys.platform == "darwin" else 2**10
    with Meter(store) as meter:
        for numbers in (range(calls // 10), range(calls // 10, calls)):
            for first in numbers[::1000]:
                run(client, meter, range(first, min(first + 1000, numbers.stop)))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
            print(f"peak memory after {numbers.stop:,} stored calls: {peak:.1f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--memory-calls", type=int, default=100_000)
    options = parser.parse_args()
    ports = multiprocessing.SimpleQueue()
    multiprocessing.Process(target=serve, args=(ports,), daemon=True).start()
    url, headers = f"http://127.0.0.1:{ports.get()}", {"authorization": "Bearer sk-dummy-key"}
    with (
        tempfile.TemporaryDirectory() as folder,
        httpx2.Client(base_url=url, headers=headers) as client,
    ):
        for streamed in (False, True):
            overhead(client, Path(folder, f"streamed-{streamed}"), options.calls, streamed)
        if options.memory_calls:
            memory(client, Path(folder, "memory"), options.memory_calls)


if __name__ == "__main__":
    main()
