"""Keeps a trial's time limit, for pytest's runner and a script's alike."""

import math

from pytest_agentopt.core import real_time
from pytest_agentopt.metering.grading import Grading
from pytest_agentopt.metering.ledger import Ledger
from pytest_agentopt.metering.stops import TimedOut


class Deadline:
    """Counts the agent's real time, without our own queues or its judges.

    A judge can hang too, so each one may take only `judge_seconds`. With no `seconds`, there is no
    limit on either.
    """

    def __init__(
        self, ledger: Ledger, grading: Grading, seconds: float | None, judge_seconds: float | None
    ) -> None:
        self.seconds = seconds
        self.started: float | None = None
        self._ledger, self._grading, self._judge_seconds = ledger, grading, judge_seconds

    def start(self) -> None:
        self.started = real_time.monotonic()

    @property
    def elapsed_s(self) -> float:
        return 0.0 if self.started is None else real_time.monotonic() - self.started

    def seconds_left(self) -> float:
        if self.seconds is None:
            return math.inf
        used = self.elapsed_s - self._ledger.waited_s - self._grading.total_s
        judge_left = (self._judge_seconds or math.inf) - self._grading.running_s
        return min(self.seconds - used, judge_left)

    def stop(self) -> TimedOut:
        """Return the stop that ends a trial which has no time left."""
        return TimedOut(f"the trial passed its limit of {self.seconds:g} s")
