"""Sees the work that is given to `multiprocessing` and to process pools."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from pytest_agentopt.wire.patches import Patcher, Patches

POOL_METHODS = (
    *("apply_async", "imap", "imap_unordered"),
    *("map", "map_async", "starmap", "starmap_async"),
)


def process_patchers(
    on_process: Callable[[Any], object],
    on_job: Callable[[Any], Any],
    patch_thread_pools: Patcher,
) -> dict[str, Patcher]:
    """Return patchers that report new processes, and the jobs of process pools.

    `on_process` gets each process as it starts, and `on_job` returns what a pool is to run. Thread
    pools are in the same module as process pools, so their patcher is taken here too.
    """

    def start(original: Callable[..., Any], process: Any) -> Any:
        on_process(process)
        return original(process)

    def submit(original: Callable[..., Any], pool: Any, job: Any, /, *args: Any, **kw: Any) -> Any:
        return original(pool, on_job(job), *args, **kw)

    def patch_pools(module: ModuleType, patches: Patches) -> None:
        def give(original: Callable[..., Any], pool: Any, func: Any, *args: Any, **kw: Any) -> Any:
            job = func if isinstance(pool, module.ThreadPool) else on_job(func)
            return original(pool, job, *args, **kw)

        patch_thread_pools(module, patches)
        for name in POOL_METHODS:
            patches.wrap(module.Pool, name, give)

    return {
        "multiprocessing.process": lambda x, patches: patches.wrap(x.BaseProcess, "start", start),
        "concurrent.futures.process": lambda x, patches: patches.wrap(
            x.ProcessPoolExecutor, "submit", submit
        ),
        "multiprocessing.pool": patch_pools,
    }
