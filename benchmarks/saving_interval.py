"""How often the interval against the current combo holds the true change in score.

    python benchmarks/saving_interval.py DATA

DATA has mmlu_pro/trials.csv.
"""

import argparse
from pathlib import Path

import numpy as np
from selector_figures import heading, show
from selector_tables import equal_combos, recorded

from pytest_agentopt.core.statistics import score_change_interval
from pytest_agentopt.report.analysis.saving import saving_of


def all_equal(data, rng):
    table = equal_combos(data, rng)
    return table, dict.fromkeys(table.combos, 0.0)


def some_questions(data, rng):
    """The truth is the score on all 3,000."""
    whole = recorded(data, "mmlu_pro")
    return whole.part(range(len(whole.combos)), rng.permutation(len(whole.ids))[:100]), whole.means


def misses(draw, data, seed, tolerance=0.0):
    """Whether the truth lies below a plain interval, below the reported one, and above that."""
    rng = np.random.default_rng(seed)
    table, truth = draw(data, rng)
    current = table.combos[rng.integers(len(table.combos))]
    result = table.search("auto", seed, current=current, tolerance=tolerance).result
    low, high = saving_of(result, None).score_interval
    change = truth[result.chosen] - truth[current]
    ours, theirs = (table.scores[table.combos.index(each)] for each in (result.chosen, current))
    return change < score_change_interval(ours - theirs)[0], change < low, change > high


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=200)
    args = parser.parse_args()
    heading("Table", "`tolerance`", "A plain interval is too high", "Ours is too high", "Too low")
    for name, draw in ("81 equal combos", all_equal), ("mmlu_pro", some_questions):
        for tolerance in 0.0, 0.02:
            lines = [misses(draw, args.data, seed, tolerance) for seed in range(args.seeds)]
            show(name, f"{tolerance:g}", *(f"{each:.1%}" for each in np.mean(lines, axis=0)))


if __name__ == "__main__":
    main()
