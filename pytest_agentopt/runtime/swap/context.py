"""Whose swaps are in force for the running code, and in the threads that it starts."""

from collections.abc import Callable
from contextvars import ContextVar
from enum import StrEnum
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from pytest_agentopt.runtime.swap.matching import Asked, Written
from pytest_agentopt.runtime.swap.task import Task
from pytest_agentopt.wire.patches import Patcher, Patches, Setting

THREAD_POOL_METHODS = (
    *("apply_async", "imap", "imap_unordered"),
    *("map", "map_async", "starmap", "starmap_async"),
)


class TrialsSwaps(Protocol):
    task: Task

    def note(self, written: Written) -> Asked: ...


class InTrial(Protocol):
    """Code that an eval is running."""

    @property
    def eval_name(self) -> str: ...
    @property
    def swaps(self) -> TrialsSwaps | None: ...


class Part(StrEnum):
    """What a call is to its step."""

    WHOLE = ""
    ESCALATED = "escalated"
    DRAFT = "draft"
    REDO = "redo"


class Routed(NamedTuple):
    """A call on its way down, for the meter to read."""

    task: Task | None
    role: str | None
    part: Part
    asked: Asked | None


TRIAL: ContextVar[InTrial | None] = ContextVar("agentopt_trial", default=None)
APPLIED: ContextVar[tuple[Task, ...]] = ContextVar("agentopt_applied", default=())  # Inmost first.
ROUTED: ContextVar[Routed | None] = ContextVar("agentopt_routed", default=None)


def _carrying(function: Callable[..., Any]) -> Callable[..., Any]:
    if not (tasks := APPLIED.get()):
        return function

    def carried(*args: Any, **kwargs: Any) -> Any:
        with Setting(APPLIED, tasks):
            return function(*args, **kwargs)

    return carried


def _start(original: Callable[..., None], thread: Any) -> None:
    if APPLIED.get():
        run = _carrying(thread.run)

        def run_once() -> None:
            vars(thread).pop("run", None)  # Or the thread would refer to itself for ever.
            run()

        thread.run = run_once
    original(thread)


def _in_no_task(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A pool's workers will serve other tasks too."""
    with Setting(APPLIED, ()):
        return original(*args, **kwargs)


def _submit(original: Callable[..., Any], pool: Any, job: Any, /, *args: Any, **kw: Any) -> Any:
    return _in_no_task(original, pool, _carrying(job), *args, **kw)


def _give(original: Callable[..., Any], pool: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
    return original(pool, _carrying(func), *args, **kwargs)


def _patch_thread_pools(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.ThreadPool, "__init__", _in_no_task)
    for name in THREAD_POOL_METHODS:
        patches.wrap(module.ThreadPool, name, _give)


THREAD_PATCHERS: dict[str, Patcher] = {
    "threading": lambda module, patches: patches.wrap(module.Thread, "start", _start),
    "concurrent.futures.thread": lambda module, patches: patches.wrap(
        module.ThreadPoolExecutor, "submit", _submit
    ),
    "multiprocessing.pool": _patch_thread_pools,
}
