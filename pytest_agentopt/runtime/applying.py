"""Serves production with the locked swaps: one task at a time, or the whole process."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from pytest_agentopt.runtime import canary as canaries
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.runtime.locked import find_lock, from_lock, version_of
from pytest_agentopt.runtime.lockfile import LockedChoice
from pytest_agentopt.runtime.log import warn_once
from pytest_agentopt.runtime.served_task import (
    CallLines,
    ServedTask,
    TaskLine,
    labels,
    mark_the_span,
)
from pytest_agentopt.runtime.swap import install
from pytest_agentopt.runtime.swap.candidates import Candidate, Escalate, Model, name_of
from pytest_agentopt.runtime.swap.context import (
    APPLIED,
    BOUND,
    STARTED,
    TRIAL,
    blocks_here,
    generator_entering,
)
from pytest_agentopt.runtime.swap.failed_streams import ResponseFailedError
from pytest_agentopt.runtime.swap.mends import Mend
from pytest_agentopt.runtime.swap.step import Step
from pytest_agentopt.runtime.swap.task import Task, keys_for
from pytest_agentopt.runtime.task_log import LogPath
from pytest_agentopt.wire.formats.base import WireFormat
from pytest_agentopt.wire.formats.registry import BUILT_IN, EMBEDDINGS

When = Callable[[Step], object]  # The type of an `Escalate`'s `when`.
OnStream = Callable[[ResponseFailedError | None], None]  # A listener, as for `Task.on_stream`.


def apply(
    name: str,
    path: str | PathLike[str] | None = None,
    *,
    when: When | Mapping[str, When] | None = None,
    combo: Mapping[str, Any] | None = None,
    formats: Iterable[WireFormat] = (),
    log: LogPath | None = None,
    text: str | None = None,
    canary: float | None = None,
    key: canaries.Key = None,
) -> "Applied":
    """Swap calls as the eval's were: all of them after `start()`, or one task's inside `with`.

    `path` is as for `locked`. `when` is a locked `Escalate`'s function, or one for each role.
    `combo` serves in place of the locked one. `formats` are those that a plugin gave the eval.

    `log` gets a line for each task, with the task's input if `text` gives it. `canary` is the share
    of tasks that get the lockfile's challenger, and tasks with the same `key` get the same combo.
    """
    canaries.check_share(canary)
    if canary and combo:
        raise AgentoptError("give apply() a canary or a combo, but not both.")
    if not isinstance(text, str | None):
        raise AgentoptError(f"text takes the task's input as a str, not {type(text).__name__}.")
    return Applied(name, path, combo, when, tuple(formats), _absolute(log), text, canary, key)


@dataclass(eq=False)
class _AppliedTask(Task):
    """The task of a `with apply` block. It keeps what a block nested inside it inherits."""

    combo: Mapping[str, Any] | None = None
    when: When | Mapping[str, When] | None = None
    served: ServedTask | None = None
    owns_its_line: bool = False  # If not, its block is a part of the task of a block round it.
    began_by: object = None  # The `Applied` whose block this is, until the block ends.
    # These generators' tasks were copied into the context, and leave it when this block ends.
    borrowed: Sequence[Task] = ()

    def keep_mends(self, role: str, model: Model, mends: tuple[Mend, ...]) -> None:
        super().keep_mends(role, model, mends)
        self.fail(
            f"{model.name} rejected a call of {role!r}, which was then sent with "
            f"{', '.join(map(str, mends))}. To measure and lock that, run: pytest --agentopt-rebase"
        )


@dataclass(eq=False)
class Applied:
    """What `apply` returns: a context manager that can also be started for the whole process.

    Each `with` is a task of its own, so threads and asyncio tasks may share one of these.
    """

    name: str
    path: str | PathLike[str] | None = None
    combo: Mapping[str, Any] | None = None
    when: When | Mapping[str, When] | None = None
    formats: Sequence[WireFormat] = ()
    log: Path | None = None
    text: str | None = None
    canary: float | None = None
    key: canaries.Key = None
    entry: LockedChoice | None = None  # If given, this is served in place of the lockfile's entry.
    on_stream: OnStream | None = None

    def start(self) -> None:
        """Apply the lock to every call of the process, until `stop`."""
        if self.canary or self.text is not None:
            raise AgentoptError(
                "canary and text are for a task, and start() cannot tell tasks apart. Use "
                f"ApplyMiddleware, or put each task inside `with apply({self.name!r}, ...):`."
            )
        if not self._is_being_evaluated():
            started = _WholeProcess(self)
            install.install()
            STARTED[self.name] = started

    def stop(self) -> None:
        started = STARTED.get(self.name)
        if isinstance(started, _WholeProcess) and started.began_by is self:
            del STARTED[self.name]

    def __enter__(self) -> ServedTask:
        task = self._new_task()
        task.began_by, task.generator = self, generator_entering(sys._getframe(1))
        if task.roles or task.on_stream or task.call_log:
            install.install(for_a_generator=bool(task.generator))
        if task.generator:
            BOUND[task.generator] = (task, *BOUND.get(task.generator, ()))
        else:
            outer = blocks_here()
            task.borrowed = [each for each in outer if each not in APPLIED.get()]
            APPLIED.set((task, *outer))
        assert task.served
        mark_the_span(self.name, task.combo or {}, task.served.id)
        return task.served

    def __exit__(self, kind: object = None, error: object = None, traceback: object = None) -> None:
        if not (own := next((x for x in _tasks_here() if x.began_by is self), None)):
            return
        own.is_over, own.began_by = True, None
        if not own.generator:
            APPLIED.set(tuple(x for x in APPLIED.get() if x is not own and x not in own.borrowed))
        elif rest := tuple(each for each in BOUND.pop(own.generator, ()) if each is not own):
            BOUND[own.generator] = rest
        if own.swaps_children:
            install.gateway().revoke(own)
        if own.served and own.owns_its_line:
            if isinstance(error, Exception):  # A task that is cancelled has not failed.
                own.served._line.error = type(error).__name__
            own.served._line.end()

    async def __aenter__(self) -> ServedTask:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__(*exception)

    def _is_being_evaluated(self) -> bool:
        """Return whether this is a trial of the same eval, whose combo must override the lock."""
        trial = TRIAL.get()
        return trial is not None and trial.eval_name == self.name

    def _new_task(self) -> _AppliedTask:
        if self._is_being_evaluated():
            line = TaskLine(self.name, None, {})
            line.is_a_trial = True
            return _AppliedTask(self.name, {}, (), _warn, served=ServedTask(self.combo or {}, line))
        key = canaries.digest_of(self.name, self.key)
        if self.entry:
            return self._block_for(self.entry, key)
        return from_lock(self.name, self.path, "apply", lambda x, _: self._block_for(x, key))

    def _block_for(self, entry: LockedChoice, key: str) -> _AppliedTask:
        """Return a block's task with its line, which is its own or that of a block round it."""
        combo, outer = self.combo or None, _open_task(self.name)
        details: dict[str, object] = {"key": key} if key else {}
        if self.canary:
            combo, of_canary = canaries.split(
                self.name, entry, self.canary, key, lambda each: self.task_for(entry, each)
            )
            details |= of_canary
        task = self.task_for(entry, combo)
        combo = task.combo or {}
        is_a_part = not (self.log or self.canary or (combo is self.combo and not self.entry))
        if is_a_part and outer and outer.served:
            task.served = outer.served
        else:
            line = TaskLine(self.name, _log_in_force(self.name, self.log), combo)
            line.text, line.details, line.is_a_trial = self.text, details, bool(TRIAL.get())
            typed = combo if combo is self.combo else entry.typed(labels(combo))
            task.served, task.owns_its_line = ServedTask(typed, line), True
            if outer and outer.served:
                line.take_over_from(outer.served._line)
        if (line := task.served._line).log:
            task.call_log = line
            line.details |= {"roles": list(task.roles)} if task.roles else {}
        return task

    def task_for(self, entry: LockedChoice, combo: Mapping[str, Any] | None) -> _AppliedTask:
        """Return a task that serves `entry`, with what it inherits from a block round it."""
        name, when, outer = self.name, self.when, _open_task(self.name)
        has_other_work = self.entry or self.log or self.canary is not None or outer
        if entry.combo and not entry.swaps and not has_other_work:
            raise AgentoptError(
                f"{name} has no swap, so there is nothing to apply. Its agent takes its models as "
                f"arguments: get them with locked({name!r})."
            )
        formats = (*self.formats, *(STARTED[name].formats if name in STARTED else _FORMATS))
        if outer:
            combo, when = outer.combo if combo is None else combo, when or outer.when
            formats = tuple(dict.fromkeys((*formats, *outer.formats)))
        combo = entry.combo if combo is None else combo
        may_be_unchanged = entry.is_as_it_stands or combo == entry.challenger
        is_unchanged = may_be_unchanged and entry.swaps.keys().isdisjoint(combo)
        roles = {
            role: (swap.match, _with_function(role, _candidate(role, swap.candidates, combo), when))
            for role, swap in ({} if is_unchanged else entry.swaps).items()
        }
        keys = keys_for(candidate for _, candidate in roles.values())
        if children := entry.children and bool(roles):
            _start_gateway(name)
        on_stream = self.on_stream or (outer.on_stream if outer else None)
        task = _AppliedTask(name, roles, formats, _warn, keys, children, combo=combo, when=when)
        task.mends, task.on_stream = entry.mends_in_use, on_stream
        return task


_FORMATS = (*BUILT_IN, *EMBEDDINGS)


class _WholeProcess:
    """A lock after `start()`. One task serves every call, and is remade when the file changes."""

    def __init__(self, applied: Applied) -> None:
        self.began_by, self.formats = applied, (*applied.formats, *_FORMATS)
        self._file, state = find_lock(applied.path, "apply()")
        self._version = version_of(state)
        self._task = self._read()

    def task(self) -> Task:
        with suppress(OSError):  # The file is being replaced.
            if (version := version_of(self._file.stat())) != self._version:
                self._task, self._version = self._read(), version
        mark_the_span(self._task.name, self._task.combo or {})
        return self._task

    def _read(self) -> _AppliedTask:
        return from_lock(self.began_by.name, self._file, "start", self._task_for)

    def _task_for(self, entry: LockedChoice, file: object) -> _AppliedTask:
        task = self.began_by.task_for(entry, self.began_by.combo or None)
        if log := self.began_by.log:
            combo, roles = labels(task.combo or {}), list(task.roles)
            task.call_log = CallLines(log, {"eval": task.name, "combo": combo, "roles": roles})
        for role, (_, candidate) in task.roles.items():
            if isinstance(candidate, Escalate):
                raise AgentoptError(
                    f"{role} escalates within a task, and start() cannot tell tasks apart. Use "
                    f"ApplyMiddleware, or put each task inside `with apply({task.name!r}):`."
                )
        return task


def serving(
    name: str,
    entry: LockedChoice | None,
    combos: Iterable[Mapping[str, Any]],
    on_stream: OnStream | None = None,
) -> Callable[[Mapping[str, Any]], AbstractContextManager[object]]:
    """Return a function that gives the context manager to enter round a run of a combo.

    Each of `combos` is tried at once, so that one which cannot be served fails before it is needed.
    """
    if entry is None or not (entry.swaps or on_stream):
        return lambda combo: nullcontext()

    def applied(combo: Mapping[str, Any]) -> Applied:
        return Applied(name, combo=combo, entry=entry, on_stream=on_stream)

    for each in combos:
        if not (block := applied(each))._is_being_evaluated():
            block.task_for(entry, each or None)
    return applied


@contextmanager
def one_task(name: str, log: LogPath | None, text: str | None) -> Iterator[TaskLine]:
    """Give the line of a task that runs several combos in turn, and swap nothing meanwhile.

    Inside a block of the same eval it is that block's task, unless it has another `log`.
    """
    outer, log = _open_task(name), _absolute(log)
    if outer and outer.served and log in (None, outer.served._line.log):
        outer.served.text = outer.served.text if text is None else text
        yield outer.served._line
    elif found := _log_in_force(name, log):
        with Applied(name, log=found, text=text, entry=LockedChoice({})) as task:
            yield task._line
    else:
        yield TaskLine(name, None, {})


def _log_in_force(name: str, own: Path | None) -> Path | None:
    """Return the log for a new task: its own, a block's round it or `start`'s. Trials have none."""
    if TRIAL.get():
        return None
    outer, started = _open_task(name), STARTED.get(name)
    of_a_block = outer.served._line.log if outer and outer.served else None
    of_the_process = started.began_by.log if isinstance(started, _WholeProcess) else None
    return own or of_a_block or of_the_process


def _absolute(log: LogPath | None) -> Path | None:
    return (log if isinstance(log, Path) else Path(log)).absolute() if log else None


def _open_task(name: str) -> _AppliedTask | None:
    return next((x for x in _tasks_here() if x.name == name and not x.is_over), None)


def _tasks_here() -> Iterator[_AppliedTask]:
    return (task for task in blocks_here() if isinstance(task, _AppliedTask))


def _start_gateway(name: str) -> None:
    try:
        install.gateway()
    except ImportError:
        raise AgentoptError(f"{name} swaps its children's calls, which needs httpx.") from None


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
    """Return the candidate with the user's `when` function in place of its stored name."""
    if not (isinstance(plan, Escalate) and plan.when):
        return plan
    if (function := when.get(role) if isinstance(when, Mapping) else when) is None:
        raise AgentoptError(
            f"{role} escalates when the function {name_of(plan.when)} says so, and a lockfile "
            "cannot hold a function. Run the task inside apply(..., when=that_function)."
        )
    return replace(plan, when=function)


def _warn(problem: str) -> None:
    warn_once(f"a swap is not as it was measured: {problem}")
