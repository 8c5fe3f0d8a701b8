"""Finds what a search says of its dataset: datapoints that nothing solves, and if it is too small.

The thresholds here are judgements, and the 5% level is the conventional one.
"""

from collections import defaultdict
from collections.abc import Iterator
from math import prod

import numpy as np

from pytest_agentopt.core.objective import Objective
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import poisson_upper_tail, score_change_interval
from pytest_agentopt.core.summary import ComboSummary
from pytest_agentopt.core.text import beside_chosen, count, listed, points, rounded_up
from pytest_agentopt.core.trial import End
from pytest_agentopt.core.trial_table import CellMeans
from pytest_agentopt.report.analysis.comparison import Rows, in_the_running, paired, well_measured
from pytest_agentopt.report.analysis.findings.finding import Finding
from pytest_agentopt.search.result import SearchResult

_ALPHA = 0.05
_ENOUGH_TO_AGREE = 40  # Two combos that tie on each of this many datapoints count as the same.
# A datapoint is called unsolved only if this many combos tried it, or all that ran. The few that a
# search runs to the end are alike, and fail alike.
_ENOUGH_COMBOS = 8


def unsolved(result: SearchResult) -> Iterator[Finding]:
    """Report the datapoints that no combo solved, as their labels may be wrong.

    The null model is that each combo misses each datapoint independently, at its own overall rate.
    A datapoint is suspect if the product of those rates is at most 5%. Some such datapoints go
    unsolved by chance, so their count is then tested against the Poisson distribution whose mean is
    the sum of the products. Datapoints that are only hard break the null model too, which is why
    the text asks and does not assert.
    """
    solved: dict[Combo, dict[str, bool]] = defaultdict(dict)
    for trial in result.table:
        if trial.end in (End.PASSED, End.WRONG, End.AGENT_ERROR):
            row = solved[trial.combo]
            row[trial.datapoint] = row.get(trial.datapoint, False) or bool(trial.score)
    miss_rates: dict[str, list[float]] = defaultdict(list)
    for row in solved.values():
        rate = 1 - sum(row.values()) / len(row)
        for id_ in row:
            miss_rates[id_].append(rate)
    ever_solved = {id_ for row in solved.values() for id_, right in row.items() if right}
    enough = max(min(len(solved), _ENOUGH_COMBOS), 2)
    chances = {
        id_: chance
        for id_, rates in miss_rates.items()
        if len(rates) >= enough and (chance := prod(rates)) <= _ALPHA
    }
    found = sorted(chances.keys() - ever_solved, key=lambda id_: (chances[id_], id_))
    if not found:
        return
    everyone = all(len(miss_rates[id_]) == len(result.problem.space) for id_ in found)
    beyond_chance = poisson_upper_tail(len(found), sum(chances.values())) <= _ALPHA
    if beyond_chance or everyone:
        who = "Every combo" if everyone else f"Every combo that tried ({enough} or more)"
        why = "a wrong label?" if beyond_chance else "a wrong label, or just chance"
        text = f"{who} failed {count(len(found), 'datapoint')} ({why}): {listed(found)}."
        data = {"datapoints": found, "beyond_chance": beyond_chance}
        yield Finding("unsolved_datapoints", text, data, brief=beyond_chance)


def more_datapoints(result: SearchResult, rows: Rows, chosen: Combo) -> Iterator[Finding]:
    """Say whether more datapoints could change the choice.

    They could if the choice's 95% interval crosses a constraint, or if a well measured rival's
    paired 95% interval reaches the margin at which it would win. This treats the datapoints as an
    independent sample of production's tasks. It makes no correction for multiple comparisons.
    """
    objective = result.problem.objective
    summaries = {each.combo: each for each in result.combos}
    if limit := _near_constraint(summaries[chosen], objective):
        text = f"More datapoints could change the choice: its interval crosses {limit}."
        yield Finding("more_datapoints", text, {"could_change": True, "constraint": limit})
        return
    rivals = {
        combo: changes
        for combo, summary in summaries.items()
        if combo != chosen and in_the_running(result, combo) and _may_qualify(summary, objective)
        if len(changes := _utility_changes(rows, combo, chosen, objective))
    }
    measured = well_measured(result, rows)
    best = max([0.0, *(rivals[combo].mean() for combo in measured & rivals.keys())])
    # How far above the choice a rival must be to displace it. A cheaper one needs only come
    # within the tolerance of the best, and a dearer one must leave the choice outside it.
    margins = {
        combo: (best - objective.tolerance)
        if _cheaper(summaries[combo], summaries[chosen])
        else objective.tolerance
        for combo in rivals
    }
    not_ruled_out = [
        combo for combo in rivals if score_change_interval(rivals[combo])[1] >= margins[combo]
    ]
    # A rival that scored the same everywhere counts as close only on few datapoints.
    close = [
        combo
        for combo in not_ruled_out
        if combo in measured and (rivals[combo].any() or len(rivals[combo]) < _ENOUGH_TO_AGREE)
    ]
    if close:
        rival = max(close, key=lambda combo: rivals[combo].mean() - margins[combo])
        yield _could_change(result, rival, rivals[rival], margins[rival])
    elif rivals and not not_ruled_out and len(rows) == len(result.problem.space):
        text = "More datapoints are unlikely to change the choice: no other combo is close."
        yield Finding("more_datapoints", text, {"could_change": False})


def _near_constraint(chosen: ComboSummary, objective: Objective) -> str:
    """Name the constraint that lies inside the chosen combo's interval, if one does."""
    for name, limit, interval in (
        ("min_score", objective.min_score, chosen.score_interval),
        ("max_cost", objective.max_cost, chosen.cost_interval),
    ):
        if limit is not None and interval and interval[0] < limit < interval[1]:
            return name
    return ""


def _may_qualify(summary: ComboSummary, objective: Objective) -> bool:
    """Return whether a combo could meet `max_cost` and `max_latency`."""
    cost = summary.cost_interval[0] if summary.cost_interval else summary.cost_usd
    limits = (cost, objective.max_cost), (summary.latency_p95_s, objective.max_latency)
    return all(limit is None or (value is not None and value <= limit) for value, limit in limits)


def _utility_changes(rows: Rows, combo: Combo, chosen: Combo, objective: Objective) -> np.ndarray:
    """Return the combo's utility minus the chosen one's, on each datapoint that has both."""

    def utility(outcome: CellMeans) -> float | None:
        return objective.utility(outcome.score or 0.0, outcome.cost_usd, outcome.latency_s)

    pairs = [(utility(ours), utility(theirs)) for ours, theirs in paired(rows, combo, chosen)]
    return np.array([a - b for a, b in pairs if a is not None and b is not None])


def _cheaper(rival: ComboSummary, chosen: ComboSummary) -> bool:
    return rival.cost_usd is not None and rival.cost_usd < (chosen.cost_usd or 0.0)


def _could_change(
    result: SearchResult, rival: Combo, changes: np.ndarray, margin: float
) -> Finding:
    """Word a close rival, and estimate how many datapoints would settle it.

    An interval narrows with the square root of the sample size. The estimate is the size at which
    its half-width equals the gap between the observed mean and `margin`, so it has only about 50%
    power. It is left out if it is over 100 times the dataset's size.
    """
    low, high = score_change_interval(changes)
    gap = abs(changes.mean() - margin)
    size, space = len(result.problem.datapoints), result.problem.space
    name = beside_chosen(space.by_role(rival), space.by_role(result.chosen or rival))
    needed = len(changes) * ((high - low) / 2 / gap) ** 2 if gap > 1e-9 else None
    text = (
        f"More datapoints could change the choice: {name} is at "
        f"{points(float(changes.mean()))} points ({points(low)} to {points(high)})."
    )
    if needed is not None and size < needed <= 100 * size:
        needed = rounded_up(needed)
        text += f" A gap of that size takes about {needed:,} datapoints to settle."
    else:
        needed = None
    return Finding(
        "more_datapoints",
        text,
        {"could_change": True, "rival": space.by_role(rival), "needed": needed},
    )
