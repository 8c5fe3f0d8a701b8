"""Works out what production did, from its task logs and the lockfile."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pytest_agentopt.core.text import count, described, percent
from pytest_agentopt.decision.canary import CanaryAdvice
from pytest_agentopt.production.alerts import alerts_of
from pytest_agentopt.production.canary import CanaryStatus, canary_of
from pytest_agentopt.production.combos import Saving, ServedCombo, saving, served_combos
from pytest_agentopt.production.expected import Expected
from pytest_agentopt.production.locked_evals import LockedEval, price_books
from pytest_agentopt.production.task_table import TaskTable
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.served_task import labels

_STRAY_FEEDBACK = "SELECT count(DISTINCT id) FROM feedback WHERE id NOT IN (SELECT id FROM logged)"


@dataclass(frozen=True)
class EvalStatus:
    name: str
    first: datetime
    last: datetime
    combos: Sequence[ServedCombo]
    saving: Saving | None
    canary: CanaryStatus | None
    alerts: Sequence[str]
    notes: Sequence[str]
    locked: LockedEval | None

    @property
    def needs_attention(self) -> bool:
        return bool(self.alerts or (self.canary and self.canary.advice is CanaryAdvice.ROLL_BACK))


@dataclass(frozen=True)
class ProductionStatus:
    evals: Sequence[EvalStatus]
    notes: Sequence[str]


def status_of(
    logs: Sequence[Path], locked: Mapping[str, LockedEval], since: float = 0.0
) -> ProductionStatus:
    try:
        with closing(TaskTable(logs, price_books(locked), since)) as table:
            spans = table.rows("SELECT eval, min(time), max(time) FROM task GROUP BY eval")
            evals = [_eval(table, x, first, last, locked.get(x)) for x, first, last in list(spans)]
            [stray] = table.rows(_STRAY_FEEDBACK).fetchone()
    except sqlite3.OperationalError as error:
        raise AgentoptError(
            f"cannot sort the tasks in a temporary file: {error}. Set TMPDIR to a folder with room."
        ) from error
    notes = [
        f"{path}: left out {count(number, 'damaged line')}."
        for path, number in table.damaged_lines.items()
    ]
    if stray:
        notes.append(f"There is feedback for {count(stray, 'task')} that these logs do not have.")
    return ProductionStatus(evals, notes if evals else ["The logs have no tasks.", *notes])


def _eval(
    table: TaskTable, name: str, first: float, last: float, locked: LockedEval | None
) -> EvalStatus:
    expected = locked.expected if locked else Expected()
    combos, canary = served_combos(table, name, expected), canary_of(table, name, locked)
    alerts = list(alerts_of(table, name, locked))
    if canary and canary.uneven_feedback:
        of_locked, of_challenger = (percent(each, 0) for each in canary.uneven_feedback)
        alerts.append(
            f"Feedback is uneven: {of_challenger} of the challenger's tasks get it, and "
            f"{of_locked} of the locked combo's. Their scores may not be comparable."
        )
    references = (
        expected.current,
        None if expected.previous is None else labels(expected.previous),
        locked.choice.combo if locked else canary.locked if canary else None,
    )
    against = next((each for each in references if each is not None), None)
    return EvalStatus(
        name,
        datetime.fromtimestamp(first, UTC),
        datetime.fromtimestamp(last, UTC),
        combos,
        None if against is None else saving(combos, against, expected),
        canary,
        alerts,
        list(_notes(combos, canary, locked)),
        locked,
    )


def _notes(
    combos: Sequence[ServedCombo], canary: CanaryStatus | None, locked: LockedEval | None
) -> Iterator[str]:
    if locked is None:
        yield (
            "No lockfile has this eval, so there are no alerts on cost or errors, and a canary's "
            "tolerance is 0. Give --lock PATH."
        )
    elif locked.expected.tolerance is None:
        yield (
            "The lockfile lacks the eval's errors, and its tolerance, which is taken to be 0. "
            "To add them, run: pytest --agentopt-rebase"
        )
    if locked and locked.choice.challenger is not None and not canary:
        yield (
            f"The challenger, {described(locked.choice.challenger)}, has not been served beside "
            "the locked combo. To try it, give apply() a canary, such as 0.1."
        )
    for each in combos:
        if unpriced := each.totals.unpriced:
            yield (
                f"{described(each.combo)}: the cost of {unpriced:,} of {each.totals.tasks:,} is "
                f"unknown and left out, as {each.why_unpriced}"
            )
