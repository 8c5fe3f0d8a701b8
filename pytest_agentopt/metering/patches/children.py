"""Points the child processes of a trial at the gateway, or notes that one is not metered."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

from pytest_agentopt.metering.ledger import OWNER, owned_by
from pytest_agentopt.runtime.swap.context import APPLIED
from pytest_agentopt.wire.children import Redirect
from pytest_agentopt.wire.patches import Patches, Setting


def redirect_of_trial() -> Redirect | None:
    owner = OWNER.get()
    if owner is None:
        return None
    ledger = owner.ledger
    if ledger.redirect is None:
        ledger.started_child = True
        return None
    if ledger.closed:
        ledger.check()
        return None

    applied, in_branch = APPLIED.get(), owner._replace(in_branch=True)

    @contextmanager
    def as_the_trial() -> Iterator[None]:
        with ledger.clock.branching(), owned_by(in_branch), Setting(APPLIED, applied):
            yield

    return partial(ledger.redirect, ledger, as_the_trial)


def patch_multiprocessing(module: ModuleType, patches: Patches) -> None:
    def start(original: Callable[..., Any], process: Any) -> Any:
        if owner := OWNER.get():
            owner.ledger.started_child = True
        return original(process)

    patches.wrap(module.BaseProcess, "start", start)
