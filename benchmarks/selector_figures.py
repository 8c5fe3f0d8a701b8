"""Regret against spend for every selector, on recorded and simulated trial tables.

    python benchmarks/selector_figures.py DATA --plot docs/selectors.svg

DATA has agentopt/{gpqa,bfcl,hotpotqa,mathqa}.csv, openhands/{swe-bench,gaia,commit0}.csv and
mmlu_pro/trials.csv.
"""

import argparse
from pathlib import Path

import numpy as np
from selector_tables import FAMILIES, OPENHANDS, PARTS, PRIORS, PUBLISHED, table_for

# Hua et al., AgentOpt (2026): mean points of regret, and per cent saved, on the same four tables.
PUBLISHED_FIGURES = {
    "matrix_ucb": (0.55, 70),
    "arm_elimination": (0.59, 41),
    "hill_climbing": (0.36, 37),
    "epsilon_lucb": (2.03, 73),
    "bayesian": (1.86, 58),
    "random_search": (2.94, 69),
}
ENTRIES = ["auto", "auto:effort=0.3", "auto:effort=3"]
ENTRIES += [name for name in PUBLISHED_FIGURES if name != "bayesian"]


def show(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    show(*cells)
    show(*["---"] * len(cells))


def searches(args, name, entry, prior="none", **objective):
    """`entry` is a selector, or SELECTOR:KEY=VALUE."""
    selector, _, option = entry.partition(":")
    options = dict([option.split("=")]) if option else {}
    for seed in range(args.seeds):
        table = table_for(args.data, name, seed)
        priors = PRIORS[prior](args.data, name, seed)
        yield table, table.search(selector, seed, options, priors, **objective)


def measure(args, name, entry, prior="none"):
    """A line for each seed: regret, and the per cent saved without and with the winner's row."""
    lines = []
    for table, found in searches(args, name, entry, prior):
        spends = np.array([found.spent_usd, found.spent_usd + found.baseline_usd])
        saved = 100 - 100 * spends / table.total_usd
        lines.append([table.regret(found.result.chosen), *saved, found.confidence or np.nan])
    return np.array(lines)


def pair(regret, saved):
    return f"{regret:.2f} / {saved:.0f}%"


def selectors(args):
    heading("Selector", *PUBLISHED, "Mean", "Saved before the winner's row", "Published")
    points = {}
    for entry in args.selectors:
        means = np.array([measure(args, name, entry).mean(axis=0) for name in PUBLISHED])
        regret, saved, saved_in_all, _ = means.mean(axis=0)
        points[entry] = regret, saved
        published = pair(*PUBLISHED_FIGURES[entry]) if entry in PUBLISHED_FIGURES else ""
        by_table = [pair(each[0], each[2]) for each in means]
        show(f"`{entry}`", *by_table, pair(regret, saved_in_all), f"{saved:.0f}%", published)
    if args.plot:
        plot(points, args.plot)


def sure_and_right(lines):
    """Of the choices made with 90% confidence, those within a point of the best."""
    regrets = lines[lines[:, 3] >= 0.9, 0]
    return f"{(regrets <= 1 + 1e-6).sum()} of {len(regrets)}"


def other_tables(args):
    heading("Tables", "`auto`", "Confidence", "Within a point", "Of those 90% sure", "Over 5 off")
    for name in [*PUBLISHED, *OPENHANDS, "mmlu_pro", *FAMILIES]:
        lines = measure(args, name, "auto")
        regret, _, saved_in_all, confidence = lines.mean(axis=0)
        close, far = (lines[:, 0] <= 1 + 1e-6).mean(), (lines[:, 0] > 5).mean()
        shares = f"{confidence:.0%}", f"{close:.0%}", sure_and_right(lines), f"{far:.0%}"
        show(name, pair(regret, saved_in_all), *shares)


def prior(args):
    """Each table's priors are the other tables of the same models."""
    for names in (OPENHANDS, tuple(PARTS), PUBLISHED):
        heading("Prior", *names, "Mean", "All-in", "90% sure, and within a point")
        for kind in PRIORS if names != PUBLISHED else list(PRIORS)[:3]:
            lines = np.array([measure(args, name, "auto", kind) for name in names])
            regrets, spends = lines[..., 0].mean(axis=1), 100 - lines[..., 1:3].mean(axis=1)
            if kind == "none":
                usual = spends
            ratios = spends / usual
            cells = [
                *zip(regrets, ratios[:, 0], strict=True),
                (regrets.mean(), ratios[:, 0].mean()),
            ]
            texts = [f"{regret:.2f} / {ratio:.2f}x" for regret, ratio in cells]
            show(kind, *texts, f"{ratios[:, 1].mean():.2f}x", sure_and_right(np.vstack(lines)))


def tolerance(args):
    heading("Table", "Within 6 points", "Median cost against the cheapest such combo", "Saved")
    for name in PUBLISHED:
        lines = []
        for table, found in searches(args, name, "auto", tolerance=0.05):
            costs, chosen = table.mean_costs, found.result.chosen
            cheapest = min(cost for combo, cost in costs.items() if table.regret(combo) <= 6)
            saved = 1 - found.spent_usd / table.total_usd
            lines.append([table.regret(chosen) <= 6, costs[chosen] / cheapest, saved])
        within, ratios, saved = np.array(lines).T
        show(name, f"{within.mean():.0%}", f"{np.median(ratios):.2f}x", f"{saved.mean():.0%}")


def delta(args):
    heading("Table", "Not the best combo", "Saved")
    for name in PUBLISHED:
        regrets, saved, *_ = measure(args, name, "arm_elimination:delta=0.05").T
        show(name, f"{(regrets > 1e-6).sum()} of {args.seeds}", f"{saved.mean():.0f}%")


def frontier(args):
    heading("Table", "Selector", "True frontier found", "Flagged in truth", "Saved")
    for name in PUBLISHED:
        whole = table_for(args.data, name, 0).search("brute_force", 0)
        true = {each.combo for each in whole.result.combos if each.pareto}
        for entry in ("auto", "pareto"):
            lines = []
            for table, found in searches(args, name, entry):
                flagged = {each.combo for each in found.result.combos if each.pareto}
                right, saved = len(flagged & true), 1 - found.spent_usd / table.total_usd
                lines.append([right / len(true), right / len(flagged), saved])
            show(name, f"`{entry}`", *(f"{each:.0%}" for each in np.mean(lines, axis=0)))


def plot(points, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    for label, figures, colour in (
        ("pytest-agentopt", points, "#0b62a4"),
        ("published", PUBLISHED_FIGURES, "#888888"),
    ):
        regrets, saved = np.array(list(figures.values())).T
        axes.scatter(100 - saved, regrets, color=colour, label=label)
        for name, regret, spent in zip(figures, regrets, 100 - saved, strict=True):
            offset = {"xytext": (5, 3), "textcoords": "offset points"}
            axes.annotate(name, (spent, regret), color=colour, fontsize=8, **offset)
    axes.set(
        xlabel="Spend, % of brute force", ylabel="Regret, points", xlim=(0, 80), ylim=(0, None)
    )
    axes.legend()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "selectors"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main():
    functions = selectors, other_tables, prior, tolerance, delta, frontier
    parts = {each.__name__: each for each in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=parts, default="selectors")
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--selectors", nargs="+", default=ENTRIES, metavar="NAME[:KEY=VALUE]")
    parser.add_argument("--plot", type=Path, help="an image to write; needs matplotlib")
    args = parser.parse_args()
    parts[args.part](args)


if __name__ == "__main__":
    main()
