"""How often the gate fails simulated pull requests, beside a fixed pass-rate threshold.

    python benchmarks/gate_errors.py            # the main table
    python benchmarks/gate_errors.py --stress   # other kinds of agent

Only the agent is simulated. Baselines come from the real rebase and search, and verdicts from the
real gate with its default limits, early stopping included.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pytest_agentopt.core.objective import Objective
from pytest_agentopt.core.problem import Datapoint, Problem, Space
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.decision.result import Conclusion
from pytest_agentopt.gate.limits import GateLimits
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.locking.update import entry_after_search
from pytest_agentopt.gate.rebase import rebase
from pytest_agentopt.gate.run import run_gate
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.lockfile import LOCK_NAME
from pytest_agentopt.search.loop import run_search
from pytest_agentopt.search.plan import plan_search

LOCK = Path(LOCK_NAME)  # Named in verdicts, never written.
SPACE = Space({role: [f"model-{n}" for n in range(9)] for role in ("planner", "solver")})
CASES = {"unchanged": (0.0, 1.0), "10-point drop": (0.10, 1.0), "25% dearer": (0.0, 1.25)}
THRESHOLD_MARGINS = (0.0, 0.05)


@dataclass(frozen=True)
class Scenario:
    flipping: float = 0.10  # The share of answers that differ between two runs.
    coins: bool = False  # The noise lies in a few 50:50 datapoints, not evenly in all.
    graded: bool = False
    cost_noise: float = 0.3  # Standard deviation of a trial's log cost, from run to run.
    runaways: float = 0.0  # The share of trials that cost 20 times as much.
    repeats: int = 1
    slices: int = 0
    evals: int = 1
    selector: str = "brute_force"
    tolerance: float = 0.0


STRESS = {
    "as in the main table": Scenario(),
    "18% of answers flip": Scenario(flipping=0.18),
    "every answer is a coin toss": Scenario(flipping=0.5, coins=True),
    "noise in a fifth of the datapoints": Scenario(coins=True),
    "graded scores": Scenario(graded=True),
    "3 repeats": Scenario(repeats=3),
    "heavy-tailed costs": Scenario(cost_noise=0.6, runaways=0.02),
    "5 slices": Scenario(slices=5),
    "3 evals, one of them changed": Scenario(evals=3),
    "chosen on cost": Scenario(tolerance=0.2, cost_noise=0.6),
    "searched by arm_elimination": Scenario(selector="arm_elimination"),
}


class Agent:
    """Three in four datapoints are easy for it. All 81 combos are equally good and equally dear."""

    def __init__(self, scenario, size, rng):
        self.scenario, self.rng = scenario, rng
        easy = rng.random(size) < 0.75
        if scenario.coins:
            self.chances = np.where(rng.random(size) < 2 * scenario.flipping, 0.5, easy)
        else:
            slip = (1 - np.sqrt(1 - 2 * scenario.flipping)) / 2
            self.chances = np.where(easy, 1 - slip, slip)
        self.costs = rng.lognormal(np.log(0.002), 0.7, size)
        categories = [str(n % scenario.slices) if scenario.slices else None for n in range(size)]
        datapoints = tuple(Datapoint(str(n), category=each) for n, each in enumerate(categories))
        objective = Objective(tolerance=scenario.tolerance)
        self.problem = Problem("simulated", SPACE, datapoints, objective, scenario.repeats)

    def draw(self, drop=0.0, dearer=1.0):
        """One run's scores and costs, by repeat and datapoint."""
        scenario, rng = self.scenario, self.rng
        shape = (scenario.repeats, len(self.costs))
        if scenario.graded:
            scores = rng.beta(3 * self.chances, 3 * (1 - self.chances), shape)
        else:
            scores = 1.0 * (rng.random(shape) < self.chances)
        scores *= rng.random(shape[1]) >= drop / self.chances.mean()
        costs = self.costs * dearer * rng.lognormal(0, scenario.cost_noise, shape)
        costs *= np.where(rng.random(shape) < scenario.runaways, 20, 1)
        return scores.tolist(), costs.tolist()

    def rounds(self, runs, draw_again=None):
        """`runs` maps each combo to its draw. `draw_again` gives a gate's fresh samples."""
        again = defaultdict(draw_again)

        def execute(jobs, done):
            for job in jobs:
                is_extra = job.repeat >= self.scenario.repeats
                run, repeat = (again[job.repeat], 0) if is_extra else (runs[job.combo], job.repeat)
                score, cost = (each[repeat][int(job.datapoint)] for each in run)
                end = End.PASSED if score else End.WRONG
                done(job, Trial(job.combo, job.datapoint, end, score, cost, 1.0, repeat=job.repeat))

        return Rounds(SPACE, execute, repeats=self.scenario.repeats)

    def lock(self, searched):
        rounds = self.rounds(defaultdict(self.draw))
        if searched:
            result = run_search(plan_search(self.scenario.selector, {}, 0), self.problem, rounds)
            return entry_after_search(Conclusion(result), None, lock_path=LOCK)[0]
        entry = LockEntry(SPACE.by_role(SPACE.combos[0]))
        return rebase(self.problem, entry, rounds, lock_path=LOCK)[1]

    def judge(self, entry, drop, dearer):
        """The gate's verdict on one pull request, and how far its whole pass rate fell."""
        run = self.draw(drop, dearer)
        rounds = self.rounds({SPACE.find(entry.combo): run}, lambda: self.draw(drop, dearer))
        verdict = run_gate(
            self.problem,
            GateLimits(),
            entry,
            rounds,
            evals_in_run=self.scenario.evals,
            lock_path=LOCK,
        )
        return verdict, np.mean([each.score for each in entry.baseline.samples]) - np.mean(run[0])


def simulate(scenario, size, searched, pulls, seed=0):
    """For each case, the shares of pull requests that failed, and of datapoints that were run."""
    rng = np.random.default_rng([seed, size, searched])
    totals = {case: Counter() for case in CASES}
    # A search costs as much as 81 runs, so several pull requests share one.
    baselines = max(1, pulls // max(10, size // 25)) if searched else pulls
    each = -(-pulls // baselines)
    for _ in range(baselines):
        agents = [Agent(scenario, size, rng) for _ in range(scenario.evals)]
        (agent, entry), *others = [(agent, agent.lock(searched)) for agent in agents]
        for _ in range(each):
            others_failed = any(not one.judge(its, 0.0, 1.0)[0].passed for one, its in others)
            for case, change in CASES.items():
                verdict, fall = agent.judge(entry, *change)
                totals[case]["gate"] += not verdict.passed or (
                    case == "unchanged" and others_failed
                )
                totals[case]["run"] += verdict.ran / size
                for margin in THRESHOLD_MARGINS:
                    totals[case][margin] += bool(fall > margin + 1e-9)
    return {
        case: {key: total / (each * baselines) for key, total in counts.items()}
        for case, counts in totals.items()
    }


def print_row(*cells):
    text = (f"{cell:.1%}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(text), "|", flush=True)


def print_header(*titles):
    print_row(*titles)
    print_row(*["---"] * len(titles))


def main_table(options):
    thresholds = [f"Threshold {margin * 100:g} points under" for margin in THRESHOLD_MARGINS]
    print_header("Datapoints", "Baseline", "Pull request", "Gate", *thresholds, "Datapoints run")
    for size in options.sizes:
        for searched in (False, True):
            shares = simulate(Scenario(), size, searched, options.pulls, options.seed)
            for case, share in shares.items():
                figures = [share[key] for key in ("gate", *THRESHOLD_MARGINS, "run")]
                print_row(f"{size:,}", "search" if searched else "rebase", case, *figures)


def stress_table(options):
    print_header("Agent", "Datapoints", "Baseline", *CASES)
    for name, scenario in STRESS.items():
        if options.stress in name:
            # A selector or an objective can only show in a search.
            about_search = replace(scenario, selector="brute_force", tolerance=0) != scenario
            for size in options.sizes:
                for searched in (True,) if about_search else (False, True):
                    shares = simulate(scenario, size, searched, options.pulls, options.seed)
                    figures = [share["gate"] for share in shares.values()]
                    print_row(name, f"{size:,}", "search" if searched else "rebase", *figures)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pulls", type=int, default=2000, help="pull requests for each case")
    parser.add_argument("--sizes", type=int, nargs="+", default=[30, 200, 1000])
    parser.add_argument("--stress", nargs="?", const="", metavar="WORD", help="only these agents")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    (main_table if options.stress is None else stress_table)(options)


if __name__ == "__main__":
    main()
