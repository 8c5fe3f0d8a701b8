"""`auto` on 5 simulated roles x 10 candidates x 200 datapoints, against others at equal spend.

python benchmarks/selector_scale.py [--data DATA]

With DATA, it also times a search of the 81 x 200 hotpotqa table.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
from selector_figures import heading, show
from selector_tables import recorded

from pytest_agentopt.core.problem import Datapoint, Problem, Space
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.search.loop import run_search
from pytest_agentopt.search.plan import plan_search

ROLES, CANDIDATES, DATAPOINTS = 5, 10, 200
# They get as much as auto spent, and go on until it is gone.
RIVALS = {
    "random_search": [{"combos": count} for count in (30, 100, 300)],
    "hill_climbing": [{"restarts": 1000}],
}


class Agent:
    """Skill adds up over roles, with a part for each pair of neighbouring roles."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.seed = seed
        self.prices = 1e-4 * np.exp(rng.uniform(0, np.log(100), CANDIDATES))
        by_price = 0.06 * np.log(self.prices / 1e-3)[None, :, None]
        self.skills = by_price + rng.normal(0, 0.3, (ROLES, CANDIDATES, 1))
        self.skills = self.skills + rng.normal(0, 0.4, (ROLES, CANDIDATES, DATAPOINTS))
        self.pairs = rng.normal(0, 0.1, (ROLES - 1, CANDIDATES, CANDIDATES))
        self.hardness = rng.normal(1, 1.5, DATAPOINTS)
        labels = [str(index) for index in range(CANDIDATES)]
        space = Space({f"role{index}": labels for index in range(ROLES)})
        datapoints = tuple(Datapoint(str(index)) for index in range(DATAPOINTS))
        prices = dict(zip(labels, self.prices.tolist(), strict=True))
        self.problem = Problem("simulated", space, datapoints, list_prices=prices)

    def chances(self, picks):
        logits = sum(self.skills[role, picks[..., role]] for role in range(ROLES)) - self.hardness
        for role in range(ROLES - 1):
            logits += self.pairs[role, picks[..., role], picks[..., role + 1]][..., None]
        return 1 / (1 + np.exp(-logits))

    def best_score(self):
        picks = np.array(self.problem.space.combos, dtype=int)
        return max(self.chances(some).mean(axis=1).max() for some in np.array_split(picks, 100))

    def search(self, selector, options, budget=np.inf):
        """The chosen combo's expected score, and the search's result."""
        rows, spent = {}, 0.0

        def execute(jobs, hand_back):
            nonlocal spent
            for job in jobs:
                if job.combo not in rows:
                    picks = np.array(job.combo, dtype=int)
                    luck = np.random.default_rng([self.seed, *picks]).random(DATAPOINTS)
                    rows[job.combo] = luck < self.chances(picks), float(self.prices[picks].sum())
                scores, cost = rows[job.combo]
                spent += cost
                end = End.PASSED if spent <= budget * (1 + 1e-9) else End.OUT_OF_BUDGET
                score = float(scores[int(job.datapoint)])
                hand_back(job, Trial(job.combo, job.datapoint, end, score, cost, spent_usd=cost))

        plan = plan_search(selector, options, self.seed)
        result = run_search(plan, self.problem, Rounds(self.problem.space, execute))
        return self.chances(np.array(result.chosen, dtype=int)).mean(), result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    regrets, trials, seconds = {}, 0, 0.0
    for seed in range(args.seeds):
        agent = Agent(seed)
        began = time.process_time()
        score, result = agent.search("auto", {})
        seconds += time.process_time() - began
        trials += len(result.table)
        budget = sum(trial.spent_usd for trial in result.table)
        scores = {"auto": score}
        for name, settings in RIVALS.items():
            scores |= {f"{name} {each}": agent.search(name, each, budget)[0] for each in settings}
        best = agent.best_score()
        for name, score in scores.items():
            regrets.setdefault(name, []).append(100 * (best - score))
    heading("Selector", "Regret in expected score, points")
    for name, values in regrets.items():
        show(name, f"{np.mean(values):.1f}")
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"\nauto: {trials / args.seeds:,.0f} trials a search, {1000 * seconds / trials:.2f} ms of "
        f"CPU a trial; the whole process peaked at {megabytes:.0f} MB"
    )
    if args.data:
        time_a_recorded_table(recorded(args.data, "hotpotqa"), args.seeds)


def time_a_recorded_table(table, seeds):
    began = time.process_time()
    results = [table.search("auto", seed).result for seed in range(seeds)]
    widths = np.array([each.trials for result in results for each in result.rounds])
    print(
        f"hotpotqa: {(time.process_time() - began) / seeds:.2f} s of CPU a search; the median "
        f"round has {np.median(widths):.0f} trials, and {(widths >= 20).mean():.0%} have 20 or more"
    )


if __name__ == "__main__":
    main()
