"""Judges a canary on the tasks that could have got either of its combos."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from math import sqrt

from pytest_agentopt.decision.canary import BlockLosses, CanaryAdvice, CanaryTest
from pytest_agentopt.production.locked_evals import LockedEval
from pytest_agentopt.production.task_table import TaskTable, encoded, pair_of

# Feedback is uneven if one combo gets it this many times as often as the other, and the gap is this
# many standard errors. Both are judgements.
_UNEVEN_TIMES = 1.5
_UNEVEN_STANDARD_ERRORS = 4
_COMPARED = "FROM task WHERE eval = ?1 AND pair = ?2"
_UNITS = f"""
SELECT is_challenger, avg({{value}}) {_COMPARED} AND {{which}}
GROUP BY unit, is_challenger ORDER BY min(time), unit
"""
_FEEDBACK = f"""
SELECT is_challenger, count(*), avg(graded * 1.0 / answered), total(graded) / total(answered) FROM (
    SELECT is_challenger, count(score) AS graded, count(*) AS answered
    {_COMPARED} AND NOT has_raised GROUP BY unit, is_challenger
) GROUP BY is_challenger
"""


@dataclass(frozen=True)
class CanaryStatus:
    locked: Mapping[str, str]
    challenger: Mapping[str, str]
    advice: CanaryAdvice
    tolerance: float
    tasks: int
    graded: int
    score_change: float | None
    worst_loss: float
    has_more_errors: bool
    tasks_needed: int | None
    # The locked combo's rate of feedback and the challenger's, if they differ much.
    uneven_feedback: tuple[float, float] | None


def canary_of(table: TaskTable, name: str, locked: LockedEval | None) -> CanaryStatus | None:
    """Return the status of the lockfile's challenger or, with no lockfile, of the log's last."""
    if (pair := _pair(table, name, locked)) is None:
        return None
    sums = f"SELECT count(*), sum(has_raised OR score NOTNULL), avg(share) {_COMPARED}"
    tasks, graded, share = table.rows(sums, name, pair).fetchone()
    if not tasks:
        return None
    feedback = {row[0]: row[1:] for row in table.rows(_FEEDBACK, name, pair)}
    rates = [feedback[arm][2] if arm in feedback else 1.0 for arm in (False, True)]

    def losses(value: str, which: str, *more: object) -> BlockLosses:
        units = table.rows(_UNITS.format(value=value, which=which), name, pair, *more)
        return BlockLosses.of(units)

    # Errors are sampled as often as other tasks get feedback. If they all counted, they would
    # outweigh the feedback, and a loss among the other tasks would look smaller than it is.
    sampled = "CASE WHEN has_raised THEN draw < iif(is_challenger, ?4, ?3) ELSE score NOTNULL END"
    test = CanaryTest(
        losses("coalesce(score, 0)", sampled, *rates),
        losses("NOT has_raised", "TRUE"),
        (locked and locked.expected.tolerance) or 0.0,
    )
    is_uneven = len(feedback) == 2 and _is_uneven(*feedback[False][:2], *feedback[True][:2])
    advice = CanaryAdvice.WAIT if is_uneven and test.advice is CanaryAdvice.PROMOTE else test.advice
    mean = test.scores.mean
    combos = (locked.choice.combo, locked.choice.challenger or {}) if locked else json.loads(pair)
    return CanaryStatus(
        combos[0],
        combos[1],
        advice,
        test.tolerance,
        tasks,
        graded,
        None if mean is None else 0.0 - mean,
        test.worst_loss,
        test.has_more_errors,
        test.tasks_needed(graded, share) if test.advice is CanaryAdvice.WAIT else None,
        (feedback[False][1], feedback[True][1]) if is_uneven else None,
    )


def _pair(table: TaskTable, name: str, locked: LockedEval | None) -> str | None:
    if locked:
        combo, challenger = locked.choice.combo, locked.choice.challenger
        return None if challenger is None else pair_of(encoded(combo), encoded(challenger))
    query = "SELECT pair FROM task WHERE eval = ? AND pair NOTNULL ORDER BY time DESC"
    return next((str(row["pair"]) for row in table.rows(query, name)), None)


def _is_uneven(units: int, rate: float, other_units: int, other_rate: float) -> bool:
    """Return whether two rates of feedback differ much, and by a two-proportion z-test."""
    pooled = (units * rate + other_units * other_rate) / (units + other_units)
    error = sqrt(max(pooled * (1 - pooled), 0.0) * (1 / units + 1 / other_units))
    low, high = sorted((rate, other_rate))
    return high >= _UNEVEN_TIMES * low and high - low > _UNEVEN_STANDARD_ERRORS * error
