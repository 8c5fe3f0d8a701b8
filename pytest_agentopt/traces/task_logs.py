"""Turns the tasks of a task log into datapoints. A log has each task's input, and no reply."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from pytest_agentopt.core.flakiness import PASSING_GRADE
from pytest_agentopt.core.secrets import masked
from pytest_agentopt.policies.log_lines import records_in
from pytest_agentopt.production.locked_evals import price_books, read_evals
from pytest_agentopt.production.task_table import TaskTable
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.locked import find_lock
from pytest_agentopt.runtime.served_task import without_keys
from pytest_agentopt.traces.datapoint import ImportedRow
from pytest_agentopt.traces.span import Skipped
from pytest_agentopt.traces.summary import Summary
from pytest_agentopt.traces.trace_filter import TraceFilter
from pytest_agentopt.wire.credentials import REDACTED

_EVENTS = ("task", "decision", "call", "outcome", "correction")


def is_a_task_log(path: Path) -> bool:
    with suppress(AgentoptError):  # A pipe is not tried, as it could not be read again.
        records = (each for _, each in records_in(path) if each) if path.is_file() else iter(())
        return next(records, {}).get("event") in _EVENTS
    return False


def datapoints_in(
    logs: Sequence[Path], wanted: TraceFilter, summary: Summary
) -> Iterator[ImportedRow]:
    """Yield a datapoint for each wanted task, with its last score from any of the logs."""
    locked = {}
    with suppress(AgentoptError):  # It only adds the user's own prices.
        locked = read_evals(find_lock(None)[0])
    with closing(TaskTable(logs, price_books(locked), keeps_text=True)) as table:
        for path in table.damaged_lines.elements():
            summary.skipped_records.add("the line is damaged", str(path))
        for task in table.rows("SELECT * FROM task ORDER BY time"):
            score = 0.0 if task["has_raised"] and task["score"] is None else task["score"]
            try:
                wanted.check(task["eval"], task["time"])
                if wanted.failed and (score is None or score >= PASSING_GRADE):
                    raise Skipped("it has no score" if score is None else "it did not fail")
                if not (text := json.loads(task["text"])):
                    raise Skipped("its input is not in the log. Give apply() text=")
            except Skipped as why:
                summary.skipped_traces.add(str(why), task["id"])
                continue
            fields = {
                "id": task["id"],
                "input": (text := masked(without_keys(text))),
                "combo": json.loads(task["combo"]),
                "score": score,
                "error": task["error"],
                "calls": task["calls"],
                "cost_usd": task["cost"] and round(task["cost"], 12),
            }
            notes = [f"cost_usd is null, as {task['why_unpriced']}"] * (task["cost"] is None)
            notes += [f"a key is replaced by {REDACTED}"] * (REDACTED in text)
            yield ImportedRow(fields, notes)
