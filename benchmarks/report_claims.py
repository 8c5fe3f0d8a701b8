"""How far the report's own claims can be trusted: findings, and brute force's estimate.

python benchmarks/report_claims.py ../shared/data/agentopt [--seeds 30]
"""

import argparse
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np

from pytest_agentopt.core.readers.trial_table import read_table
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.report.analysis.brute_force import brute_force_usd
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.report.model import EvalReport
from pytest_agentopt.search.replay import replay

SELECTORS = ("brute_force", "arm_elimination", "auto")
NULL_SEARCHES = 200
FALSE_ON_NULL = ("role_matters", "not_best_singles", "best_differs_by_role", "unsolved_datapoints")


def null_table(seed):
    """Sixteen combos that are all the same: each is right 70% of the time, by pure chance."""
    rng = np.random.default_rng(seed)
    trials = (
        Trial(combo, f"q{number}", End.PASSED, float(rng.random() < 0.7), 0.001, 1.0)
        for combo in product("abcd", repeat=2)
        for number in range(100)
    )
    return TrialTable(("planner", "solver"), trials)


def false_findings():
    print(f"False findings in {NULL_SEARCHES} searches among identical combos")
    for selector in SELECTORS:
        made = Counter(dict.fromkeys((*FALSE_ON_NULL, "settled"), 0))
        for seed in range(NULL_SEARCHES):
            result = replay(null_table(seed), selector, seed).result
            found = Digest(EvalReport(result.problem, result.table, 0.0, search=result)).findings
            made.update({each.kind for each in found} & set(FALSE_ON_NULL))
            made["settled"] += any(each.data.get("could_change") is False for each in found)
        print(f"{selector:16}", ", ".join(f"{kind} {times}" for kind, times in made.items()))


def estimates(folder, seeds):
    print(f"\nBrute force's estimate over the table's true total, {seeds} seeds: median (range)")
    for path in sorted(folder.glob("*.csv")):
        table = read_table(path)
        total = sum(trial.cost_usd for trial in table)
        for selector in SELECTORS[1:]:
            results = (replay(table, selector, seed).result for seed in range(seeds))
            ratios = [brute_force_usd(result) / total for result in results]
            low, middle, high = np.percentile(ratios, [0, 50, 100])
            print(f"{path.stem:10} {selector:16} {middle:.2f} ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of complete trial tables")
    parser.add_argument("--seeds", type=int, default=30)
    arguments = parser.parse_args()
    false_findings()
    estimates(arguments.data, arguments.seeds)
