"""Runs an eval's function for one trial: it owns the calls, times it and keeps what it raised."""

import asyncio
import contextvars
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from inspect import iscoroutinefunction
from numbers import Real
from typing import Any

import pytest

from pytest_agentopt.metering.deadline import Deadline
from pytest_agentopt.metering.ledger import Ledger
from pytest_agentopt.metering.recorder import TrialRecorder
from pytest_agentopt.metering.stops import Stop


class EvalCall:
    """Wraps the function itself, since async plugins run it in a context of their own choosing."""

    def __init__(
        self,
        function: Callable[..., Any],
        ledger: Ledger,
        recorder: TrialRecorder,
        deadline: Deadline,
        *,
        raises: bool,
    ) -> None:
        self.is_async = iscoroutinefunction(function)
        self.deadline = deadline
        self.error: BaseException | None = None
        self.stop: Stop | None = None
        self.running = False
        self.duration = 0.0
        self._function = function
        self._ledger = ledger
        self._recorder = recorder
        self._raises = raises
        self._task: asyncio.Task[Any] | None = None
        self._subtest_errors: list[BaseException] = []

    def as_test_function(self, own_loop: Callable[[], asyncio.Runner] | None) -> Callable[..., Any]:
        """Return the wrapper for pytest to call. It runs an async eval on any `own_loop`."""

        async def for_async_plugin(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return await self.run_async(*args, **kwargs)

        def for_pytest(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if own_loop:
                running = self.run_async(*args, **kwargs)
                return own_loop().run(running, context=contextvars.copy_context())
            with self._watched():
                return self._checked(self._function(*args, **kwargs))

        wrapper = for_async_plugin if self.is_async and not own_loop else for_pytest
        return functools.wraps(self._function)(wrapper)

    async def run_async(self, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            self._task = asyncio.current_task()
        except RuntimeError:
            self._task = None  # The eval runs under trio.
        with self._watched():
            return self._checked(await self._function(*args, **kwargs))

    @contextmanager
    def subtest(self, msg: str | None = None, **params: object) -> Iterator[None]:
        """Stand in for `subtests.test`: the function goes on, and then ends in the failure."""
        try:
            yield
        except (pytest.skip.Exception, pytest.xfail.Exception):
            pass
        except (Exception, pytest.fail.Exception) as error:
            self._subtest_errors.append(error)

    def expire(self) -> None:
        self.abandon(self.deadline.stop())

    def abandon(self, stop: Stop) -> None:
        """Refuse the trial's further calls, and cancel it if it is a task."""
        self.stop = self.stop or stop
        self._ledger.abandon(self.stop)
        if self.running:
            self.duration = self.deadline.elapsed_s
        if self._task and not (loop := self._task.get_loop()).is_closed():
            # Closing a loop waits for its executor, where this trial may have a hung thread.
            loop.set_default_executor(ThreadPoolExecutor())
            loop.call_soon_threadsafe(self._task.cancel)

    def on_alarm(self) -> None:
        __tracebackhide__ = True
        if not self.running or self.deadline.seconds_left() > 0:
            return
        # A task is asked first, so that it unwinds. Only blocking code needs the exception.
        can_ask = self._task is not None and self.stop is None
        self.expire()
        if self.stop and not can_ask:
            raise self.stop

    @contextmanager
    def _watched(self) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            with self._ledger.owning(), self._ledger.timing():
                self.deadline.start()
                self.running = True
                try:
                    yield
                finally:
                    self.running, self.duration = False, self.deadline.elapsed_s
        except (KeyboardInterrupt, GeneratorExit, pytest.exit.Exception):
            raise
        except BaseException as error:
            # asyncio delivers Ctrl-C by cancelling the task.
            cancelled = isinstance(error, asyncio.CancelledError)
            if cancelled and not self.stop and self._task and self._task.cancelling():
                raise
            self.error = error
            if self._raises:
                raise

    def _checked(self, result: Any) -> Any:
        """Raise a subtest's failure, and refuse a returned score, which would count as a pass."""
        __tracebackhide__ = True
        if self._subtest_errors:
            raise self._subtest_errors[0]
        if isinstance(result, Real) or type(result).__name__ in ("bool", "bool_"):
            raise self._recorder.misuse(
                f"the eval returned {result!r}, and any return counts as a right answer."
                " Use assert, or trial.score(...) for a grade."
            )
        return result
