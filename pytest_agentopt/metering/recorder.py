"""Records what an eval says about its trial, and decides what the trial's end means."""

import hashlib
import math
import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from inspect import isawaitable
from typing import Any, SupportsFloat

from pytest_agentopt.core.calls import AGENT, JUDGE
from pytest_agentopt.core.trial import Check, End, Job, Trial
from pytest_agentopt.metering import stops
from pytest_agentopt.metering.grading import Grading
from pytest_agentopt.metering.ledger import Bill, Ledger
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.wire.blame import SHARED_CLIENT_FIX, is_on_the_wrong_loop

MAX_TEXT = 4000  # Reports keep this many characters of an output or a message.
_ROUNDING = 1e-5  # A grade may be this far outside 0 to 1, as a cosine in single precision can.

_STOP_ENDS = {
    stops.BudgetSpent: End.OUT_OF_BUDGET,
    stops.CacheMiss: End.UNCACHED,
    stops.CannotSwap: End.FATAL,
    stops.LimitPassed: End.OVER_LIMIT,
    stops.OutOfFunds: End.OUT_OF_FUNDS,
    stops.StoreFailed: End.FATAL,
}
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # pytest colours an assertion's diff on a terminal.
_CRASHED_FIRST = "the agent raised before any model call was seen. Fix that error."
_SCORED_ZERO = {End.AGENT_ERROR, End.OVER_LIMIT, End.PROVIDER_ERROR}


class TrialRecorder:
    """What an eval can say about the trial that it is running."""

    def __init__(self, job: Job, ledger: Ledger, redact: Callable[[str], str] = str) -> None:
        self._job = job
        self._ledger = ledger
        self._redact = redact
        self._score: float | None = None
        self._metrics: dict[str, float] = {}
        self._lost_metrics: set[str] = set()
        self._checks: dict[str, float] = {}
        self._output = ""
        self._answer: str | None = None
        self._misuse = ""
        self.grading = Grading(ledger)

    def score(self, grade: SupportsFloat) -> None:
        """Grade the trial from 0 to 1, in place of pass or fail."""
        rule = "trial.score takes a finite number from 0 to 1"
        self.take_grade(grade, rule, self.grading.has_a_judge)

    def metric(self, name: str, value: SupportsFloat) -> None:
        """Record a number of your own, for the reports and the gate."""
        if _is_nan(value):
            self._ledger.warn(f"the metric {name!r} was NaN, and is left out.")
            self._lost_metrics.add(str(name))
        else:
            self._metrics[str(name)] = self._number(f"trial.metric({name!r})", value)

    def output(self, text: object) -> None:
        """Keep the agent's output for the report."""
        self._output = str(text)

    def answer(self, text: object) -> None:
        """Give the final answer, by which a cascade sees whether two combos agree."""
        self._answer = "" if text is None else str(text)

    def check(self, name: str, verdict: SupportsFloat | Callable[[], Any]) -> Any:
        """Record what a cascade's check says: true or false, or a confidence.

        Given a function, this calls it and charges its model calls to the check. If the function is
        async, await the result.
        """
        if callable(verdict):
            with self.grading.of(f"check:{name}"):
                verdict = verdict()
        if isawaitable(verdict):
            return self._await_check(name, verdict)
        self._checks[name] = self._number(f"trial.check({name!r})", verdict)
        return verdict

    def judge(self) -> AbstractContextManager[None]:
        """Mark a block as grading.

        Its calls count as spend, but neither they nor its errors count against the agent.
        """
        return self.grading.of(JUDGE)

    def role(self, name: str) -> AbstractContextManager[None]:
        """Give the calls inside the block to this role."""
        return self._ledger.role(name)

    def add_cost(self, usd: SupportsFloat) -> None:
        """Add a cost that HTTP cannot show."""
        amount = self._number("trial.add_cost", usd)
        if amount < 0:
            raise self.misuse(f"trial.add_cost takes USD of 0 or more, not {usd!r}")
        self._ledger.add_cost(amount)

    def take_grade(self, grade: object, rule: str, is_a_judges: bool) -> float | None:
        """Set the score, and return it, or None if the grade is unusable.

        A NaN, or a judge's unusable grade, leaves this one trial ungraded. Any other unusable grade
        is a mistake in the eval, and raises an error that states `rule`.
        """
        number = _as_float(grade)
        if number is not None and -_ROUNDING <= number <= 1 + _ROUNDING:
            self._score, self.grading.unusable_grade = min(max(0.0, number), 1.0), ""
        elif is_a_judges or _is_nan(grade):
            self._score, self.grading.unusable_grade = None, f"{rule}, not {grade!r:.80}"
        else:
            raise self.misuse(f"{rule}, not {grade!r:.80}")
        return self._score

    def misuse(self, message: str) -> AgentoptError:
        """Return an error to raise, and mark the eval as wrong.

        That ends the run even if the error is swallowed.
        """
        self._misuse = self._misuse or message
        return AgentoptError(message)

    def finish(self, error: BaseException | None, end: End | None = None) -> Trial:
        """Close the ledger, and return the finished trial.

        Give `end` where only the caller can tell what the error means.
        """
        bill = self._ledger.close()
        end, cause, message = self._final_end(bill, error, end or _end_of(error))
        scores = {End.PASSED: 1.0, End.WRONG: 0.0}
        score = 0.0 if end in _SCORED_ZERO else scores.get(end)
        if end in scores and self._score is not None:
            score = self._score
            end = end if score else End.WRONG  # A grade of zero is no pass, whatever the asserts.
        bad_verdict = end is End.UNGRADED and not (bill.failed_models or bill.stop)
        bad_verdict = bad_verdict and any(x.call.purpose == JUDGE for x in self._ledger.answers)
        if bad_verdict:
            self.grading.discard_verdicts()
        self._ledger.answers.clear()
        crashed_first = end is End.AGENT_ERROR and bill.cost_usd is None and not bill.calls
        return Trial(
            self._job.combo,
            self._job.datapoint,
            end,
            score,
            bill.cost_usd,
            bill.latency_s,
            bill.spent_usd,
            self._job.repeat,
            cause=self._for_report(cause),
            message=self._for_report(message),
            unknown_cost=_CRASHED_FIRST if crashed_first else bill.unknown_cost,
            output=self._for_report(self._output),
            answer=self._comparable_answer(),
            metrics=self._metrics,
            checks={name: _check(bill, name, value) for name, value in self._checks.items()},
            calls=bill.calls,
            refusal=bill.refusal if end is End.REFUSED else None,
            warnings=bill.warnings,
            cost_bounds=bill.cost_bounds,
            failed_models=bill.failed_models,
            unseen=bill.unseen,
            started_child=bill.started_child,
            has_a_bad_verdict=bad_verdict,
            lost_metrics=frozenset(self._lost_metrics - self._metrics.keys()),
            mends=bill.mends,
            checked=bill.checked,
            added_grading_usd=sum(x for purpose, x in bill.added_usd.items() if purpose != AGENT),
            added_usd=bill.added_usd.get(AGENT),
            failed_alone=end is End.PROVIDER_ERROR and self._others_are_answered(bill),
        )

    def _final_end(self, bill: Bill, error: BaseException | None, end: End) -> tuple[End, str, str]:
        """Return how the trial ended, a short cause and a message.

        The order of the tests decides who is blamed when several things went wrong.
        """
        if end is End.INTERRUPTED:
            return end, "", "interrupted"
        if self._misuse:
            return End.FATAL, "usage error", self._misuse
        if self.grading.ran_out_of_time(bill):
            return End.UNGRADED, "timed out", "grading it took too long"
        stop = bill.stop or error
        for kind, stop_end in _STOP_ENDS.items():
            if isinstance(stop, kind):
                return stop_end, "passed a limit" if kind is stops.LimitPassed else "", str(stop)
        # An agent may swallow the provider's error and hand on an empty answer.
        full_marks = end is End.PASSED and self._score in (None, 1.0)
        own_fault = bill.own_fault or (str(error) if is_on_the_wrong_loop(error) else "")
        if own_fault and not full_marks:
            fix = f" {SHARED_CLIENT_FIX}" if "loop" in own_fault else ""
            return End.FATAL, "usage error", f"the eval's own code broke a call: {own_fault}.{fix}"
        if bill.refusal and not full_marks and self._others_are_answered(bill):
            message = bill.refusal.message
            end = End.UNGRADED if message == bill.judge_failure else End.AGENT_ERROR
            return end, message.partition(":")[0], message
        if bill.refusal and not full_marks:
            return End.REFUSED, "refused", f"{bill.refusal.model}: {bill.refusal.message}"
        if bill.failure and not full_marks:
            return End.PROVIDER_ERROR, bill.failure.partition(":")[0], bill.failure
        if ungraded := self._why_ungraded(bill, error, end):
            return End.UNGRADED, *ungraded
        if error is None:
            return end, "", ""
        cause = type(error).__name__ if end in (End.AGENT_ERROR, End.BROKEN) else ""
        return end, cause, str(error)

    def _why_ungraded(
        self, bill: Bill, error: BaseException | None, end: End
    ) -> tuple[str, str] | None:
        """Return a cause and a message if grading failed, and otherwise None."""
        if bill.judge_failure and end in (End.PASSED, End.WRONG, End.AGENT_ERROR):
            return bill.judge_failure.partition(":")[0], f"the judge got {bill.judge_failure}"
        if self.grading.is_cut_off and end in (End.PASSED, End.WRONG, End.AGENT_ERROR):
            return "cut off", "the token limit cut off the judge's reply"
        if error and end is End.AGENT_ERROR and self.grading.explains(error, bill):
            return type(error).__name__, f"grading raised {type(error).__name__}: {error}"
        if self.grading.unusable_grade and end in (End.PASSED, End.WRONG):
            return "grade", self.grading.unusable_grade
        return None

    def _others_are_answered(self, bill: Bill) -> bool:
        """Return whether every model that failed here has just answered other requests."""
        return bool(bill.failed_models) and bill.failed_models <= self._job.answering

    def _for_report(self, text: str) -> str:
        shown = self._redact(_COLOUR.sub("", text)) if text else text
        return shown if len(shown) <= MAX_TEXT else f"{shown[:MAX_TEXT]} [shortened]"

    def _comparable_answer(self) -> str | None:
        # A shortened output would make two different answers look alike.
        if self._answer is None and len(self._output) > MAX_TEXT:
            return hashlib.sha256(self._output.encode(errors="replace")).hexdigest()
        return self._answer and self._redact(self._answer)

    async def _await_check(self, name: str, pending: Awaitable[SupportsFloat]) -> Any:
        with self.grading.of(f"check:{name}"):
            verdict = await pending
        return self.check(name, verdict)

    def _number(self, taker: str, value: object) -> float:
        number = _as_float(value)
        if number is None or not math.isfinite(number):
            raise self.misuse(f"{taker} takes a finite number, not {value!r}")
        return number


def _as_float(value: object) -> float | None:
    return float(value) if isinstance(value, SupportsFloat) and not isinstance(value, str) else None


def _is_nan(value: object) -> bool:
    return math.isnan(_as_float(value) or 0.0)


def _end_of(error: BaseException | None) -> End:
    if error is None:
        return End.PASSED
    if isinstance(error, BaseExceptionGroup):
        only_assertions = error.split(AssertionError)[1] is None
        return End.WRONG if only_assertions else End.AGENT_ERROR
    return End.WRONG if isinstance(error, AssertionError) else End.AGENT_ERROR


def _check(bill: Bill, name: str, value: float) -> Check:
    """Return a check's value, with the cost and latency of its calls."""
    calls = [call for call in bill.calls if call.purpose == f"check:{name}"]
    costs = [call.cost_usd for call in calls if call.cost_usd is not None]
    added = bill.added_usd.get(f"check:{name}", 0.0)
    cost = sum(costs) + added if len(costs) == len(calls) else None
    return Check(value, cost, sum(call.latency_s for call in calls))
