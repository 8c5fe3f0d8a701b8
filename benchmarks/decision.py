"""How often a search's advice is right, on datasets drawn from tables whose means are the truth.

    python benchmarks/decision.py DATA

DATA has the tables that selector_figures.py reads.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from selector_figures import heading, show
from selector_tables import PUBLISHED, Matrix, equal_combos, recorded

TABLES = (*PUBLISHED, "swe-bench", "gaia", "mmlu_pro")
TOLERANCE = 0.02
COMBOS = 6
_CLEAR_GAP = 0.05
_LARGEST_RERUN = 5000  # Datapoints. Past this, a search counts as not settled and is not run.


@dataclass
class Draw:
    """Six combos of a table, one of which is the current one."""

    whole: Matrix
    rows: list
    current: tuple
    rng: np.random.Generator

    def loss(self, combo):
        return self.whole.means[self.current] - self.whole.means[combo]

    def saving(self, combo):
        return self.whole.mean_costs[self.current] - self.whole.mean_costs[combo]

    def decide(self, selector, datapoints):
        """The decision on a new dataset, and the share of that dataset's dollars that it took."""
        columns = self.rng.integers(len(self.whole.ids), size=datapoints)
        table = self.whole.resampled(self.rows, columns)
        seed = int(self.rng.integers(2**31))
        decision, usd = table.decide(selector, seed, self.current, tolerance=TOLERANCE)
        return decision, usd / table.total_usd


def draws(args, name, situation):
    """In "best" the current combo is the best, and in "gain" a cheaper one is 5 points better."""
    whole = recorded(args.data, name)
    for seed in range(args.seeds):
        rng = np.random.default_rng([args.first_seed + seed, len(whole.ids)])
        while True:
            rows = rng.permutation(len(whole.combos))[:COMBOS].tolist()
            combos = [whole.combos[row] for row in rows]
            current = max(combos, key=whole.means.get) if situation == "best" else combos[0]
            draw = Draw(whole, rows, current, rng)
            losses = [draw.loss(combo) for combo in combos if draw.saving(combo) > 0]
            if losses and (situation != "gain" or min(losses) <= -_CLEAR_GAP):
                break
        yield draw


def by_table(titles, lines_of):
    """Shows each column's mean for each table, and then for all. NaN is left out of a mean."""
    heading("Table", *titles)
    lines = {name: np.array(list(lines_of(name)), dtype=float) for name in TABLES}
    for name, own in [*lines.items(), ("All", np.vstack(list(lines.values())))]:
        columns = (column[~np.isnan(column)] for column in own.T)
        show(name, *(f"{each.mean():.1%}" if len(each) else "" for each in columns))


def losses(args):
    def lines(name):
        for draw in draws(args, name, "best"):
            served = (draw.decide(args.selector, size)[0].served for size in (30, 100))
            lost = [draw.loss(each.option.combo) for each in served]
            yield [loss > limit for loss in lost for limit in (TOLERANCE, _CLEAR_GAP)]

    kinds = "past the tolerance", "over 5 points"
    by_table([f"{size}: {kind}" for size in (30, 100) for kind in kinds], lines)


def gains(args):
    def lines(name):
        pairs = zip(draws(args, name, "gain"), draws(args, name, "gain"), strict=True)
        for draw, same_draw in pairs:
            decision, spent = draw.decide(args.selector, 100)
            by_brute_force, _ = same_draw.decide("brute_force", 100)
            yield decision.advice == "switch", by_brute_force.advice == "switch", spent

    by_table(["Switch", "Switch after brute force", "Dollars, against brute force"], lines)


def coverage(args):
    def covered(draw, size):
        change = draw.decide(args.selector, size)[0].subject
        if change.is_same:
            return [np.nan] * 3
        loss, saving = draw.loss(change.option.combo), draw.saving(change.option.combo)
        low, high = change.monthly_saving_interval
        return [
            loss <= change.worst_loss,
            change.score_interval[0] <= -loss <= change.score_interval[1],
            low <= saving <= high or np.isclose(saving, low),
        ]

    for situation in ("any", "best"):

        def lines(name, situation=situation):
            for draw in draws(args, name, situation):
                yield [*covered(draw, 30), *covered(draw, 100)]

        kinds = "worst loss (90%)", "score (95%)", "saving (90%)"
        by_table([f"{size}: {kind}" for size in (30, 100) for kind in kinds], lines)


def sizes(args):
    def settled(draw, size):
        decision = draw.decide(args.selector, size)[0]
        if (needed := decision.datapoints_needed) is None:
            return np.nan
        return (
            needed <= _LARGEST_RERUN and draw.decide(args.selector, needed)[0].advice != "unproven"
        )

    for situation in ("any", "best"):

        def lines(name, situation=situation):
            return (
                [settled(each, 30), settled(each, 100)] for each in draws(args, name, situation)
            )

        by_table(["Unproven at 30", "Unproven at 100"], lines)


def luck(args):
    """Eighty simulated combos are all just past the tolerance, so every switch is a wrong one."""
    heading("Selector", "Switch")
    for selector in ("auto", "brute_force"):
        switches = []
        for seed in range(args.first_seed, args.first_seed + args.seeds):
            table = equal_combos(args.data, np.random.default_rng(seed))
            current = max(table.combos, key=table.mean_costs.get)
            switches.append(
                table.decide(selector, seed, current, tolerance=1e-6)[0].advice == "switch"
            )
        show(f"`{selector}`", f"{np.mean(switches):.1%}")


def main():
    parts = {each.__name__: each for each in (losses, gains, coverage, sizes, luck)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--selector", default="auto")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    for part in args.part:
        parts[part](args)


if __name__ == "__main__":
    main()
