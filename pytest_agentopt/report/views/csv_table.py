"""Writes the trial table as CSV, which a spreadsheet can open and `replay` can read."""

import csv
import math
from collections.abc import Callable
from io import StringIO
from typing import Any

from pytest_agentopt.core.text import as_a_cell
from pytest_agentopt.report.model import RunReport

_BOUNDS = ("cost_low_usd", "cost_high_usd")


def _number(value: float | None) -> str:
    return "" if value is None or value == math.inf else repr(float(value))


# Each column but `eval` is named after an attribute of `Trial`, and maps to its formatter.
_COLUMNS: dict[str, Callable[[Any], str]] = {
    "datapoint": as_a_cell,
    "score": _number,
    "cost_usd": _number,
    "latency_s": _number,
    "repeat": str,
    "end": str,
    "eval": as_a_cell,
    "round": str,
    "spent_usd": _number,
    "cause": as_a_cell,
    "rerun_id": as_a_cell,
}


def render(run: RunReport) -> str:
    """Return a row for each trial. A column that shares a role's name gets `trial:` in front."""
    roles = list(dict.fromkeys(role for each in run.evals for role in each.table.roles))
    metrics = sorted({name for each in run.evals for t in each.table for name in t.metrics})
    own = [f"trial:{name}" if name in roles else name for name in _COLUMNS]
    bounded = any(trial.cost_bounds for each in run.evals for trial in each.table)
    last = [*(f"metric:{metric}" for metric in metrics), *(_BOUNDS if bounded else ())]
    text = StringIO()
    writer = csv.writer(text)
    writer.writerow(map(as_a_cell, [*roles, *own, *last]))
    for report in run.evals:
        name = report.problem.name
        labels = {
            combo: [as_a_cell(report.problem.space.by_role(combo).get(role, "")) for role in roles]
            for combo in report.table.combos
        }
        writer.writerows(
            [
                *labels[trial.combo],
                *[write(getattr(trial, column, name)) for column, write in _COLUMNS.items()],
                *(_number(trial.metrics.get(metric)) for metric in metrics),
                *(map(_number, trial.cost_bounds or (None, None)) if bounded else ()),
            ]
            for trial in report.table
        )
    return text.getvalue()
