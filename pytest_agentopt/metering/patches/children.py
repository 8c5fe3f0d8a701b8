"""Points the child processes of a trial at the gateway, or notes that one is not metered."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pytest_agentopt.metering.ledger import OWNER, owned_by
from pytest_agentopt.metering.stops import CannotSwap
from pytest_agentopt.runtime.swap.context import APPLIED, blocks_here
from pytest_agentopt.wire.children import Redirect
from pytest_agentopt.wire.patches import Setting


def redirect_of_trial() -> Redirect | None:
    """Return what points a new child process at the gateway, or None to leave the child alone."""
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

    applied, in_branch = blocks_here(), owner._replace(in_branch=True)

    @contextmanager
    def as_the_trial() -> Iterator[None]:
        with ledger.clock.branching(), owned_by(in_branch), Setting(APPLIED, applied):
            yield

    def fail(problem: str) -> None:
        ledger.stop = ledger.stop or CannotSwap(problem)

    return partial(ledger.redirect, ledger, as_the_trial, fail)
