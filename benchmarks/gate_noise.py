"""The gate on small, noisy datasets: recorded repeated runs, and agents simulated like them.

    python benchmarks/gate_noise.py [DATA] [--pulls 1000] [--only WORD]

Every pull request has a baseline of its own from the real rebase, and a verdict from the real gate
with its default limits, on score and cost together.
"""

import argparse
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pytest_agentopt.core.problem import Datapoint, Problem, Space
from pytest_agentopt.core.readers.trial_table import read_table
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.gate.limits import GateLimits
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.rebase import rebase
from pytest_agentopt.gate.run import run_gate
from pytest_agentopt.rounds.rounds import Rounds

LOCK = Path("never written")
CHANGE = 0.10


@dataclass(frozen=True)
class Simulated:
    """Its datapoints' chances to pass have a beta distribution."""

    flipping: float = 0.13  # The share of datapoints that differ between two runs.
    score: float = 0.6
    cost_noise: float = 0.86  # Standard deviation of a trial's log cost, about its datapoint's.
    drift: float = 0.17  # Likewise, of a whole run's.
    samples_drift_together: bool = False  # Or else each of a baseline's is a run of its own.
    coins: bool = False  # All the noise is in datapoints that pass half the time.

    def datapoints(self, size, rng):
        """Gives each one's chance to pass, and a function that draws one's score and cost."""
        total = 1 / (2 * self.score * (1 - self.score) / self.flipping - 1)
        chances = rng.beta(total * self.score, total * (1 - self.score), size)
        if self.coins:
            steady = rng.random(size) < (self.score - self.flipping) / (1 - 2 * self.flipping)
            chances = np.where(rng.random(size) < 2 * self.flipping, 0.5, steady)
        usual = rng.lognormal(np.log(0.1), 0.7, size)
        return chances, lambda at: (
            rng.random() < chances[at],
            usual[at] * rng.lognormal(0, self.cost_noise),
        )


class Recorded:
    """Each trial is one of its datapoint's real runs, drawn with replacement."""

    drift, samples_drift_together = 0.0, False

    def __init__(self, path):
        table = read_table(path)
        rows = (list(table.row(combo).values()) for combo in table.combos)
        self.combos = [row for row in rows if len(row[0]) >= 4]

    def datapoints(self, size, rng):
        row = self.combos[rng.integers(len(self.combos))]
        cells = [row[at] for at in rng.permutation(len(row))[:size]]

        def draw(at):
            trial = cells[at][rng.integers(len(cells[at]))]
            return trial.score, trial.cost_usd or 1.0

        return np.array([np.mean([each.score for each in cell]) for cell in cells]), draw


def rounds_for(agent, draw, rng, lost=None, dearer=1.0, is_baseline=False):
    """`lost` is each datapoint's chance to lose a pass."""
    drifts = {}

    def execute(jobs, done):
        for job in jobs:
            at = int(job.datapoint)
            run = job.repeat if is_baseline and not agent.samples_drift_together else 0
            drift = drifts.setdefault(run, rng.lognormal(0, agent.drift))
            score, cost = draw(at)
            score = float(score and (lost is None or rng.random() >= lost[at]))
            end, cost = End.PASSED if score else End.WRONG, cost * drift * dearer
            done(job, Trial((), job.datapoint, end, score, cost, 1.0, repeat=job.repeat))

    return Rounds(Space({}), execute)


def changed(case, chances, rng):
    if case == "10 points break":
        order, lost = rng.permutation(len(chances)), np.zeros(len(chances))
        # As many as bring the loss nearest to that.
        last = np.abs(chances[order].cumsum() - CHANGE * len(chances)).argmin()
        lost[order[: last + 1]] = 1
        return {"lost": lost}
    if case.endswith("points lost evenly"):
        return {"lost": np.full(len(chances), int(case.split()[0]) / 100 / chances.mean())}
    return {"dearer": 2.0} if case == "twice as dear" else {}


def simulate(agent, size, cases, pulls, seed=0, **limits):
    """For each case, the shares that failed and passed early, and the trials for each datapoint."""
    rng, limits = np.random.default_rng([seed, size]), GateLimits.from_marker(limits)
    problem = Problem("agent", Space({}), tuple(Datapoint(str(at)) for at in range(size)))
    totals = {case: Counter() for case in cases}
    for _ in range(pulls):
        chances, draw = agent.datapoints(size, rng)
        rounds = rounds_for(agent, draw, rng, is_baseline=True)
        entry = rebase(problem, LockEntry({}), rounds, lock_path=LOCK, limits=limits)[1]
        for case, total in totals.items():
            rounds = rounds_for(agent, draw, rng, **changed(case, chances, rng))
            verdict = run_gate(problem, limits, entry, rounds, evals_in_run=1, lock_path=LOCK)
            total["failed"] += (not verdict.passed) / pulls
            total["early"] += (verdict.passed and bool(verdict.passed_early)) / pulls
            total["trials"] += len(rounds.table) / size / pulls
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--pulls", type=int, default=1000)
    parser.add_argument("--only", default="", metavar="WORD", help="only these agents")
    options = parser.parse_args()
    agents = {
        "13% flip, drift": (Simulated(), [30, 127]),
        "the same, in coin tosses": (Simulated(coins=True), [30, 127]),
        "samples drift together": (Simulated(samples_drift_together=True), [30, 127]),
        "the same noise between two runs": (Simulated(0.13, 0.6, 0.61, 0.12, True), [30, 127]),
        "10% flip, no drift": (Simulated(0.10, 0.72, 0.3, 0.0), [200]),
    }
    for name, sizes in (("humaneval.csv", [30, 127]), ("tau_airline.csv", [30, 50])):
        agents |= {name: (Recorded(options.data / "repeats" / name), sizes)} if options.data else {}
    cases = ["unchanged", "10 points break", "10 points lost evenly", "twice as dear"]
    print("| Agent | Datapoints | `samples` |", " | ".join(cases), "| Trials, unchanged |")
    print("|---" * (len(cases) + 4) + "|")
    for name, (agent, sizes) in agents.items():
        for size, samples in ((x, n) for x in sizes for n in (1, 3) if options.only in name):
            found = simulate(agent, size, cases, options.pulls, samples=samples)
            failed = " | ".join(f"{each['failed']:.1%}" for each in found.values())
            trials = found["unchanged"]["trials"]
            print(f"| {name} | {size} | {samples} | {failed} | {trials:.2f}x |", flush=True)
    if options.only in "pass_early":
        print("\n| Agent | Pull request | Passed early | Failed | Trials |\n" + "|---" * 5 + "|")
        cases = ["unchanged", "5 points lost evenly"]
        for name in ("10% flip, no drift", "13% flip, drift"):
            found = simulate(agents[name][0], 1000, cases, options.pulls // 4, pass_early=0.05)
            for case, each in found.items():
                figures = f"{each['early']:.1%} | {each['failed']:.1%} | {each['trials']:.2f}x"
                print(f"| {name} | {case} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
