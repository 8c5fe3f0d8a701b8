"""Runs several trials at once: as one ends, the next starts."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from pytest_agentopt.core import real_time
from pytest_agentopt.metering.stops import Stop, TrialOver
from pytest_agentopt.runner.execute.attempt import PytestTrial
from pytest_agentopt.runner.execute.background_trial import BackgroundTrial
from pytest_agentopt.runner.execute.interference import NeedsSerial

_LONGEST_WAIT_S = 1.0
_BLOCKED_LOOP_GRACE_S = 0.5
_UNWIND_S = 1.0
_LONGEST_HEAD_START_S = 0.5
_HEAD_START_POLL_S = 0.002


class TrialPool:
    """Keeps up to `width` trials in flight. It is `cold` until the eval has run in this process."""

    def __init__(
        self,
        width: int,
        attempts: Iterator[PytestTrial],
        on_finished: Callable[[PytestTrial], None],
        *,
        cold: bool,
    ):
        self._cold = cold
        self._head_start_until = 0.0
        self._wide_fixtures_built = False
        self._width = width
        self._attempts = attempts
        self._on_finished = on_finished
        self._running: dict[BackgroundTrial, None] = {}
        self._done: SimpleQueue[BackgroundTrial] = SimpleQueue()
        self._next_deadline_check = 0.0

    def run(self) -> None:
        try:
            while self._fill():
                self._wait_and_finish()
        finally:
            self._abandon_all(TrialOver("interrupted"))

    def _fill(self) -> bool:
        """Start trials while there is room, and return whether any is running."""
        while self._has_room() and (attempt := next(self._attempts, None)):
            trial = BackgroundTrial(attempt, self._done.put, leads=not self._wide_fixtures_built)
            self._running[trial] = None
            trial.start()
            if trial.in_background:
                if self._cold and not self._wide_fixtures_built:
                    self._head_start_until = real_time.monotonic() + _LONGEST_HEAD_START_S
                self._wide_fixtures_built = True
                deadline = real_time.monotonic() + trial.seconds_left()
                self._next_deadline_check = min(self._next_deadline_check, deadline)
            else:
                self._finish(trial)
        return bool(self._running)

    def _has_room(self) -> bool:
        """Return whether another trial may start. An eval's first is alone until it calls a model.

        Otherwise a whole pool builds the agent's lazy clients at once, and counts it as latency.
        """
        if (now := real_time.monotonic()) < self._head_start_until:
            ledgers = [trial.attempt.ledger for trial in self._running]
            if ledgers and not (ledgers[0].calls or ledgers[0].open_calls):
                self._next_deadline_check = now + _HEAD_START_POLL_S
                return False
            self._head_start_until = 0.0
        return len(self._running) < self._width

    def _wait_and_finish(self) -> None:
        seconds = max(self._next_deadline_check - real_time.monotonic(), 0)
        if next(iter(self._running)).loop:
            # It turns even while trials wait to be reported, so as not to hold up the others.
            self._turn_loop(seconds if self._done.empty() else 0)
            seconds = 0
        with suppress(Empty):
            trial = self._done.get(timeout=seconds)
            if trial in self._running:
                self._finish(trial)
        if real_time.monotonic() >= self._next_deadline_check:
            self._finish_overdue()

    def _finish_overdue(self) -> None:
        for trial in list(self._running):
            if trial.attempt.eval_call.running and trial.seconds_left() <= 0 and trial.expire():
                self._finish(trial)
        waits = [trial.seconds_left() for trial in self._running if trial.attempt.eval_call.running]
        limits = [trial.attempt.deadline.seconds or _LONGEST_WAIT_S for trial in self._running]
        self._next_deadline_check = real_time.monotonic() + min([_LONGEST_WAIT_S, *waits, *limits])

    def _turn_loop(self, seconds: float) -> None:
        """Run the shared event loop until one of its trials ends, or for `seconds`."""
        oldest = next(iter(self._running))
        loop, alarm = oldest.loop, oldest.attempt.alarm
        assert loop is not None
        tasks = [each.task for each in self._running if each.task and each.loop is loop]
        turn = asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        with alarm.set(seconds + _BLOCKED_LOOP_GRACE_S, self._break_into_blocked_loop):
            loop.run_until_complete(turn)
        if any(isinstance(each.attempt.eval_call.stop, _BlockedLoop) for each in self._running):
            self._abandon_all(_BlockedLoop())

    def _break_into_blocked_loop(self) -> None:
        """Interrupt blocking code, which would hold up and time out every trial on the loop."""
        overdue = [each for each in self._running if each.task and each.seconds_left() <= 0]
        running = overdue and asyncio.current_task(overdue[0].loop)
        if running:
            overdue[0].attempt.eval_call.stop = _BlockedLoop()
            raise _BlockedLoop

    def _finish(self, trial: BackgroundTrial) -> None:
        trial.finish()
        del self._running[trial]
        self._on_finished(trial.attempt)

    def _abandon_all(self, stop: Stop) -> None:
        """Stop every trial, give async ones a moment to unwind, and tear them all down."""
        for trial in self._running:
            trial.attempt.eval_call.abandon(stop)
        tasks = [each.task for each in self._running if each.task and not each.task.done()]
        for task in tasks:
            task.cancel()
        if tasks:
            tasks[0].get_loop().run_until_complete(asyncio.wait(tasks, timeout=_UNWIND_S))
        # An async trial on a thread must leave its loop before teardown can close that.
        deadline = real_time.monotonic() + _UNWIND_S
        bodies = [each.attempt.eval_call for each in self._running if not each.task]
        while (
            any(each.is_async and each.running for each in bodies)
            and real_time.monotonic() < deadline
        ):
            real_time.sleep(0.01)
        # One that was caught mid-phase is on top of pytest's stack, so it goes first.
        for trial in sorted(self._running, key=lambda each: each.in_background):
            self._finish(trial)


class _BlockedLoop(NeedsSerial):
    def __init__(self) -> None:
        super().__init__("it blocked the event loop for longer than a trial may take")
