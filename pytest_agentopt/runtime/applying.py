"""Serves one task in production with the locked swaps."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.runtime.locked import locked_choice
from pytest_agentopt.runtime.lockfile import LockedChoice
from pytest_agentopt.runtime.swap import install
from pytest_agentopt.runtime.swap.candidates import Candidate, Escalate, name_of
from pytest_agentopt.runtime.swap.context import APPLIED, TRIAL
from pytest_agentopt.runtime.swap.step import Step
from pytest_agentopt.runtime.swap.task import Task, keys_for
from pytest_agentopt.wire.formats.base import WireFormat
from pytest_agentopt.wire.formats.registry import BUILT_IN, EMBEDDINGS

When = Callable[[Step], object]

_logger = logging.getLogger("pytest_agentopt")


def apply(
    name: str,
    path: str | PathLike[str] | None = None,
    *,
    when: When | Mapping[str, When] | None = None,
    combo: Mapping[str, Any] | None = None,
    formats: Iterable[WireFormat] = (),
) -> "Applied":
    """For `with` or `async with` around one task: its calls are swapped as the eval's were.

    `path` is as for `locked`. `when` is a locked `Escalate`'s function, or one for each role.
    `combo` serves in place of the locked one. `formats` are those that a plugin gave the eval.
    """
    return Applied(lambda: _task(name, lambda: locked_choice(name, path)[0], combo, when, formats))


@dataclass(eq=False)
class _Task(Task):
    """With what an `apply` inside it inherits."""

    combo: Mapping[str, Any] | None = None
    when: When | Mapping[str, When] | None = None
    began_by: object = None


class Applied:
    """Each entry is a task of its own, so threads and tasks may share one."""

    def __init__(self, begin: Callable[[], _Task]) -> None:
        self._begin = begin

    def __enter__(self) -> None:
        task = self._begin()
        task.began_by = self
        if task.roles:
            install.install()
        APPLIED.set((task, *APPLIED.get()))

    def __exit__(self, *exception: object) -> None:
        if own := next((task for task in _open_tasks() if task.began_by is self), None):
            own.is_over = True
            APPLIED.set(tuple(task for task in APPLIED.get() if task is not own))
            if own.swaps_children:
                install.gateway().revoke(own)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()


def serving(
    name: str, entry: LockedChoice | None, combos: Iterable[Mapping[str, Any]]
) -> Callable[[Mapping[str, Any]], AbstractContextManager[None]]:
    """What to enter around each of these combos. Fails now if any of them would later."""
    if entry is None or not entry.swaps:
        return lambda combo: nullcontext()
    for each in combos:
        _task(name, lambda: entry, each)
    return lambda combo: Applied(lambda: _task(name, lambda: entry, combo))


def _task(
    name: str,
    read: Callable[[], LockedChoice],
    combo: Mapping[str, Any] | None,
    when: When | Mapping[str, When] | None = None,
    formats: Iterable[WireFormat] = (),
) -> _Task:
    if (trial := TRIAL.get()) and trial.eval_name == name:
        return _Task(name, {}, (), _warn)  # The eval is trying its own combo.
    entry = read()
    if entry.combo and not entry.swaps:
        raise AgentoptError(
            f"{name} has no swap, so there is nothing to apply. Its agent takes its models as "
            f"arguments: get them with locked({name!r})."
        )
    formats = (*formats, *BUILT_IN, *EMBEDDINGS)
    if outer := next((x for x in _open_tasks() if x.name == name), None):
        combo, when = combo or outer.combo, when or outer.when
        formats = tuple(dict.fromkeys((*formats, *outer.formats)))
    combo = combo or entry.combo
    swaps = {} if entry.is_as_it_stands and entry.swaps.keys().isdisjoint(combo) else entry.swaps
    roles = {
        role: (swap.match, _with_function(role, _candidate(role, swap.candidates, combo), when))
        for role, swap in swaps.items()
    }
    keys = keys_for(candidate for _, candidate in roles.values())
    children = entry.children and bool(roles)
    if children:
        try:
            install.gateway()
        except ImportError:
            raise AgentoptError(f"{name} swaps its children's calls, which needs httpx.") from None
    return _Task(name, roles, formats, _warn, keys, children, combo=combo, when=when)


def _open_tasks() -> Iterator[_Task]:
    return (task for task in APPLIED.get() if isinstance(task, _Task) and not task.is_over)


def _candidate(role: str, known: Mapping[str, Candidate], combo: Mapping[str, Any]) -> Candidate:
    if role not in combo:
        raise AgentoptError(f"the combo has no candidate for the role {role!r}.")
    if (label := str(combo[role])) not in known:
        raise AgentoptError(
            f"the lockfile has an {unknown_name(role, label, known)} "
            "If the marker has it, run: pytest --agentopt-rebase"
        )
    return known[label]


def _with_function(role: str, plan: Candidate, when: When | Mapping[str, When] | None) -> Candidate:
    if not (isinstance(plan, Escalate) and plan.when):
        return plan
    if (function := when.get(role) if isinstance(when, Mapping) else when) is None:
        raise AgentoptError(
            f"{role} escalates when the function {name_of(plan.when)} says so, and a lockfile "
            "cannot hold a function. Run the task inside apply(..., when=that_function)."
        )
    return replace(plan, when=function)


def _warn(problem: str) -> None:
    _logger.warning("a swap is not as it was measured: %s", problem)
