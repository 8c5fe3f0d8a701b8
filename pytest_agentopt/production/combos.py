"""Sums up each combo's tasks: in all, and over time."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pytest_agentopt.production.expected import Expected, Searched
from pytest_agentopt.production.task_table import TaskTable

_LEAST_PRICED = 0.9  # A mean cost is unknown unless this share of the tasks has one. A judgement.
_LEAST_FOR_A_MEAN = 30  # With fewer tasks than this, the search's cost is the better estimate.
_PERIODS_S = (1, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400, 365 * 86400)
_MOST_PERIODS = 48
_SUMS = """
count(*) AS tasks, sum(has_raised) AS errors, sum(has_raised OR score NOTNULL) AS graded,
avg(CASE WHEN NOT has_raised THEN score END) AS score_if_answered,
total(CASE WHEN has_raised THEN score END) AS score_of_errors,
count(cost) AS priced, avg(cost) AS cost, max(why_unpriced) AS why_unpriced,
avg(seconds) AS seconds, sum(unmatched) AS unmatched,
sum(NOT has_raised AND cost NOTNULL) AS answered,
total(CASE WHEN NOT has_raised THEN cost END) AS cost_of_answered
"""


@dataclass(frozen=True)
class Totals:
    """Figures for some tasks. Cost and latency are means, and None is unknown."""

    tasks: int
    graded: int  # How many have feedback, or raised.
    score: float | None
    cost_usd: float | None
    latency_s: float | None
    errors: int
    unmatched_calls: int
    unpriced: int

    @classmethod
    def of(cls, row: sqlite3.Row) -> "Totals":
        """Read a row of `_SUMS`.

        Every error is known, but only some tasks get feedback. So the mean of the feedback stands
        for all the tasks that did not raise, or errors would weigh too much.
        """
        tasks, errors, mean = row["tasks"], row["errors"], row["score_if_answered"]
        total = (tasks - errors) * (mean or 0.0) + row["score_of_errors"]
        score = None if mean is None and errors < tasks else total / tasks
        cost = row["cost"] if row["priced"] >= _LEAST_PRICED * tasks else None
        unpriced = tasks - row["priced"]
        return cls(
            tasks, row["graded"], score, cost, row["seconds"], errors, row["unmatched"], unpriced
        )


@dataclass(frozen=True)
class ServedCombo:
    """What one combo did in production."""

    combo: Mapping[str, str]
    policy: str  # The kind of policy that picked it, if any.
    is_calls: bool  # Whether each "task" is one call, as under `start()`.
    totals: Totals
    trend: Sequence[tuple[datetime, Totals]]
    searched: Searched | None
    why_unpriced: str
    answered: int  # How many tasks have a cost and did not raise, and what those cost in all.
    cost_of_answered: float


def served_combos(table: TaskTable, name: str, expected: Expected) -> list[ServedCombo]:
    """Return the eval's combos, the busiest first."""
    [span] = table.rows("SELECT max(time) - min(time) FROM task WHERE eval = ?", name).fetchone()
    period = next((each for each in _PERIODS_S if span < each * _MOST_PERIODS), _PERIODS_S[-1])
    query = f"SELECT combo, policy, is_call, {{}} {_SUMS} FROM task WHERE eval = ? GROUP BY 1, 2, 3"
    trends: dict[tuple[object, ...], list[tuple[datetime, Totals]]] = {}
    by_period = query.format(f"CAST(time / {period} AS INTEGER) AS period,") + ", 4 ORDER BY 4"
    for row in table.rows(by_period, name):
        start = datetime.fromtimestamp(row["period"] * period, UTC)
        trends.setdefault(row[:3], []).append((start, Totals.of(row)))
    found = []
    for row in table.rows(query.format("") + " ORDER BY tasks DESC", name):
        combo, policy, is_calls = json.loads(row["combo"]), row["policy"], bool(row["is_call"])
        searched = None if policy else expected.figures_of(combo)
        searched = for_a_call(searched) if searched and is_calls else searched
        rest = row["why_unpriced"] or "", row["answered"], row["cost_of_answered"]
        totals, trend = Totals.of(row), trends[row[:3]]
        found.append(ServedCombo(combo, policy, is_calls, totals, trend, searched, *rest))
    return found


def for_a_call(searched: Searched) -> Searched:
    """Return the figures with the costs of one call in place of a trial's, and no latency."""
    cost, most = (
        usd / searched.calls if usd is not None and searched.calls else None
        for usd in (searched.cost_usd, searched.most_cost_usd)
    )
    return replace(searched, cost_usd=cost, most_cost_usd=most, latency_s=None)


@dataclass(frozen=True)
class Saving:
    """What the tasks that other combos answered would have cost with `against`, less their cost."""

    against: Mapping[str, str]
    usd: float | None
    is_by_the_search: bool  # Whether the cost of `against` is the search's, and not production's.


def saving(
    combos: Sequence[ServedCombo], against: Mapping[str, str], expected: Expected
) -> Saving | None:
    """Return the saving, or None if no other combo was served. A task that raised saves nothing."""
    own = [each for each in combos if each.combo == against and not each.policy]
    if not (others := [each for each in combos if each not in own]):
        return None
    searched = expected.figures_of(against)
    before = searched.cost_usd if searched else None
    live = next((x for x in own if x.answered and not x.is_calls), None)
    if (
        live
        and live.totals.cost_usd is not None
        and (before is None or live.answered >= _LEAST_FOR_A_MEAN)
    ):
        before = live.cost_of_answered / live.answered
    else:
        live = None
    total = 0.0
    for each in others:
        calls = (each.searched and each.searched.calls) if each.is_calls else 1
        if before is None or not calls or each.totals.cost_usd is None:
            return Saving(against, None, live is None)
        total += before * each.answered / calls - each.cost_of_answered
    return Saving(against, total, live is None)
