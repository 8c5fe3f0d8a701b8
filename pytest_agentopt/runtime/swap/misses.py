"""Logs the calls that production makes as written, where a swap was meant for them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from pytest_agentopt.runtime.log import warn_once
from pytest_agentopt.runtime.swap.matching import Written
from pytest_agentopt.runtime.swap.task import Task

# An agent may have calls that are no role's, and roles that are rare. So a role counts as lost only
# after this many unmatched calls in a row, and ten times as many as ever came between its own.
# Both numbers are judgements.
LEAST_GAP = 30
TIMES_THE_LONGEST_GAP = 10


@dataclass
class _Gaps:
    """Counts of unmatched calls for one role: since its last match, and the most between two."""

    since_a_match: int = 0
    longest: int = 0


_gaps: defaultdict[tuple[str, str], _Gaps] = defaultdict(_Gaps)  # By eval and role.


def note_a_match(task: Task, role: str) -> None:
    gaps = _gaps[task.name, role]
    gaps.longest, gaps.since_a_match = max(gaps.longest, gaps.since_a_match), 0


def note_no_match(written: Written, in_force: Iterable[Task], others: Iterable[Task]) -> None:
    """Count a call that matched no role, and warn if that suggests a swap is being missed.

    `others` are the tasks of blocks that have ended, or whose generators are paused.
    """
    for task in in_force if written.generates_text else ():
        for role, (match, _) in task.roles.items():
            gaps = _gaps[task.name, role]
            gaps.since_a_match += 1
            if gaps.since_a_match >= max(LEAST_GAP, TIMES_THE_LONGEST_GAP * gaps.longest):
                warn_once(
                    f"{task.name}: the role {role!r} is matching no call, while other calls go as "
                    f"written. If its prompt has changed, correct {dict(match)} in the marker's "
                    "swap, and run: pytest --agentopt-rebase"
                )
    for task in others:
        for role, (match, _) in task.roles.items():
            if written.fits(match):
                where = (
                    "after the `with apply` block that started it had ended, or in a fork of it"
                    if task.is_over
                    else "outside a generator that has a `with apply` block open"
                )
                warn_once(
                    f"{task.name}: a call of {role!r} was not swapped, because it was made {where}."
                    f" To reach every call, use ApplyMiddleware or apply({task.name!r}).start()."
                )
