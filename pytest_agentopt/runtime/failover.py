"""The lockfile's policies and fallbacks as production uses them. Needs no pytest and no NumPy."""

from collections.abc import Awaitable, Callable
from functools import lru_cache
from os import PathLike
from typing import Any, TypeVar

from pytest_agentopt.runtime.locked import locked_entry
from pytest_agentopt.runtime.outage import first_that_works
from pytest_agentopt.runtime.policy.plan import Plan
from pytest_agentopt.runtime.policy.policy import Policy
from pytest_agentopt.runtime.policy.policy_file import read_policy
from pytest_agentopt.runtime.policy.serving import Steps, take, take_async

T = TypeVar("T")

_read_once = lru_cache(maxsize=32)(read_policy)  # A reference holds its file's digest.


def load_policy(name: str, path: str | PathLike[str] | None = None) -> Policy:
    """The policy that is locked for the eval `name`. `path` is as for `locked`.

    Where none is locked, it always gives the fixed combo, so code that calls it keeps working
    when a later search finds that the policy no longer pays.
    """
    entry, lock_path = locked_entry(name, path)
    if entry.policy:
        return Policy(_read_once(entry.policy, lock_path), name)
    return Policy(Plan(tuple(entry.combo), tuple(entry.combo.values()), values=entry.values), name)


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
    entry, _ = locked_entry(name, path)
    listed = [entry.typed(each) for each in (entry.combo, *entry.fallbacks)]
    combos = [first, *(each for each in listed if each != first)] if first else listed
    return first_that_works(combos, agent, when)
