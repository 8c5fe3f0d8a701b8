"""Moves down a lockfile's fallbacks while providers fail."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from os import PathLike
from typing import Any, TypeVar

from pytest_agentopt.runtime.applying import serving
from pytest_agentopt.runtime.locked import locked_choice
from pytest_agentopt.runtime.steps import Steps, take, take_async
from pytest_agentopt.wire.blame import Fault, blame

T = TypeVar("T")


_WORTH_A_FALLBACK = (Fault.PROVIDER, Fault.MODEL, Fault.FUNDS)
_logger = logging.getLogger("pytest_agentopt")


def failover(
    name: str,
    agent: Callable[[dict[str, Any]], T],
    path: str | PathLike[str] | None = None,
    *,
    first: dict[str, Any] | None = None,
    when: Callable[[Exception], bool] | None = None,
) -> T:
    """Calls `agent(combo)` with the locked combo, then with each fallback while providers fail.

    `first` is a combo to try before those, such as a router's choice. `when` says which errors
    move on: by default a provider's failure, a retired model or an account out of funds. Any
    other, or the last one, is raised.
    """
    reply: T = take(_steps(name, agent, path, first, when), "afailover")
    return reply


async def afailover(
    name: str,
    agent: Callable[[dict[str, Any]], Awaitable[T]],
    path: str | PathLike[str] | None = None,
    *,
    first: dict[str, Any] | None = None,
    when: Callable[[Exception], bool] | None = None,
) -> T:
    """`failover` for an async agent."""
    reply: T = await take_async(_steps(name, agent, path, first, when))
    return reply


def _steps(
    name: str,
    agent: Callable[[dict[str, Any]], Any],
    path: str | PathLike[str] | None,
    first: dict[str, Any] | None,
    when: Callable[[Exception], bool] | None,
) -> Steps[Any]:
    entry, _ = locked_choice(name, path)
    listed = [entry.typed(each) for each in (entry.combo, *entry.fallbacks)]
    combos = [first, *(each for each in listed if each != first)] if first else listed
    served = serving(name, entry, combos)
    failed: list[str] = []
    for combo in combos:
        try:
            with served(combo):
                return (yield partial(agent, combo))
        except Exception as error:
            if combo is combos[-1] or not (when or is_provider_failure)(error):
                if failed:
                    error.add_note(f"Tried before {dict(combo)}: {'; '.join(failed)}")
                raise
            # Only the type: a provider's message can quote the key or the query.
            failed.append(f"{dict(combo)} ({type(error).__name__})")
            _logger.warning("%s failed: trying the next fallback", failed[-1])
    return None


def is_provider_failure(error: BaseException) -> bool:
    """Whether the provider cannot serve this model now, whatever the request."""
    return blame(error) in _WORTH_A_FALLBACK
