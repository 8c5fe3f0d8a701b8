"""Compares combos in pairs, on the datapoints that both ran.

These comparisons only describe a result. The advice to switch comes from `decision`. The thresholds
here are judgements.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import Interval, known_mean, score_change_interval
from pytest_agentopt.core.text import cost_change, count, points
from pytest_agentopt.core.trial_table import CellMeans, TrialTable, mean_cost_range
from pytest_agentopt.search.result import SearchResult

Rows = Mapping[Combo, Mapping[str, CellMeans]]
"""Maps each combo to its mean results on each datapoint where it has a score."""

_FEWEST_SHARED = 5  # A tie needs at least this many shared datapoints.
_SMALL_GAP = 0.05  # A combo may tie if its interval rules out a larger loss of score than this.
_WIDE_GAP = 0.1  # It may also tie if it lost no more than this, on half of the dataset or more.
_CHEAPER = 0.995  # A cost must be below this share of another to count as cheaper.


@dataclass(frozen=True)
class ComboComparison:
    """How `combo` did against `other`. Scores and costs are means over their shared datapoints."""

    combo: Combo
    other: Combo
    datapoints: int
    score_change: float  # The score of `combo` minus that of `other`.
    score_interval: Interval
    cost_usd: float | None
    other_cost_usd: float | None
    # If a cost is known only within bounds, and the two ranges do not overlap, these are their
    # nearest ends. They give the least that the costs can differ by.
    nearest_costs: tuple[float, float] | None = None

    @property
    def cost_ratio(self) -> float | None:
        ours, theirs = self.nearest_costs or (self.cost_usd, self.other_cost_usd)
        return None if ours is None or not theirs else ours / theirs

    @property
    def cheaper(self) -> bool:
        return self.cost_ratio is not None and self.cost_ratio < _CHEAPER

    @property
    def cost_text(self) -> str:
        if self.nearest_costs:
            return f"at least {cost_change(*self.nearest_costs)}"
        if self.cost_usd is None or self.other_cost_usd is None:
            return "cost unknown"
        return cost_change(self.cost_usd, self.other_cost_usd)

    @property
    def score_text(self) -> str:
        low, high = self.score_interval
        return (
            f"{points(self.score_change)} points ({points(low)} to {points(high)}) "
            f"on {count(self.datapoints, 'shared datapoint')}"
        )


def rows_of(table: TrialTable) -> Rows:
    return {combo: row for combo in table.combos if (row := table.outcomes(combo))}


def paired(rows: Rows, combo: Combo, other: Combo) -> list[tuple[CellMeans, CellMeans]]:
    """Return the two combos' results on each datapoint where both have a score."""
    theirs = rows.get(other, {})
    return [(ours, theirs[id_]) for id_, ours in rows.get(combo, {}).items() if id_ in theirs]


def compare(rows: Rows, combo: Combo, other: Combo, alpha: float = 0.05) -> ComboComparison | None:
    """Compare two combos, or return None if they share no scored datapoint.

    The interval is `score_change_interval`, a paired t interval at level 1 - `alpha`. It assumes
    independent datapoints, and does not allow for how the two combos were picked.
    """
    pairs = paired(rows, combo, other)
    if not pairs:
        return None
    scores = np.array([(first.score, second.score) for first, second in pairs])
    changes = scores[:, 0] - scores[:, 1]
    return ComboComparison(
        combo,
        other,
        len(pairs),
        float(changes.mean()),
        score_change_interval(changes, alpha),
        known_mean([first.cost_usd for first, _ in pairs]),
        known_mean([second.cost_usd for _, second in pairs]),
        _nearest_costs(pairs) if any(a.cost_bounds or b.cost_bounds for a, b in pairs) else None,
    )


def _nearest_costs(pairs: Sequence[tuple[CellMeans, CellMeans]]) -> tuple[float, float] | None:
    """Return the nearest ends of the two ranges of mean cost, or None unless they are apart."""
    ours, theirs = map(mean_cost_range, zip(*pairs, strict=True))
    if ours and theirs and 0 < ours.high < _CHEAPER * theirs.low:
        return ours.high, theirs.low
    if ours and theirs and 0 < theirs.high < _CHEAPER * ours.low:
        return ours.low, theirs.high
    return None


def well_measured(result: SearchResult, rows: Rows) -> set[Combo]:
    """Return the combos with at least half as many datapoints as the best measured one."""
    searched = {combo: len(row.keys() - result.held_out) for combo, row in rows.items()}
    most = max(searched.values(), default=0)
    return {combo for combo, size in searched.items() if 2 * size >= most}


def working(result: SearchResult, combo: Combo) -> bool:
    """Return whether the provider refused none of the combo's candidates."""
    return not result.refused or not any(
        pair in result.refused for pair in zip(result.table.roles, combo, strict=bool(combo))
    )


def in_the_running(result: SearchResult, combo: Combo) -> bool:
    """Return whether the combo works, and no limit on a metric rules it out."""
    return working(result, combo) and combo not in result.ruled_out


def best_scorer(result: SearchResult, rows: Rows) -> Combo | None:
    """Return the well measured combo with the largest paired lead over the chosen one.

    If none leads, return the chosen one. The lead is not tested for significance.
    """
    if result.chosen is None:
        return None
    best, lead = result.chosen, 1e-12
    for combo in sorted(well_measured(result, rows)):
        found = compare(rows, combo, result.chosen)
        if found and found.score_change > lead and in_the_running(result, combo):
            best, lead = combo, found.score_change
    return best


def cheapest_tie(result: SearchResult, rows: Rows) -> ComboComparison | None:
    """Return how the cheapest combo that cannot be told from the best compares with the best.

    Its paired 95% interval must reach 0. With too little data that is true of any combo, so it must
    also be within ten points on half of the dataset or more, or else have an interval that rules
    out a loss of more than five. There is no correction for multiple comparisons.
    """
    best = best_scorer(result, rows)
    if best is None:
        return None
    skipped = len(result.table.row(best)) - len(rows.get(best, {}))
    searched = len(result.problem.datapoints) - len(result.held_out) - skipped
    ties = []
    for combo, row in rows.items():
        found = compare(rows, combo, best)
        if not found or not found.cheaper or not in_the_running(result, combo):
            continue
        low, high = found.score_interval
        close = round(found.score_change, 9) >= -_WIDE_GAP
        enough = (close and 2 * found.datapoints >= searched) or low >= -_SMALL_GAP
        ever_scores = any(each.score for each in row.values())
        if high >= 0 and enough and ever_scores and found.datapoints >= _FEWEST_SHARED:
            ties.append(found)
    return min(ties, key=lambda tie: (tie.cost_ratio, -tie.score_change), default=None)


def dearest_combo(result: SearchResult) -> Combo | None:
    """Return the combo with the dearest model in every role, or None if that is not known.

    Models are ranked by list price, or else by measured cost. Parameters stay as chosen.
    """
    if not result.chosen:
        return None
    space, prices = result.problem.space, result.problem.list_prices
    dearest = []
    for index, (role, labels) in enumerate(space.candidates.items()):
        if role in space.params or len(labels) == 1:
            dearest.append(result.chosen[index])
        elif all(label in prices for label in labels):
            dearest.append(max(labels, key=prices.__getitem__))
        elif label := _dearest_measured(result, index):
            dearest.append(label)
        else:
            return None
    return tuple(dearest) if tuple(dearest) in space else None


def _dearest_measured(result: SearchResult, role: int) -> str | None:
    """Return the label whose combos have the highest median cost, if every label has a cost."""
    costs: dict[str, list[float]] = {
        label: [] for label in result.problem.space.candidates[result.table.roles[role]]
    }
    for summary in result.combos:
        if summary.cost_usd is not None:
            costs[summary.combo[role]].append(summary.cost_usd)
    if not all(costs.values()):
        return None
    return max(costs, key=lambda label: float(np.median(costs[label])))
