"""Lets logic be written once, as a generator, for both plain and async callers.

The generator yields each function that it wants called. `take` calls it, and `take_async` also
awaits its result.
"""

import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from pytest_agentopt.runtime.errors import AgentoptError

T = TypeVar("T")
Steps = Generator[Callable[[], Any], Any, T]
"""Yields the user's functions to call, and is sent what they return or thrown what they raise."""


def take(steps: Steps[T], async_twin: str = "") -> T:
    """Run the steps and return their result. If given a coroutine, point to `async_twin`."""
    try:
        step = next(steps)
        while True:
            try:
                value = step()
            except Exception as error:
                step = steps.throw(error)
                continue
            if inspect.iscoroutine(value):
                value.close()
                raise AgentoptError(f"got a coroutine. Use `await {async_twin}(...)` for those.")
            step = steps.send(value)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    finally:
        steps.close()  # It must close in the context where it set its context variables.


async def take_async(steps: Steps[T]) -> T:
    """Run the steps, awaiting each result that is awaitable, and return their result."""
    try:
        step = next(steps)
        while True:
            try:
                value = step()
                if inspect.isawaitable(value):
                    value = await value
            except Exception as error:
                step = steps.throw(error)
            else:
                step = steps.send(value)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    finally:
        steps.close()
