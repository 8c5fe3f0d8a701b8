"""Runs one job as a pytest item, and makes a trial of its three phases and their reports."""

import asyncio
import unittest
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import pytest

from pytest_agentopt.core.text import without_ci_commands
from pytest_agentopt.core.trial import End, Job, Trial
from pytest_agentopt.grading.fixture import TrialFixture
from pytest_agentopt.metering.deadline import Deadline
from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.metering.scope import DEFAULT_TRIAL_SECONDS
from pytest_agentopt.runner import internals
from pytest_agentopt.runner.collect.evals import Eval
from pytest_agentopt.runner.execute.alarm import Alarm
from pytest_agentopt.runner.execute.eval_call import EvalCall
from pytest_agentopt.runner.fixtures import RECORDER

ATTEMPT = pytest.StashKey["PytestTrial"]()
END_ATTRIBUTE = "agentopt_end"


class PytestTrial:
    """This is a trial in progress, from its item's set-up to its finished `Trial`."""

    def __init__(
        self,
        found: Eval,
        job: Job,
        meter: Meter,
        own_loop: Callable[[], asyncio.Runner],
        alarm: Alarm,
        named_item: pytest.Function | None = None,
        **scoped: Any,
    ) -> None:
        """Open the trial's ledger. `scoped` holds further fields of its `Scope`."""
        self.job = job
        self.alarm = alarm
        self.item = item = named_item or found.trial_item(job)
        self.reports: list[pytest.TestReport] = []
        roles, swaps = found.candidates.models_of(job.combo), found.candidates.swaps_of(job.combo)
        scope = found.scope.for_job(job, job.datapoint, roles=roles, swaps=swaps, **scoped)
        self.ledger = meter.open(scope)
        self._recorder = TrialFixture(
            job, self.ledger, meter.redact, found.datapoints[job.datapoint].prompt
        )
        self._next_item = found.anchors[job.datapoint]
        self._phase_error: BaseException | None = None
        timeout = internals.timeout_of(item)
        debugging = item.config.getoption("usepdb", False) or item.config.getoption("trace", False)
        limits = [seconds for seconds in (timeout, scope.limits.seconds) if seconds]
        self._fixture_seconds = None if debugging else timeout or DEFAULT_TRIAL_SECONDS
        seconds = None if debugging else min(limits)
        self.deadline = Deadline(
            self.ledger, self._recorder.grading, seconds, self._fixture_seconds
        )
        self.eval_call = EvalCall(
            item.obj, self.ledger, self._recorder, self.deadline, raises=named_item is not None
        )
        self.own_loop = (
            own_loop if self.eval_call.is_async and not _has_async_plugin(item) else None
        )
        item.obj = self.eval_call.as_test_function(self.own_loop)
        item.stash[RECORDER] = self._recorder
        item.stash[ATTEMPT] = self
        if not named_item:
            # A wrong answer is data, so an expected failure could only misreport it.
            item.own_markers = [mark for mark in item.own_markers if mark.name != "xfail"]

    def set_up(self) -> bool:
        """Set up the fixtures, and return whether the function should now be called."""
        with self._fixture_alarm():
            self.reports.append(internals.run_phase(self.item, "setup"))
        return self.reports[0].passed and not self.item.config.getoption("setuponly", False)

    def call(self) -> None:
        with self.alarm.set(self.deadline.seconds, self.eval_call.on_alarm):
            self.reports.append(internals.run_phase(self.item, "call"))

    def report_call(self, error: BaseException | None) -> None:
        """Take a call that ran in the background through pytest's hooks, to get its report."""

        def again() -> None:
            if error:
                raise error

        self.item.runtest = again  # type: ignore[method-assign]
        report = internals.run_phase(self.item, "call")
        report.duration = self.eval_call.duration
        report.start = report.stop - report.duration
        self.reports.append(report)

    def tear_down(self) -> None:
        with self._fixture_alarm(), self.ledger.owning():
            # A sibling as the next item keeps every wider fixture alive.
            report = internals.run_phase(self.item, "teardown", nextitem=self._next_item)
        self.reports.append(report)
        internals.forget_fixtures(self.item)

    def note_error(self, error: BaseException) -> None:
        self._phase_error = self._phase_error or error

    def finish(self, end: End | None = None) -> Trial:
        error = self.eval_call.error or self._phase_error
        trial = self._recorder.finish(error, end or self._end_as_pytest_sees_it())
        trial.rerun_id = self.item.nodeid
        del self.item.stash[ATTEMPT], self.item.stash[RECORDER]
        self.item.obj = self.item.obj.__wrapped__
        return trial

    def reports_for(self, trial: Trial) -> list[pytest.TestReport]:
        """Return the reports to log. Only a broken fixture fails, as a wrong answer is data.

        A try that will be run again has none, unless its teardown failed.
        """
        *before, teardown = self.reports
        redone = trial.deserves_another_try and not self.job.last_try
        if redone or self.job.is_probe or (trial.end is End.UNCACHED and self.job.replay_only):
            return [self._masked(teardown)] if teardown.failed else []
        last = before[-1]
        if trial.end is End.BROKEN or last.skipped:
            pass
        elif trial.score is None or (last.failed and last.when == "setup"):
            path, line, _ = last.location
            last.outcome = "skipped"
            last.longrepr = (
                path,
                (line or 0) + 1,
                f"Skipped: {without_ci_commands(trial.message)}",
            )
        elif last.failed:
            last.outcome, last.longrepr = "passed", None
        figures = {"score": trial.score, "cost_usd": trial.cost_usd, "end": trial.end.value}
        teardown.user_properties += [each for each in figures.items() if each[1] is not None]
        for report in self.reports:
            setattr(report, END_ATTRIBUTE, trial.end.value)
        return list(map(self._masked, self.reports))

    def _masked(self, report: pytest.TestReport) -> pytest.TestReport:
        """Mask the traceback and captured output, which go into JUnit files that CI shows."""
        redact = self.ledger.run.redact
        report.sections = [(name, redact(text)) for name, text in report.sections]
        if isinstance(said := report.longrepr, tuple):
            report.longrepr = (*said[:2], redact(said[2]))
        elif said and (clean := redact(report.longreprtext)) != report.longreprtext:
            report.longrepr = clean
        return report

    def _end_as_pytest_sees_it(self) -> End | None:
        """Return the end that a skip, `pytest.fail` or a plugin decided, if any did."""
        error = self.eval_call.error or self._phase_error
        if isinstance(error, pytest.skip.Exception | unittest.SkipTest):
            return End.SKIPPED
        if self.eval_call.error:
            return End.WRONG if isinstance(error, pytest.fail.Exception) else None
        # Another plugin may fail the call though nothing was raised, as soft assertions do.
        if error or any(report.failed and report.when == "call" for report in self.reports):
            return End.BROKEN
        return End.SKIPPED if self.deadline.started is None else None

    def _fixture_alarm(self) -> AbstractContextManager[None]:
        seconds = self._fixture_seconds
        return self.alarm.set(
            seconds, lambda: pytest.fail(f"a fixture took over {seconds:g} seconds")
        )


def _has_async_plugin(item: pytest.Function) -> bool:
    return (
        type(item) is not pytest.Function
        or "anyio_backend" in item.fixturenames
        or item.get_closest_marker("trio") is not None
    )
