"""What the search says about the dataset: datapoints that nothing solves, and its size."""

from collections import defaultdict
from collections.abc import Iterator
from math import prod

import numpy as np

from pytest_agentopt.core.objective import Objective
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import at_least_by_luck, score_change_interval
from pytest_agentopt.core.summary import ComboSummary
from pytest_agentopt.core.text import beside_chosen, count, listed, points, rounded_up
from pytest_agentopt.core.trial import End
from pytest_agentopt.core.trial_table import CellMeans
from pytest_agentopt.report.analysis.comparison import Rows, in_the_running, paired, well_measured
from pytest_agentopt.report.analysis.findings.finding import Finding
from pytest_agentopt.search.result import SearchResult

_UNLIKELY = 0.05
_ENOUGH_TO_AGREE = 40
_ENOUGH_COMBOS = 8  # The few that a search runs to the end are alike, and fail alike.


def unsolved(result: SearchResult) -> Iterator[Finding]:
    """A few combos, each missing at its usual rate, leave some datapoints unsolved by chance."""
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
        if len(rates) >= enough and (chance := prod(rates)) <= _UNLIKELY
    }
    found = sorted(chances.keys() - ever_solved, key=lambda id_: (chances[id_], id_))
    if not found:
        return
    everyone = all(len(miss_rates[id_]) == len(result.problem.space) for id_ in found)
    telling = at_least_by_luck(len(found), sum(chances.values())) <= _UNLIKELY
    if telling or everyone:
        who = "Every combo" if everyone else f"Every combo that tried ({enough} or more)"
        why = "a wrong label?" if telling else "a wrong label, or just chance"
        text = f"{who} failed {count(len(found), 'datapoint')} ({why}): {listed(found)}."
        data = {"datapoints": found, "beyond_chance": telling}
        yield Finding("unsolved_datapoints", text, data, brief=telling)


def more_datapoints(result: SearchResult, rows: Rows, chosen: Combo) -> Iterator[Finding]:
    """Treats the dataset as a sample of what production will ask."""
    objective = result.problem.objective
    summaries = {each.combo: each for each in result.combos}
    if doubt := _near_constraint(summaries[chosen], objective):
        text = f"More datapoints could change the choice: its interval crosses {doubt}."
        yield Finding("more_datapoints", text, {"could_change": True, "constraint": doubt})
        return
    rivals = {
        combo: changes
        for combo, summary in summaries.items()
        if combo != chosen and in_the_running(result, combo) and _may_qualify(summary, objective)
        if len(changes := _changes(rows, combo, chosen, objective))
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
    open_ = [combo for combo in rivals if score_change_interval(rivals[combo])[1] >= margins[combo]]
    # A rival that scored the same everywhere is a doubt only while there are few datapoints.
    close = [
        combo
        for combo in open_
        if combo in measured and (rivals[combo].any() or len(rivals[combo]) < _ENOUGH_TO_AGREE)
    ]
    if close:
        rival = max(close, key=lambda combo: rivals[combo].mean() - margins[combo])
        yield _could_change(result, rival, rivals[rival], margins[rival])
    elif rivals and not open_ and len(rows) == len(result.problem.space):
        text = "More datapoints are unlikely to change the choice: no other combo is close."
        yield Finding("more_datapoints", text, {"could_change": False})


def _near_constraint(chosen: ComboSummary, objective: Objective) -> str:
    for name, limit, interval in (
        ("min_score", objective.min_score, chosen.score_interval),
        ("max_cost", objective.max_cost, chosen.cost_interval),
    ):
        if limit is not None and interval and interval[0] < limit < interval[1]:
            return name
    return ""


def _may_qualify(summary: ComboSummary, objective: Objective) -> bool:
    cost = summary.cost_interval[0] if summary.cost_interval else summary.cost_usd
    limits = (cost, objective.max_cost), (summary.latency_p95_s, objective.max_latency)
    return all(limit is None or (value is not None and value <= limit) for value, limit in limits)


def _changes(rows: Rows, combo: Combo, chosen: Combo, objective: Objective) -> np.ndarray:
    def utility(outcome: CellMeans) -> float | None:
        return objective.utility(outcome.score or 0.0, outcome.cost_usd, outcome.latency_s)

    pairs = [(utility(ours), utility(theirs)) for ours, theirs in paired(rows, combo, chosen)]
    return np.array([a - b for a, b in pairs if a is not None and b is not None])


def _cheaper(rival: ComboSummary, chosen: ComboSummary) -> bool:
    return rival.cost_usd is not None and rival.cost_usd < (chosen.cost_usd or 0.0)


def _could_change(
    result: SearchResult, rival: Combo, changes: np.ndarray, margin: float
) -> Finding:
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
