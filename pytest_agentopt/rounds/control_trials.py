"""Tells a failure that is about one request from one that is about the model or the account.

A status cannot tell them apart. A control can: another trial, sent at the same time.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.trial import MOST_SPOILT, Cell, End, Job, Trial
from pytest_agentopt.wire.outcome import CallStatus

_MOST_UNTRIED_CONTROLS = 2  # A model that has never answered gets this many other datapoints.
_REJECTIONS_IN_A_ROW = 5  # A round pauses for a control after this many like rejections.
_FAILED = (CallStatus.FAILED, CallStatus.INCOMPLETE)


class ControlTrials:
    """Remembers what each model has answered, and runs such trials again as controls."""

    def __init__(self, datapoints: Sequence[str], probe: Callable[[Job], Trial | None]) -> None:
        self._datapoints = datapoints
        self._probe = probe
        self._worked: dict[str, Cell] = {}  # This has, for each model, a trial that it answered.
        # This counts each model's answers that were not replayed.
        self._answers: Counter[str] = Counter()
        # A failed call is open until the same trial gets an answer, and then counts as transient.
        self._transient_failures: Counter[str] = Counter()
        self._open_failures: Counter[tuple[str, Cell, int]] = Counter()
        # These trials were rejected since the last live answer. The keys are the complaints.
        self._rejected: dict[str, list[Trial]] = {}
        self._cleared: set[str] = set()  # These complaints have been looked into already.

    def has_answered(self, model: str) -> bool:
        return self._answers[model] > 0

    def learn(self, trial: Trial) -> None:
        """Note which of the trial's calls were answered, failed or were rejected."""
        cell = Cell(trial.combo, trial.datapoint)
        rejection = _last_rejection(trial)
        for call in trial.calls:
            failures = call.model, cell, trial.repeat
            if call.status in _FAILED:
                self._open_failures[failures] += 1
            elif call.status is CallStatus.OK:
                self._answers[call.model] += not call.replayed
                if call.model not in trial.failed_models and not rejection:
                    self._worked[call.model] = cell
                    self._transient_failures[call.model] += self._open_failures.pop(failures, 0)
                    if self._rejected and not call.replayed:
                        self._rejected = {}
        if rejection and self.has_answered(rejection.model):
            complaint = _complaint(rejection)
            if complaint not in self._cleared:
                self._rejected.setdefault(complaint, []).append(trial)

    def answering(self, failed: Sequence[Trial]) -> frozenset[str]:
        """Return the models that failed these trials, but answer other requests right now."""
        first = {model: trial for trial in failed[::-1] for model in sorted(trial.failed_models)}
        answering: set[str] = set()
        for model, trial in first.items():
            transient = self._transient_failures[model]
            # Where failures are this common, a request can fail every try by bad luck.
            if transient > MOST_SPOILT * (transient + self._answers[model]):
                continue
            failing = [each for each in failed if model in each.failed_models]
            for cell in self._controls_for(model, trial, failing):
                control = self._probe(Job(*cell, live=True))
                if control and model not in control.failed_models and _asked(control, model):
                    answering.add(model)
                    break
        return frozenset(answering)

    @property
    def has_a_run_of_rejections(self) -> bool:
        return any(len(trials) >= _REJECTIONS_IN_A_ROW for trials in self._rejected.values())

    def rejected_whatever_was_asked(self) -> tuple[list[Trial], str]:
        """Return the latest rejected trials and the reason, if a control is rejected alike.

        The control was answered before, so the fault is the account's and not the requests'.
        """
        rejected, self._rejected = self._rejected, {}
        for complaint, trials in rejected.items():
            self._cleared.add(complaint)
            call = _last_rejection(trials[0])
            cell = self._worked.get(call.model) if call else None
            control = self._probe(Job(*cell, live=True)) if cell else None
            if control and (again := _last_rejection(control)) and _complaint(again) == complaint:
                return (
                    trials,
                    f"{again.provider} now rejects what it answered before ({again.message})",
                )
        return [], ""

    def _controls_for(self, model: str, trial: Trial, failing: Sequence[Trial]) -> Iterator[Cell]:
        """Yield a cell that the model has answered, or else a few that it has not just failed."""
        if model in self._worked:
            yield self._worked[model]
            return
        failed_on = {each.datapoint for each in failing}
        others = [id_ for id_ in self._datapoints if id_ not in failed_on]
        yield from (Cell(trial.combo, id_) for id_ in others[:_MOST_UNTRIED_CONTROLS])


def _asked(trial: Trial, model: str) -> bool:
    return any(call.model == model and call.status is CallStatus.OK for call in trial.calls)


def _last_rejection(trial: Trial) -> Call | None:
    """Return the call that the trial ended on, if the provider rejected it."""
    last = trial.calls[-1] if trial.calls and trial.end is not End.PASSED else None
    return last if last and last.status is CallStatus.REJECTED else None


def _complaint(call: Call) -> str:
    """Return the rejection's message without ids, numbers or the model, so that like ones match."""
    return re.sub(r"\S*\d\S*", "", call.message.replace(call.model, ""))[:80]
