"""Finds what is wrong with an eval's latest tasks. Every threshold here is a judgement."""

import sqlite3
from collections.abc import Iterator, Sequence

import numpy as np

from pytest_agentopt.core.text import described, percent, usd
from pytest_agentopt.decision.bounds import RISK, standard_error, upper_bound
from pytest_agentopt.production.combos import for_a_call
from pytest_agentopt.production.expected import Searched
from pytest_agentopt.production.locked_evals import LockedEval
from pytest_agentopt.production.task_table import TaskTable, encoded
from pytest_agentopt.runtime.swap.misses import LEAST_GAP, TIMES_THE_LONGEST_GAP

_LATEST = 10_000  # Older tasks raise no alert, so that one ends when its cause has.
_WINDOWS = (1000, 50)  # A combo's last tasks: many show a small rise, and a few a sudden one.
_LEAST_TASKS = 10
_DEARER = 1.25  # Production's inputs differ from a dataset's, so a smaller rise is no alert.
# These are strict because a cron job looks again and again.
_STANDARD_ERRORS = 3
_RISK_OF_A_FALSE_ALARM = 0.001


def alerts_of(table: TaskTable, name: str, locked: LockedEval | None) -> Iterator[str]:
    query = "SELECT * FROM task WHERE eval = ? ORDER BY time DESC LIMIT ?"
    latest = table.rows(query, name, _LATEST).fetchall()
    yield from _lost_roles(latest, locked)
    why = next((x["not_served"] for x in latest[: _WINDOWS[0]] if x["not_served"]), None)
    if why and (locked is None or locked.choice.challenger is not None):
        yield f"Tasks meant for the challenger got the locked combo, because {why}"
    for searched in locked.served if locked else ():
        combo, policy = encoded(searched.combo), searched.policy
        own = [x for x in latest if x["policy"] == policy and (policy or x["combo"] == combo)]
        is_calls = bool(own and own[0]["is_call"])
        own = [each for each in own if each["is_call"] == is_calls]
        who = f"The {policy}" if policy else described(searched.combo)
        figures, unit = (for_a_call(searched), "call") if is_calls else (searched, "task")
        for check in (_dearer, _more_errors):
            if found := next(filter(None, (check(own[:n], figures, unit) for n in _WINDOWS)), ""):
                yield f"{who} {found}"


def _lost_roles(latest: Sequence[sqlite3.Row], locked: LockedEval | None) -> Iterator[str]:
    """Yield an alert for each role that matches nothing, while many calls match no role.

    The rule is that of the warning in production, except that the longest 1% of the gaps are left
    out, so that an outage in the past does not hide the next one.
    """
    names = {role for each in latest[: _WINDOWS[0]] for role in each["roles"].split("\n") if role}
    for role in sorted(names if locked is None else names & locked.choice.swaps.keys()):
        gaps = [0]  # The unmatched calls since its last match, and then between earlier ones.
        for task in (each for each in latest if role in each["roles"].split("\n")):
            if role not in task["idle_roles"].split("\n"):
                gaps.append(0)
            gaps[-1] += task["unmatched"]
        usual = np.quantile(gaps[1:] or [0], 0.99, method="lower")
        if gaps[0] >= max(LEAST_GAP, TIMES_THE_LONGEST_GAP * usual):
            yield (
                f"The role {role!r} has stopped matching: the last {gaps[0]:,} calls that matched "
                "no role went as written. If its prompt has changed, correct the marker's swap, "
                "and run: pytest --agentopt-rebase"
            )


def _dearer(tasks: Sequence[sqlite3.Row], searched: Searched, unit: str) -> str:
    costs = np.array([each["cost"] for each in tasks if each["cost"] is not None])
    if len(costs) < _LEAST_TASKS or searched.cost_usd is None:
        return ""
    limit = max(_DEARER * searched.cost_usd, searched.most_cost_usd or 0.0)
    if costs.mean() - _STANDARD_ERRORS * standard_error(costs) <= limit:
        return ""
    return (
        f"cost {usd(float(costs.mean()))} a {unit} over its last {len(costs):,} {unit}s, and the "
        f"eval measured {usd(searched.cost_usd)}."
    )


def _more_errors(tasks: Sequence[sqlite3.Row], searched: Searched, unit: str) -> str:
    """Compare a lower bound on production's share of errors with an upper bound on the eval's."""
    raised = np.array([each["has_raised"] for each in tasks], dtype=float)
    if len(raised) < _LEAST_TASKS or searched.errors is None or not searched.trials:
        return ""
    measured = (np.arange(searched.trials) < searched.errors).astype(float)
    if 1 - upper_bound(1 - raised, 1.0, _RISK_OF_A_FALSE_ALARM) <= upper_bound(measured, 1.0, RISK):
        return ""
    return (
        f"had an error in {percent(float(raised.mean()))} of its last {len(raised):,} {unit}s, "
        f"and in {searched.errors:,} of the eval's {searched.trials:,} trials."
    )
