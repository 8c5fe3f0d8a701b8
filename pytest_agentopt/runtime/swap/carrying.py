"""Carries a block's tasks into the threads, pools and asyncio tasks that it starts."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from pytest_agentopt.runtime.log import warn_once
from pytest_agentopt.runtime.swap.context import APPLIED, BOUND, STARTED, blocks_here
from pytest_agentopt.wire.patches import Patcher, Patches, Setting
from pytest_agentopt.wire.workers import POOL_METHODS, process_patchers

_IS_MAKING_WORKERS = ContextVar("agentopt_making_workers", default=False)


def _carrying(function: Callable[..., Any], *, is_one_job: bool = True) -> Callable[..., Any]:
    """Wrap a function so that, in whichever thread it runs, it has the caller's tasks."""
    if not (tasks := blocks_here()):
        return function

    def carried(*args: Any, **kwargs: Any) -> Any:
        # A job may switch to a copy of its caller's context, which lacks a generator's tasks. A
        # whole thread is not bound to them, because it may switch to other callers' contexts too.
        if is_one_job and any(task.generator for task in tasks):
            BOUND[sys._getframe()] = tasks
        try:
            with Setting(APPLIED, tasks):
                return function(*args, **kwargs)
        finally:
            BOUND.pop(sys._getframe(), None)

    return carried


def _start(original: Callable[..., None], thread: Any) -> None:
    """Stand in for `Thread.start`, and give the thread the tasks of the code that starts it."""
    if blocks_here() and not _IS_MAKING_WORKERS.get():
        run = _carrying(thread.run, is_one_job=False)

        def run_once() -> None:
            vars(thread).pop("run", None)  # Or the thread would refer to itself for ever.
            run()

        thread.run = run_once
    original(thread)


def _in_no_task(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `original` so that the threads it starts get no task. A pool's workers serve many."""
    with Setting(_IS_MAKING_WORKERS, True):
        return original(*args, **kwargs)


def _submit(original: Callable[..., Any], pool: Any, job: Any, /, *args: Any, **kw: Any) -> Any:
    return _in_no_task(original, pool, _carrying(job), *args, **kw)


def _give(original: Callable[..., Any], pool: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
    """Stand in for a method of multiprocessing's `ThreadPool`, and carry the tasks into its job."""
    return original(pool, _carrying(func), *args, **kwargs)


def _patch_thread_pools(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.ThreadPool, "__init__", _in_no_task)
    for name in POOL_METHODS:
        patches.wrap(module.ThreadPool, name, _give)


def _warn_of_a_process(work: Any) -> Any:
    """Warn if work that goes to another process will lose its swaps, and return the work.

    Only a fork inherits a started lock, and no process inherits a block.
    """
    names = [task.name for task in blocks_here() if task.roles and not task.is_over]
    if STARTED and not names:
        processes = sys.modules["multiprocessing"]
        method = processes.get_start_method(allow_none=True) or processes.get_all_start_methods()[0]
        names = [] if method == "fork" else list(STARTED)
    for name in names:
        warn_once(
            f"{name} gave work to another process, whose calls are not swapped. If that calls a "
            f"model, run apply({name!r}).start() in it, as in a pool's initializer."
        )
    return work


def _create_task(original: Callable[..., Any], loop: Any, coro: Any, **options: Any) -> Any:
    """Stand in for `loop.create_task`, and bind a generator's tasks to the new coroutine too."""
    bound = tuple(task for task in blocks_here() if task.generator) if BOUND else ()
    if not bound or (frame := getattr(coro, "cr_frame", None)) is None:
        return original(loop, coro, **options)
    BOUND[frame] = bound
    created = original(loop, coro, **options)
    created.add_done_callback(lambda _: BOUND.pop(frame, None))
    return created


def _run_sync(original: Callable[..., Any], func: Any, *args: Any, **kwargs: Any) -> Any:
    return original(_carrying(func) if BOUND else func, *args, **kwargs)


THREAD_PATCHERS: dict[str, Patcher] = {
    "threading": lambda module, patches: patches.wrap(module.Thread, "start", _start),
    "concurrent.futures.thread": lambda module, patches: patches.wrap(
        module.ThreadPoolExecutor, "submit", _submit
    ),
    **process_patchers(_warn_of_a_process, _warn_of_a_process, _patch_thread_pools),
}
# These libraries copy the context themselves. They need patching only once a generator has a block,
# because its tasks are not in the context.
GENERATOR_PATCHERS: dict[str, Patcher] = {
    "asyncio.base_events": lambda module, patches: patches.wrap(
        module.BaseEventLoop, "create_task", _create_task
    ),
    "uvloop": lambda module, patches: patches.wrap(module.Loop, "create_task", _create_task),
    "anyio.to_thread": lambda module, patches: patches.wrap(module, "run_sync", _run_sync),
}
