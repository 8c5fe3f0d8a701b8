"""How well a canary is judged, what the task log adds to a task, and how `status` scales.

    python benchmarks/production.py DATA [--only canary replay logging status]

DATA has the tables that selector_figures.py reads.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import permutations
from pathlib import Path

import httpx2
import numpy as np
from apply import request
from metering import serve
from selector_figures import heading, show
from selector_tables import PUBLISHED, recorded

from pytest_agentopt import apply
from pytest_agentopt.decision.canary import BlockLosses, CanaryAdvice, CanaryTest
from pytest_agentopt.gate.lockfile import LockEntry, update_lock
from pytest_agentopt.production.expected import Expected
from pytest_agentopt.runtime.swap.swaps import read_swaps

TOLERANCE = 0.05
LOOK = 100
HORIZON = 3000
FOR_EVER = 30_000
TABLES = (*PUBLISHED, "swe-bench", "gaia", "mmlu_pro")
# Each case's range of true losses among a table's pairs of combos, and how long it is watched.
CASES = {
    "10 points worse": (0.095, 0.11, HORIZON),
    "equal": (-0.005, 0.005, HORIZON),
    "just past the tolerance": (0.0501, 0.06, FOR_EVER),
}
# A child's peak memory includes its parent's, so a small process starts the command.
MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:])
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print([used.ru_utime + used.ru_stime, used.ru_maxrss], file=sys.stderr)
"""


def first_advice(looks):
    """The first advice that is not to wait, and the number of tasks by then."""
    for tasks, losses in looks:
        advice = CanaryTest(losses, BlockLosses({}), TOLERANCE).advice
        if advice is not CanaryAdvice.WAIT:
            return advice, tasks
    return CanaryAdvice.WAIT, np.inf


def looks_at(arms, scores):
    """The blocks at each look. They are cut as the tasks arrive, and not anew each time."""
    units, counts, seen = [], Counter(), [0, 0]
    for tasks, (arm, score) in enumerate(zip(arms.tolist(), scores.tolist(), strict=True), 1):
        units.append((arm, score))
        seen[arm] += 1
        if min(seen) >= 3 and (block := BlockLosses.of(units).counts):
            counts.update(block)
            units, seen = [], [0, 0]
        if tasks % LOOK == 0:
            yield tasks, BlockLosses(counts)


def independent(rng, loss, tasks, share=0.5):
    arms = rng.random(tasks) < share
    return looks_at(arms, (rng.random(tasks) < 0.8 - loss * arms).astype(float))


def of_users(rng, loss, tasks, users=1000):
    """Users return, some far more than others, and each has a pass rate of their own."""
    arms, often = rng.random(users) < 0.5, rng.lognormal(size=users)
    means = 0.8 - loss * arms
    rates = rng.beta(2 * means, 2 * (1 - means))
    who = rng.choice(users, tasks, p=often / often.sum())
    passed = rng.random(tasks) < rates[who]
    order = who[np.sort(np.unique(who, return_index=True)[1])]
    for end in range(LOOK, tasks + 1, LOOK):
        counts, totals = (np.bincount(who[:end], x, users) for x in (None, passed[:end]))
        seen = order[counts[order] > 0]
        units = zip(arms[seen].tolist(), (totals[seen] / counts[seen]).tolist(), strict=True)
        yield end, BlockLosses.of(units)


def report(name, case, runs):
    cells = []
    for advice in (CanaryAdvice.ROLL_BACK, CanaryAdvice.PROMOTE):
        when = np.array([tasks if each is advice else np.inf for each, tasks in runs])
        median = np.quantile(when, 0.5, method="higher")
        cells += [f"{np.mean(when <= HORIZON):.1%}", f"{np.isfinite(when).mean():.1%}"]
        cells.append(f"{median:,.0f}" if np.isfinite(median) else "")
    show(name, case, f"{len(runs):,}", *cells)


def headings():
    columns = (f"by {HORIZON:,}", "ever", "median")
    words = (f"{advice} {x}" for advice in ("rolled back", "promoted") for x in columns)
    heading("tasks", "challenger", "runs", *words)


def canary(args):
    headings()
    rng = np.random.default_rng(0)
    for case, loss in zip(CASES, (0.1, 0.0, 0.0501), strict=True):
        runs = [first_advice(independent(rng, loss, FOR_EVER)) for _ in range(args.runs)]
        report("even split", case, runs)
        few = range(args.runs // 10)
        runs = [first_advice(independent(rng, loss, FOR_EVER, 0.1)) for _ in few]
        report("canary=0.1", case, runs)
        runs = [first_advice(of_users(rng, loss, 2 * HORIZON)) for _ in few]
        report("1,000 users", case, runs)


def replay(args):
    headings()
    rng = np.random.default_rng(0)
    tables = {name: recorded(args.data, name).scores for name in TABLES}
    for case, (least, most, tasks) in CASES.items():
        every = []
        for name, scores in tables.items():
            rows = [row[np.isfinite(row)] for row in scores]
            means = [row.mean() for row in rows]
            pairs = permutations(range(len(rows)), 2)
            pairs = [(a, b) for a, b in pairs if least <= means[a] - means[b] <= most]
            runs = []
            for old, new in rng.choice(pairs, args.runs // 10) if pairs else ():
                arms = rng.random(tasks) < 0.5
                drawn = np.where(arms, rng.choice(rows[new], tasks), rng.choice(rows[old], tasks))
                runs.append(first_advice(looks_at(arms, drawn)))
            if runs:
                report(name, case, runs)
            every += runs
        report("all tables", case, every)


def lock(folder):
    swaps = read_swaps(
        {"role": {"system": "refund agent"}}, {"role": {"a": "gpt-4o", "b": "gpt-4.1"}}
    )
    expected = Expected(TOLERANCE)
    entry = LockEntry({"role": "a"}, swaps=swaps, challenger={"role": "b"}, expected=expected)
    update_lock(Path(folder, "agentopt.lock.yaml"), {"agent": entry})


def client():
    ports = multiprocessing.SimpleQueue()
    multiprocessing.Process(target=serve, args=(ports,), daemon=True).start()
    return httpx2.Client(base_url=f"http://127.0.0.1:{ports.get()}")


def write_tasks(folder, tasks):
    for _ in range(tasks):
        with apply("agent", folder, log=Path(folder, "shared.jsonl"), text="x" * 500):
            pass


def logging(args):
    heading("task", "without a log", "log adds", "log and canary add")
    with tempfile.TemporaryDirectory() as folder, client() as http:
        lock(folder)
        log = {"log": Path(folder, "tasks.jsonl")}
        ways = [{}, log, {**log, "canary": 0.5, "key": "someone"}]
        for calls, streamed in ((0, False), (1, False), (5, False), (1, True)):
            content, times = request(0, streamed), [[] for _ in ways]
            for _ in range(2000):  # In turns, so that a busy machine slows every way alike.
                for options, taken in zip(ways, times, strict=True):
                    began = time.perf_counter()
                    with apply("agent", folder, **options):
                        for _ in range(calls):
                            http.post("/v1/chat/completions", content=content)
                    taken.append(time.perf_counter() - began)
            bare, *others = (1000 * statistics.median(each) for each in times)
            added = (f"{each - bare:.3f} ms" for each in others)
            show(f"calls: {calls}{', streamed' * streamed}", f"{bare:.3f} ms", *added)
        with multiprocessing.Pool(8) as pool:
            pool.starmap(write_tasks, [(folder, 12_500)] * 8)
        lines = Path(folder, "shared.jsonl").read_bytes().splitlines()
        whole = {json.loads(line)["id"] for line in lines if line}
        print(f"\n8 processes wrote {len(whole):,} whole tasks in {len(lines):,} lines.")


def write_log(folder, tasks):
    """Copies of real lines, each with a call, a key and feedback, over thirty days."""
    path, rng = Path(folder, f"{tasks}.jsonl"), np.random.default_rng(0)
    with client() as http:
        for _ in range(50):
            with apply("agent", folder, log=path, canary=0.5):
                http.post("/v1/chat/completions", content=request(0, False))
    real = list({x["canary"]["arm"]: x for x in map(json.loads, path.open())}.values())
    start = datetime.now(UTC) - timedelta(30)
    with path.open("w") as file:
        for number, user in enumerate(rng.integers(tasks, size=tasks).tolist()):
            when = (start + timedelta(30 * number / tasks)).isoformat()
            own = {"id": f"{number:012x}{os.urandom(10).hex()}", "time": when}
            score = {"version": 1, "event": "outcome", **own, "score": float(rng.random() < 0.8)}
            print(json.dumps(real[user % 2] | own | {"key": f"{user:016x}"}), file=file)
            print(json.dumps(score), file=file)
    return path


def status(args):
    heading("tasks", "log", "CPU time", "for each task", "peak memory")
    with tempfile.TemporaryDirectory() as folder:
        lock(folder)
        for tasks in (args.tasks // 10, args.tasks):
            path = write_log(folder, tasks)
            command = [sys.executable, "-m", "pytest_agentopt", "status", path, "--json"]
            done = subprocess.run(
                [sys.executable, "-c", MEASURED, *command], cwd=folder, capture_output=True
            )
            [found], (seconds, peak_kb) = json.loads(done.stdout)["evals"], json.loads(done.stderr)
            assert sum(each["graded"] for each in found["combos"] if each["cost_usd"]) == tasks
            size = f"{path.stat().st_size / 1e6:,.0f} MB"
            each, memory = f"{1e6 * seconds / tasks:.0f} µs", f"{peak_kb / 1024:.0f} MB"
            show(f"{tasks:,}", size, f"{seconds:.0f} s", each, memory)


def main():
    parts = {each.__name__: each for each in (canary, replay, logging, status)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--tasks", type=int, default=1_000_000)
    args = parser.parse_args()
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
