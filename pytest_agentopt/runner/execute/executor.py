"""Runs jobs as pytest items in this process, one at a time or overlapping."""

import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain, groupby

import pytest

from pytest_agentopt.core.text import without_ci_commands
from pytest_agentopt.core.trial import End, Job, Trial
from pytest_agentopt.metering.cache.tape import Playback
from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.metering.stops import TrialOver
from pytest_agentopt.rounds.overlap import OverlapCheck
from pytest_agentopt.runner import internals
from pytest_agentopt.runner.collect.evals import Eval
from pytest_agentopt.runner.execute.alarm import Alarm
from pytest_agentopt.runner.execute.attempt import ATTEMPT, PytestTrial
from pytest_agentopt.runner.execute.exit_watchdog import exit_despite_threads
from pytest_agentopt.runner.execute.interference import (
    NeedsSerial,
    refusing_process_wide_changes,
    why_serial,
)
from pytest_agentopt.runner.execute.output import routing_output
from pytest_agentopt.runner.execute.trial_hooks import TrialHooks
from pytest_agentopt.runner.execute.trial_pool import TrialPool

Record = Callable[[Job, Trial], None]
_FROZEN_BY_PYTHON_ITSELF = 1000  # With more frozen objects, the program manages this itself.
_WORK = pytest.StashKey[Callable[[], None]]()


class Executor:
    """This plugin runs each job that a round hands it, and logs its reports to pytest."""

    def __init__(
        self,
        session: pytest.Session,
        meter: Meter,
        note: Callable[[str], None],
        first: Eval | None,
        reporting: Callable[[pytest.Item], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """`first` is the eval for which the unit tests left their wide fixtures set up."""
        self._session = session
        self._set_up_for = first
        self._meter = meter
        self._note = note
        self._reporting = reporting
        self._own_loop = TrialHooks.of(session.config).own_loop
        self._alarm = Alarm()
        self._serial: set[Eval] = set()
        self._warm: set[Eval] = set()
        self._overlap_checks: dict[Eval, OverlapCheck] = {}
        self._abandoned_any = False
        self._interfered_once: set[Eval] = set()
        self._to_redo_alone: dict[Job, str] = {}  # Each has the reason why it cannot overlap.
        self._spent_before_redo: dict[Job, float] = {}
        session.config.pluginmanager.register(self, "agentopt-executor")
        # A full collection of all that SDKs have imported would stall every trial in flight.
        if gc.get_freeze_count() < _FROZEN_BY_PYTHON_ITSELF:
            gc.freeze()
            session.config.add_cleanup(gc.unfreeze)

    @property
    def stop_reason(self) -> str:
        return str(self._session.shouldfail or self._session.shouldstop or "")

    def execute(self, found: Eval, jobs: Iterator[Job], record: Record) -> None:
        """Run the jobs. This raises `Halt` if trials turn out to have disturbed each other."""

        def wide_params(job: Job) -> tuple[int, ...]:
            return internals.wide_params(found.anchors[job.datapoint])

        self._turn_to(found)
        if found.settings.concurrency > 1:
            self.go_serial(found, why_serial(found))
        # A pool never spans a change of parameter, which would tear down a value in use.
        with self._alarm.installed(), internals.remembering_hooks(self._session):
            for _, group in groupby(self._until_stopped(jobs), wide_params):
                self._run_group(found, group, record)
            if found in self._overlap_checks and not self.stop_reason:
                self._overlap_checks[found].run()

    def go_serial(self, found: Eval, reason: str) -> None:
        if reason and found not in self._serial:
            self._serial.add(found)
            self._note(f"{found.marker.name} runs serially, one trial at a time, because {reason}.")

    def conclude(self, found: Eval, failure: str | None, following: Eval | None) -> None:
        """Run the eval's verdict item, which also tears down what `following` does not need.

        If `failure` is None, another process reports the verdict.
        """
        self._turn_to(found)
        self._note_if_unchecked(found)
        if failure is None:
            self._turn_to(following)
            return
        found.verdict.failure = without_ci_commands(failure)
        nextitem, self._set_up_for = following and following.verdict, following
        with self._reporting(found.verdict):
            found.verdict.ihook.pytest_runtest_protocol(item=found.verdict, nextitem=nextitem)

    def _turn_to(self, found: Eval | None) -> None:
        """Tear down the last eval's wide fixtures, as pytest holds one module's at a time."""
        last, self._set_up_for = self._set_up_for, found
        if last and last is not found:
            internals.run_phase(last.verdict, "setup")
            report = internals.run_phase(last.verdict, "teardown", nextitem=found and found.verdict)
            if report.failed:
                self._log(last.verdict, [report])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        if _WORK not in item.stash:
            return None
        item.stash[_WORK]()
        return True

    # Its timer would time a whole pool, or kill the process. Each trial keeps its own time.
    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        return True if _WORK in item.stash or ATTEMPT in item.stash else None

    def pytest_unconfigure(self) -> None:
        if self._abandoned_any:
            exit_despite_threads(self._session)

    def _inside_protocol(self, item: pytest.Item, work: Callable[[], None]) -> None:
        """Do `work` inside the hook that plugins wrap for warning filters and assertion diffs."""
        item.stash[_WORK] = work
        try:
            item.ihook.pytest_runtest_protocol(item=item, nextitem=item)
        finally:
            del item.stash[_WORK]

    def _until_stopped(self, jobs: Iterator[Job]) -> Iterator[Job]:
        while not self.stop_reason and (job := next(jobs, None)):
            yield job

    def _run_group(self, found: Eval, jobs: Iterator[Job], record: Record) -> None:
        for job in jobs:
            if found.settings.concurrency > 1 and found not in self._serial:
                self._run_overlapping(found, job, jobs, record)
            else:
                self._run_alone(found, job, record)

    def _run_alone(
        self, found: Eval, job: Job, record: Record, playback: Playback | None = None
    ) -> None:
        attempt = PytestTrial(
            found, job, self._meter, self._own_loop, self._alarm, playback=playback
        )

        def run() -> None:
            try:
                if attempt.set_up():
                    attempt.call()
            except BaseException:
                attempt.eval_call.abandon(TrialOver("interrupted"))
                raise
            finally:
                attempt.tear_down()
                self._finish(found, attempt, record)

        self._inside_protocol(attempt.item, run)

    def _run_overlapping(
        self, found: Eval, first: Job, rest: Iterator[Job], record: Record
    ) -> None:
        """Run the jobs in a pool, and afterwards run alone each one that could not overlap."""
        if found not in self._overlap_checks:
            self._overlap_checks[found] = OverlapCheck(partial(self._rerun, found))
        check = self._overlap_checks[found]

        def on_finished(attempt: PytestTrial) -> None:
            if trial := self._finish(found, attempt, record):
                check.offer(attempt.job, trial, attempt.ledger.tape)

        def attempts() -> Iterator[PytestTrial]:
            for job in chain([first], rest):
                yield PytestTrial(found, job, self._meter, self._own_loop, self._alarm, taped=True)
                if self._to_redo_alone:
                    return

        def run() -> None:
            with routing_output(self._session.config), refusing_process_wide_changes():
                TrialPool(
                    found.settings.concurrency,
                    attempts(),
                    on_finished,
                    cold=found not in self._warm,
                ).run()
            self._warm.add(found)

        self._inside_protocol(found.anchors[first.datapoint], run)
        to_redo, self._to_redo_alone = self._to_redo_alone, {}
        # Once may be a library that sets a variable as it is imported. Twice is the eval's way.
        if to_redo and found in self._interfered_once:
            self.go_serial(found, next(iter(to_redo.values())))
        elif to_redo:
            self._interfered_once.add(found)
        for job in self._until_stopped(iter(to_redo)):
            self._run_alone(found, job, record)

    def _rerun(self, found: Eval, job: Job, playback: Playback) -> Trial:
        """Run a job alone on its recorded replies, to see if overlapping changed its result."""
        trials: list[Trial] = []
        self._run_alone(found, job, lambda _, trial: trials.append(trial), playback)
        return trials[0]

    def _note_if_unchecked(self, found: Eval) -> None:
        check = self._overlap_checks.pop(found, None)
        if check and check.caveat and found not in self._serial:
            self._note(f"{found.marker.name}: {check.caveat}")

    def _finish(self, found: Eval, attempt: PytestTrial, record: Record) -> Trial | None:
        """Record and log the trial, or return None if it has to be run again alone."""
        stop = attempt.eval_call.stop
        trial = attempt.finish(End.INTERRUPTED if isinstance(stop, TrialOver) else None)
        self._abandoned_any |= stop is not None and not isinstance(stop, NeedsSerial)
        trial.spent_usd += self._spent_before_redo.pop(attempt.job, 0.0)
        if isinstance(stop, NeedsSerial):
            self._to_redo_alone[attempt.job] = str(stop)
            self._spent_before_redo[attempt.job] = trial.spent_usd
            return None
        record(attempt.job, trial)
        if trial.end is not End.INTERRUPTED:
            self._log(attempt.item, attempt.reports_for(trial))
        return trial

    def _log(self, item: pytest.Item, reports: list[pytest.TestReport]) -> None:
        if not reports:
            return
        hook = item.ihook
        with self._reporting(item):
            hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
            for report in reports:
                hook.pytest_runtest_logreport(report=report)
            hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
