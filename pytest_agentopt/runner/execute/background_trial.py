"""Runs a trial's function in the background, on a thread or as a task on a shared event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from operator import call
from typing import Any, NoReturn

from pytest_agentopt.core import real_time
from pytest_agentopt.runner import internals
from pytest_agentopt.runner.execute.attempt import PytestTrial
from pytest_agentopt.runner.execute.interference import (
    PATCHING_FIXTURES,
    REFUSE,
    NeedsSerial,
    thread_trouble,
    why_not_shared,
)
from pytest_agentopt.runner.execute.output import Output
from pytest_agentopt.wire.patches import Setting

_CANCEL_GRACE_S = 1.0


class BackgroundTrial:
    """The fixtures are still set up and torn down on the main thread, as pytest requires.

    Each trial has its own context for that, unless it `leads`. The leader builds the wide fixtures,
    whose context variables every later trial has to inherit.
    """

    def __init__(
        self, attempt: PytestTrial, on_done: Callable[["BackgroundTrial"], None], leads: bool
    ) -> None:
        self.attempt = attempt
        self.loop: asyncio.AbstractEventLoop | None = None
        self.task: asyncio.Task[None] | None = None
        self._on_done = on_done
        self._in_context: Callable[..., Any] = call if leads else contextvars.copy_context().run
        self._output = Output()
        self._error: BaseException | None = None
        self._put_back: Callable[[], None] | None = None
        self._give_up_at: float | None = None

    @property
    def in_background(self) -> bool:
        return self._put_back is not None

    def start(self) -> None:
        attempt, item = self.attempt, self.attempt.item
        internals.isolate_fixtures(item, self._vet_fixture)
        context = self._in_context(self._set_up)
        if context is None:
            return
        if attempt.own_loop:
            self.loop = attempt.own_loop().get_loop()
        else:
            self.loop = internals.shared_asyncio_loop(item)
        self._put_back = internals.lift_off_stack(item)
        context.run(self._output.claim_context)
        if self.loop:
            self.task = self.loop.create_task(self._run_task(), context=context)
        else:
            threading.Thread(target=context.run, args=[self._run_thread], daemon=True).start()

    def seconds_left(self) -> float:
        if self._give_up_at is not None:
            return self._give_up_at - real_time.monotonic()
        return self.attempt.deadline.seconds_left()

    def expire(self) -> bool:
        """Stop an overdue trial, and return whether to finish it without waiting for it to end."""
        if self._give_up_at is not None:
            return True
        self.attempt.eval_call.expire()
        self._give_up_at = real_time.monotonic() + _CANCEL_GRACE_S
        return not self.attempt.eval_call.is_async

    def finish(self) -> None:
        eval_call = self.attempt.eval_call
        eval_call.stop = eval_call.stop or thread_trouble(eval_call.error)
        if self._put_back:
            put_back, self._put_back = self._put_back, None
            put_back()
            self._output.add_to(self.attempt.item)
            error = None if eval_call.stop else self._error
            self._in_context(self.attempt.report_call, error)
        if not any(report.when == "teardown" for report in self.attempt.reports):
            self._in_context(self.attempt.tear_down)

    def _set_up(self) -> contextvars.Context | None:
        """Set up the fixtures, and return a context for the function, or None if it is not to run.

        The context is a copy, because teardown needs the original while a hung thread is in the
        copy.
        """
        with Setting(REFUSE, self._refuse):
            return contextvars.copy_context() if self.attempt.set_up() else None

    def _run_thread(self) -> None:
        try:
            self.attempt.item.runtest()
        except BaseException as error:
            self._error = error
        self._on_done(self)

    async def _run_task(self) -> None:
        try:
            await self.attempt.eval_call.run_async(**internals.call_arguments(self.attempt.item))
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            self._error = error
        self._on_done(self)

    def _vet_fixture(self, name: str) -> None:
        """Refuse a fixture that overlapping trials cannot use, so that the trial is run alone."""
        if self.in_background:
            self._refuse(f"it asks for the {name} fixture while it runs")
        if reason := why_not_shared(name):
            self._refuse(reason)
        if name in PATCHING_FIXTURES and name not in self.attempt.item.fixturenames:
            self._refuse(f"it uses {name}, which is process-wide")

    def _refuse(self, reason: str) -> NoReturn:
        stop = NeedsSerial(reason)
        self.attempt.eval_call.abandon(stop)
        raise stop
