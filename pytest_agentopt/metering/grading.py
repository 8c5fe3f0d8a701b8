"""Tracks a trial's judges and checks: their time, and whether they left it without a grade."""

from collections.abc import Iterator
from contextlib import contextmanager

from pytest_agentopt.core import real_time
from pytest_agentopt.core.calls import AGENT, JUDGE
from pytest_agentopt.metering.ledger import Bill, Ledger
from pytest_agentopt.metering.stops import TimedOut

# What code raises on reading a reply that is not as it expects.
_MISREADS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)


class Grading:
    """The state of one trial's judges and checks."""

    def __init__(self, ledger: Ledger) -> None:
        self.has_a_judge = False
        self.unusable_grade = ""  # It says what was wrong with the latest grade.
        self._ledger = ledger
        self._running = 0
        self._since: float | None = None
        self._earlier_s = 0.0
        self._raised: BaseException | None = None

    @property
    def running_s(self) -> float:
        """Return how long the judge or check that is now running has taken."""
        since = self._since
        return 0.0 if since is None else real_time.monotonic() - since

    @property
    def total_s(self) -> float:
        return self._earlier_s + self.running_s

    @property
    def asked_a_model(self) -> bool:
        return any(call.purpose == JUDGE for call in self._ledger.calls)

    @contextmanager
    def of(self, purpose: str) -> Iterator[None]:
        """Run the block as a judge or a check, and remember what a judge raises."""
        # Judges may run side by side, and their time is then counted once.
        self._running += 1
        self._since = self._since or real_time.monotonic()
        self.has_a_judge |= purpose == JUDGE
        try:
            with self._ledger.purpose(purpose):
                yield
        except BaseException as error:
            self._raised = error if purpose == JUDGE else self._raised
            raise
        finally:
            self._running -= 1
            self._earlier_s = self.total_s
            self._since = real_time.monotonic() if self._running else None

    def ran_out_of_time(self, bill: Bill) -> bool:
        """Return whether the trial timed out in grading, with the agent within its limit."""
        in_time = bill.latency_s <= (self._ledger.scope.limits.seconds or bill.latency_s)
        was_grading = self._since is not None or self._raised is not None
        return isinstance(bill.stop, TimedOut) and was_grading and in_time

    def explains(self, crash: BaseException, bill: Bill) -> bool:
        """Return whether a crash came from a judge, or from reading what a judge has just said."""
        if crash is self._raised:
            return True
        purposes = [call.purpose for call in bill.calls]
        return isinstance(crash, _MISREADS) and purposes[-1:] == [JUDGE] and AGENT in purposes
