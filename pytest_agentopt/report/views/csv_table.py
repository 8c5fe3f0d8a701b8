"""The trial table as CSV, which a spreadsheet can open and `replay` can read."""

import csv
import math
from io import StringIO

from pytest_agentopt.report.model import RunReport

_FIXED = ("datapoint", "score", "cost_usd", "latency_s")
_FURTHER = ("repeat", "end", "eval", "round", "spent_usd", "cause", "rerun_id")
_BOUNDS = ("cost_low_usd", "cost_high_usd")
# A spreadsheet would run such a cell. The apostrophe is here so that the guard can be undone.
_GUARDED = ("=", "+", "-", "@", "\t", "\r", "'")


def render(run: RunReport) -> str:
    roles = list(dict.fromkeys(role for each in run.evals for role in each.table.roles))
    metrics = sorted({name for each in run.evals for t in each.table for name in t.metrics})
    further = [f"trial:{name}" if name in roles else name for name in _FURTHER]
    bounded = any(trial.cost_bounds for each in run.evals for trial in each.table)
    last = [*(f"metric:{metric}" for metric in metrics), *(_BOUNDS if bounded else ())]
    text = StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_text, [*roles, *_FIXED, *further, *last]))
    for report in run.evals:
        name = _text(report.problem.name)
        labels = {
            combo: [_text(report.problem.space.by_role(combo).get(role, "")) for role in roles]
            for combo in report.table.combos
        }
        writer.writerows(
            [
                *labels[trial.combo],
                _text(trial.datapoint),
                _number(trial.score),
                _number(trial.cost_usd),
                _number(trial.latency_s),
                trial.repeat,
                trial.end.value,
                name,
                trial.round,
                _number(trial.spent_usd),
                _text(trial.cause),
                _text(trial.rerun_id),
                *(_number(trial.metrics.get(metric)) for metric in metrics),
                *(map(_number, trial.cost_bounds or (None, None)) if bounded else ()),
            ]
            for trial in report.table
        )
    return text.getvalue()


def _text(cell: str) -> str:
    return f"'{cell}" if cell.startswith(_GUARDED) else cell


def _number(value: float | None) -> str:
    return "" if value is None or value == math.inf else repr(float(value))
