"""Runs an agent with each of a lockfile's fallbacks in turn, while providers fail."""

from collections.abc import Awaitable, Callable
from functools import partial
from os import PathLike
from typing import Any, TypeVar

from pytest_agentopt.runtime.applying import one_task, serving
from pytest_agentopt.runtime.locked import from_lock
from pytest_agentopt.runtime.lockfile import LockedChoice
from pytest_agentopt.runtime.log import logger
from pytest_agentopt.runtime.served_task import TaskLine
from pytest_agentopt.runtime.steps import Steps, take, take_async
from pytest_agentopt.runtime.swap.failed_streams import ResponseFailedError
from pytest_agentopt.runtime.task_log import LogPath
from pytest_agentopt.wire.blame import Fault, blame

T = TypeVar("T")


_WORTH_A_FALLBACK = (Fault.PROVIDER, Fault.MODEL, Fault.FUNDS)


def failover(
    name: str,
    agent: Callable[[dict[str, Any]], T],
    path: str | PathLike[str] | None = None,
    *,
    first: dict[str, Any] | None = None,
    when: Callable[[Exception], bool] | None = None,
    log: LogPath | None = None,
    text: str | None = None,
) -> T:
    """Call `agent(combo)` with the locked combo, then with each fallback while providers fail.

    `first` is a combo to try before those, such as a router's choice. `when` says which errors
    move on: by default a provider's failure, a retired model or an account out of funds. Any
    other, or the last one, is raised. `log` and `text` are as for `apply`, and each combo that is
    tried gets a line.
    """
    with one_task(name, log, text) as line:
        reply: T = take(_steps(name, agent, path, first, when, line), "afailover")
    return reply


async def afailover(
    name: str,
    agent: Callable[[dict[str, Any]], Awaitable[T]],
    path: str | PathLike[str] | None = None,
    *,
    first: dict[str, Any] | None = None,
    when: Callable[[Exception], bool] | None = None,
    log: LogPath | None = None,
    text: str | None = None,
) -> T:
    """Do the same as `failover`, for an async agent."""
    with one_task(name, log, text) as line:
        reply: T = await take_async(_steps(name, agent, path, first, when, line))
    return reply


def _steps(
    name: str,
    agent: Callable[[dict[str, Any]], Any],
    path: str | PathLike[str] | None,
    first: dict[str, Any] | None,
    when: Callable[[Exception], bool] | None,
    line: TaskLine,
) -> Steps[Any]:
    """Try each combo in turn, for `failover` and `afailover` alike."""
    streams: list[ResponseFailedError | None] = []

    def prepared(entry: LockedChoice, file: object) -> tuple[list[dict[str, Any]], Any]:
        listed = [entry.typed(each) for each in (entry.combo, *entry.fallbacks)]
        lead = first or (entry.typed(line.combo) if line.has_the_challenger else listed[0])
        combos = [lead, *(each for each in listed if each != lead)]
        return combos, serving(name, entry, combos, streams.append)

    combos, served = from_lock(name, path, "failover", prepared)
    moves_on, failed = when or is_provider_failure, list[str]()
    for combo in combos:
        streams[:], is_last = [None], combo is combos[-1]
        line.serve(combo)
        try:
            with served(combo):
                reply = yield partial(agent, combo)
            # The agent may have taken a failed stream for an empty answer.
            if is_last or not (cause := streams[-1]) or not moves_on(cause):
                return reply
            kind = type(cause).__name__
        except Exception as error:
            if is_last or not any(each and moves_on(each) for each in (error, streams[-1])):
                if failed:
                    error.add_note(f"Tried before {dict(combo)}: {'; '.join(failed)}")
                raise
            kind = type(error).__name__
        # Only the type is kept, as a provider's message can quote the key or the query.
        failed.append(f"{dict(combo)} ({kind})")
        line.start_again(kind)
        logger.warning("%s failed: trying the next fallback", failed[-1])
    return None


def is_provider_failure(error: BaseException) -> bool:
    """Return whether the provider cannot serve this model at present, whatever the request."""
    return (
        blame(error.body if isinstance(error, ResponseFailedError) else error) in _WORTH_A_FALLBACK
    )
