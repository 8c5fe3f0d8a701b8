"""Tracks a trial's judges and checks: their time, and whether they left it without a grade."""

from collections.abc import Iterator
from contextlib import contextmanager

from pytest_agentopt.core import real_time
from pytest_agentopt.core.calls import AGENT, JUDGE, Call
from pytest_agentopt.metering.ledger import Bill, Ledger
from pytest_agentopt.metering.stops import TimedOut
from pytest_agentopt.wire.formats.framing import parse
from pytest_agentopt.wire.formats.transcript import messages_in

# What code raises on reading a reply that is not as it expects.
_MISREADS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
# A limit of so few tokens asks for a bare verdict, such as "YES", and reaching it is no failure.
_BARE_VERDICT_TOKENS = 16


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

    @property
    def is_cut_off(self) -> bool:
        """Return whether a token limit cut a judge's reply short, and no later try replaced it."""
        replies = [each for each in self._ledger.answers if each.call.purpose == JUDGE]
        if not any(_is_cut_off(each.call) for each in replies):
            return False
        latest = {messages_in(parse(each.request) or {}): each.call for each in replies}
        return any(map(_is_cut_off, latest.values()))

    def discard_verdicts(self, request: bytes | None = None) -> None:
        """Keep the judges' replies, or those to one request, from being replayed."""
        for each in list(self._ledger.answers):
            if each.call.purpose == JUDGE and request in (None, each.request):
                self._ledger.discard(each)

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


def _is_cut_off(call: Call) -> bool:
    return call.hit_token_limit and not (call.tokens and call.tokens.output <= _BARE_VERDICT_TOKENS)
