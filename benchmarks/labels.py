"""How well a few labels correct a grader, on public outputs that people have labelled.

    python benchmarks/labels.py DATA/judged [--draws 200]

For each pair of models and each grader, a dataset is drawn with replacement, and labels are drawn
from it as `agentopt label` draws them. The truth is the change by all of the people's labels.
"""

import argparse
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
import pandas as pd

from pytest_agentopt.core.objective import Objective
from pytest_agentopt.core.problem import Datapoint, Problem, Space
from pytest_agentopt.core.statistics import t_quantile
from pytest_agentopt.core.trial import End, Graded, Trial
from pytest_agentopt.decision.change import Option, ProposedSwitch, Stake
from pytest_agentopt.decision.paired import Results, pair
from pytest_agentopt.decision.prediction_powered import estimate
from pytest_agentopt.decision.result import Advice
from pytest_agentopt.decision.rule import SwitchRule

TOLERANCE = 0.05


def model_pairs(path, pairs_of):
    """Yield each grader's name with two models' rows, on the datapoints that it graded for both."""
    table = pd.read_csv(path)
    models = [rows.set_index("datapoint") for _, rows in table.groupby("model")]
    for grader in table.columns[table.columns.get_loc("human") + 1 :]:
        for old, new in pairs_of([each.dropna(subset=[grader, "human"]) for each in models], 2):
            shared = old.index.intersection(new.index)
            yield grader, old.loc[shared], new.loc[shared]


def same_outputs(old, new):
    return (
        (old["output"] == new["output"]).to_numpy() if "output" in old else np.zeros(len(old), bool)
    )


def intervals(grader, old, new, labels, draws, rng):
    """Return the coverage, and the width beside that of a t interval on as many labels alone."""
    differ = ~same_outputs(old, new)
    graded, human = ((old[x] - new[x]).to_numpy(float) * differ for x in (grader, "human"))
    covered, width, alone, pairs = 0, 0.0, 0.0, labels // 2
    for _ in range(draws):
        rows = rng.integers(len(human), size=len(human))
        truth, is_open = human[rows], differ[rows]
        by_people = truth.copy()
        by_people[rng.permutation(np.flatnonzero(is_open))[pairs:]] = np.nan
        found = estimate(graded[rows], by_people, is_open)
        margin = found.margin(0.025)
        covered += abs(found.mean - human.mean()) <= margin
        width += margin
        alone += t_quantile(pairs - 1) * truth[:pairs].std(ddof=1) / np.sqrt(pairs)
    return covered / draws, width / alone


def advice(grader, old, new, labels, rng):
    """Return the real rule's advice on a model at a tenth of the cost, with so many labels."""
    ids = [str(each) for each in old.index]
    problem = Problem("eval", Space({}), tuple(map(Datapoint, ids)), Objective(tolerance=TOLERANCE))

    def results(rows, name, usd):
        outputs = rows["output"].astype(str) if "output" in rows else [name] * len(rows)
        graded = [Graded("", text, "", frozenset(), by_a_judge=True) for text in outputs]
        both = zip(ids, rows[grader].astype(float), graded, strict=True)
        return Results((Trial((), x, End.PASSED, y, usd, 1.0, graded=z) for x, y, z in both), ())

    before, after = results(old, "old", 1.0), results(new, "new", 0.1)
    pairs = [each for each in pair(before, after, problem).output_pairs() if each.to_label]
    for at in rng.permutation(len(pairs))[: labels // 2]:
        id_, *sides = pairs[at]
        verdicts = (bool(rows["human"].iloc[ids.index(id_)]) for rows in (old, new))
        problem.human_labels[id_] = dict(zip((x.output.id for x in sides), verdicts, strict=True))
    unchanged, change = (
        ProposedSwitch(Option(()), [Stake(problem, Option(()), pair(before, each, problem))])
        for each in (before, after)
    )
    return (
        SwitchRule(wants_cheapest=True, may_cost_more=False).decide(unchanged, [change], []).advice
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=200)
    options = parser.parse_args()
    rng, files = np.random.default_rng(0), sorted(options.data.glob("*.csv"))
    rows = [
        (path.stem, grader, labels, *intervals(grader, old, new, labels, options.draws, rng))
        for path in files
        for grader, old, new in model_pairs(path, combinations)
        for labels in (30, 100, 200)
    ]
    found = pd.DataFrame(rows, columns=["table", "grader", "labels", "coverage", "width"])
    print("Coverage of the 95% interval, over pairs and graders:")
    print(found.groupby("labels")["coverage"].agg(["mean", "min", "size"]).round(3))
    print("\nWidth at 100 labels, as a share of that of the labels alone:")
    by_grader = found[found["labels"] == 100].groupby(["table", "grader"])["width"]
    print(by_grader.agg(["mean", "max"]).round(2))

    tries = range(options.draws // 10)
    stops = [
        (loss, np.mean([advice(grader, old, new, 200, rng) is not Advice.SWITCH for _ in tries]))
        for path in files
        for grader, old, new in model_pairs(path, permutations)
        if (loss := (old["human"] - new["human"]).mean()) >= 0.08
        if advice(grader, old, new, 0, rng) is Advice.SWITCH
    ]
    print("\nSwitches that the grader shows, and how often 200 labels stop them:")
    for low, high in ((0.08, 0.12), (0.12, 1.0)):
        if shares := [share for loss, share in stops if low <= loss < high]:
            print(f"  A true loss of {low} to {high}: {len(shares)} cases, {np.mean(shares):.1%}")


if __name__ == "__main__":
    main()
