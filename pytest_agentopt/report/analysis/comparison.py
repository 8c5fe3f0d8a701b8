"""One combo against another, on the datapoints that both ran."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import Interval, known_mean, score_change_interval
from pytest_agentopt.core.text import cost_change, count, points
from pytest_agentopt.core.trial_table import CellMeans, TrialTable, mean_cost_range
from pytest_agentopt.search.result import SearchResult

Rows = Mapping[Combo, Mapping[str, CellMeans]]
"""Each combo's scored datapoints."""

_FEWEST_SHARED = 5
_SMALL_GAP = 0.05
_WIDE_GAP = 0.1
_CHEAPER = 0.995


@dataclass(frozen=True)
class ComboComparison:
    """`combo` minus `other`. Costs are means over the shared datapoints too."""

    combo: Combo
    other: Combo
    datapoints: int
    score_change: float
    score_interval: Interval
    cost_usd: float | None
    other_cost_usd: float | None
    nearest_costs: tuple[float, float] | None = None  # Of costs that have bounds, if those part.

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
    theirs = rows.get(other, {})
    return [(ours, theirs[id_]) for id_, ours in rows.get(combo, {}).items() if id_ in theirs]


def compare(rows: Rows, combo: Combo, other: Combo, alpha: float = 0.05) -> ComboComparison | None:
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
    ours, theirs = map(mean_cost_range, zip(*pairs, strict=True))
    if ours and theirs and 0 < ours.high < _CHEAPER * theirs.low:
        return ours.high, theirs.low
    if ours and theirs and 0 < theirs.high < _CHEAPER * ours.low:
        return ours.low, theirs.high
    return None


def well_measured(result: SearchResult, rows: Rows) -> set[Combo]:
    """The combos with at least half as many datapoints as the best measured one."""
    searched = {combo: len(row.keys() - result.held_out) for combo, row in rows.items()}
    most = max(searched.values(), default=0)
    return {combo for combo, size in searched.items() if 2 * size >= most}


def working(result: SearchResult, combo: Combo) -> bool:
    return not result.refused or not any(
        pair in result.refused for pair in zip(result.table.roles, combo, strict=bool(combo))
    )


def in_the_running(result: SearchResult, combo: Combo) -> bool:
    return working(result, combo) and combo not in result.ruled_out


def best_scorer(result: SearchResult, rows: Rows) -> Combo | None:
    """The chosen combo, unless a well measured one beats it on the datapoints that they share."""
    if result.chosen is None:
        return None
    best, lead = result.chosen, 1e-12
    for combo in sorted(well_measured(result, rows)):
        found = compare(rows, combo, result.chosen)
        if found and found.score_change > lead and in_the_running(result, combo):
            best, lead = combo, found.score_change
    return best


def cheapest_tie(result: SearchResult, rows: Rows) -> ComboComparison | None:
    """The cheapest combo that cannot be told from the best, against the best.

    Too little data tells nothing apart. So a combo must be within ten points on half of the
    dataset or more, or else have enough datapoints to rule out a gap of more than five.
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
    """The dearest model in every role, by list price or else by measured cost.

    Parameters stay as chosen.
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
    costs: dict[str, list[float]] = {
        label: [] for label in result.problem.space.candidates[result.table.roles[role]]
    }
    for summary in result.combos:
        if summary.cost_usd is not None:
            costs[summary.combo[role]].append(summary.cost_usd)
    if not all(costs.values()):
        return None
    return max(costs, key=lambda label: float(np.median(costs[label])))
