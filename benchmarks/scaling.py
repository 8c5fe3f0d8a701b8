"""Times the runner beside a bare thread pool, bare pytest and its peers, in one run.

    python -m benchmarks.scaling [--peers VENV] [--runs 3] [PART ...]

The peers get a virtual environment of their own, which is made at VENV if it is not there.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

from tests.support.provider import Provider, Reply

WORK = Path(__file__).with_name("scaling_work")
PEERS = ["agentopt-py", "pydantic-evals", "pytest-evals", "pytest-xdist", "openai"]
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]
OURS = [sys.executable, *PYTEST, "-p", "agentopt"]
BRUTE_FORCE = "--agentopt-selector=brute_force"
CALL_S = 0.1


class Run(NamedTuple):
    started: float
    seconds: float
    megabytes: float
    processor_s: float


def run(folder, command, **variables):
    """One whole process, with only the pytest plugins that its command names."""
    shutil.rmtree(folder / ".agentopt", ignore_errors=True)
    (folder / "agentopt.lock.yaml").unlink(missing_ok=True)
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables
    with tempfile.TemporaryFile("w+") as output:
        started = time.time()
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.time() - started
        process.returncode = status
        if status:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read()[-3000:]}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Run(started, seconds, megabytes, usage.ru_utime + usage.ru_stime)


def provider_variables(provider, folder):
    times = folder / "times.txt"
    times.unlink(missing_ok=True)
    return {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "dummy", "TRIAL_TIMES": str(times)}


def slow_provider():
    return Provider(lambda request: Reply(request.prompt, seconds=CALL_S))


def peers_python(venv):
    python = venv.absolute() / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS], check=True)
    return python


def throughput(folder, options):
    peer = peers_python(options.peers)
    evals = [peer, *PYTEST, "-p", "xdist", "-p", "evals", "-p", "harvest"]
    commands = {
        "bare thread pool": [sys.executable, "with_thread_pool.py"],
        "pytest-agentopt": [
            *(*OURS, "with_pytest_agentopt.py", BRUTE_FORCE, "--agentopt-concurrency=20")
        ],
        "pydantic-evals": [peer, "with_pydantic_evals.py"],
        "agentopt-py": [peer, "with_agentopt_py.py"],
        "pytest-evals, -n 20": [*evals, "with_pytest_evals.py", "--run-eval", "-n20"],
    }
    timings = {name: [] for name in commands}
    with slow_provider() as provider:
        for _ in range(options.runs + 1):
            for name, command in commands.items():
                provider.requests.clear()
                whole = run(folder, command, **provider_variables(provider, folder))
                times = [float(each) for each in (folder / "times.txt").read_text().split()]
                assert len(provider.requests) == 540, (name, len(provider.requests))
                timings[name].append((max(times) - min(times), whole.seconds))
    print("270 trials of two 100 ms calls, 20 in flight: first trial to last; whole process")
    medians = {
        name: [median(each) for each in zip(*runs[1:], strict=True)]
        for name, runs in timings.items()
    }
    pool_trials, pool_whole = medians["bare thread pool"]
    for name, (trials, whole) in medians.items():
        print(
            f"  {name:22} {trials:6.2f} s {trials / pool_trials:5.2f}x"
            f" {whole:8.2f} s {whole / pool_whole:5.2f}x"
        )


def idle(folder, options):
    ours, bare = [*OURS, "idle_trials.py", BRUTE_FORCE], [sys.executable, *PYTEST, "idle_trials.py"]
    pairs = [
        (run(folder, ours, SHAPE="2 9 200"), run(folder, bare, SHAPE="2 9 200", BARE="1"))
        for _ in range(options.runs)
    ]
    seconds, megabytes = median(a.seconds for a, _ in pairs), max(a.megabytes for a, _ in pairs)
    ratio = median(a.seconds / b.seconds for a, b in pairs)
    print(f"16,200 idle trials: {seconds:.1f} s, {ratio:.2f}x bare pytest, {megabytes:.0f} MB")
    large = run(folder, ours, SHAPE="2 9 2000")
    print(
        f"162,000 idle trials: {large.seconds / seconds:.1f}x the time,"
        f" {large.megabytes / megabytes:.1f}x the memory"
    )


def first_trial(folder, options):
    mark = folder / "first.txt"
    for selector in ("brute_force", "auto"):
        command = [*OURS, "idle_trials.py", f"--agentopt-selector={selector}"]
        waits = []
        for _ in range(options.runs):
            whole = run(folder, command, SHAPE="5 10 200", STOP_AT_FIRST_TRIAL=str(mark))
            waits.append(float(mark.read_text()) - whole.started)
        print(f"100,000 combos x 200, {selector}: first trial after {median(waits):.2f} s")


def no_evals(folder, options):
    (folder / "test_unit.py").write_text("def test_unit(): pass\n")
    without = [sys.executable, *PYTEST, "test_unit.py"]
    added = [
        run(folder, [*without, "-p", "agentopt"]).seconds - run(folder, without).seconds
        for _ in range(15 * options.runs)
    ]
    print(f"A run with no evals: {1000 * median(added):.0f} ms added")


def latency(folder, options):
    def reported(in_flight, questions):
        command = [*OURS, "with_pytest_agentopt.py", BRUTE_FORCE, "--agentopt-json=out.json"]
        variables = provider_variables(provider, folder) | {"QUESTIONS": str(questions)}
        run(folder, [*command, f"--agentopt-concurrency={in_flight}"], **variables)
        combos = json.loads((folder / "out.json").read_text())["evals"][0]["combos"]
        return mean(combo["latency_s"] for combo in combos)

    with slow_provider() as provider:
        pairs = [(reported(1, 5), reported(20, 30)) for _ in range(options.runs)]
    serial, overlapped = (1000 * median(each) for each in zip(*pairs, strict=True))
    print(
        f"Reported latency: {serial:.0f} ms serial, {overlapped:.0f} ms with 20 in flight"
        f" ({overlapped / serial - 1:+.1%})"
    )


def transcripts(folder, options):
    ours = [*OURS, "with_pytest_agentopt.py", BRUTE_FORCE, "--agentopt-concurrency=20"]
    commands = [[sys.executable, "with_thread_pool.py"], [*ours, "--agentopt-no-outputs"], ours]
    with slow_provider() as provider:
        variables = provider_variables(provider, folder)
        rounds = [
            [run(folder, command, **variables).processor_s for command in commands]
            for _ in range(options.runs)
        ]
    pool, without, with_them = map(median, zip(*rounds, strict=True))
    print(
        f"Processor time over a thread pool's: {without - pool:.2f} s without transcripts,"
        f" {with_them - pool:.2f} s with them ({(with_them - without) / (without - pool):+.0%})"
    )


def main():
    every = throughput, idle, first_trial, no_evals, latency, transcripts
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(WORK, Path(scratch) / "work"))
        (folder / "pytest.ini").write_text("[pytest]\npythonpath = .\n")
        for name in options.parts or parts:
            parts[name](folder, options)


if __name__ == "__main__":
    main()
