"""Carries the owner of the running code into the threads and pools that it uses.

Tasks copy context variables by themselves. Only ours is carried into threads, so that the agent's
own behave as they do without us.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from pytest_agentopt.metering.ledger import OWNER, Owner, owned_by
from pytest_agentopt.wire.patches import Patches
from pytest_agentopt.wire.workers import POOL_METHODS


def _carrying(function: Callable[..., Any], owner: Owner | None) -> Callable[..., Any]:
    """Wrap a function so that it runs as `owner`, in whichever thread calls it."""
    owner = owner and owner._replace(in_branch=True)

    def carried(*args: Any, **kwargs: Any) -> Any:
        with owned_by(owner):
            return function(*args, **kwargs)

    return carried


def _as_branch(function: Callable[..., Any], owner: Owner | None) -> Callable[..., Any]:
    """Wrap a function as `_carrying` does, and have the trial's clock count it while it runs."""
    if owner is None:
        return _carrying(function, None)

    def counted(*args: Any, **kwargs: Any) -> Any:
        with owner.ledger.clock.branching():
            return function(*args, **kwargs)

    return _carrying(counted, owner)


def patch_threads(module: ModuleType, patches: Patches) -> None:
    def start(original: Callable[..., None], thread: Any) -> None:
        owner = OWNER.get()
        if owner is None:
            return original(thread)
        run = _as_branch(thread.run, owner)

        def run_once() -> None:
            vars(thread).pop("run", None)  # Otherwise the thread would refer to itself for ever.
            run()

        thread.run = run_once
        with owner.ledger.clock.branching():  # The caller may be about to start more.
            return original(thread)

    patches.wrap(module.Thread, "start", start)


def patch_executors(module: ModuleType, patches: Patches) -> None:
    def submit(original: Callable[..., Any], pool: Any, job: Any, /, *args: Any, **kw: Any) -> Any:
        owner = OWNER.get()
        if owner is None:
            return original(pool, job, *args, **kw)
        clock = owner.ledger.clock
        # One branch for the job until it has a future, and one for the caller, who may have more.
        # A worker that starts now will serve other trials too, so it has no owner.
        with clock.branching(), clock.branching(), owned_by(None):
            future = original(pool, _carrying(job, owner), *args, **kw)
            clock.branch(1)
        future.add_done_callback(lambda _: clock.branch(-1))
        return future

    patches.wrap(module.ThreadPoolExecutor, "submit", submit)


def patch_thread_pools(module: ModuleType, patches: Patches) -> None:
    def create(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        with owned_by(None):
            original(*args, **kwargs)

    def give(original: Callable[..., Any], pool: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        return original(pool, _as_branch(func, OWNER.get()), *args, **kwargs)

    patches.wrap(module.ThreadPool, "__init__", create)
    for name in POOL_METHODS:
        patches.wrap(module.ThreadPool, name, give)
