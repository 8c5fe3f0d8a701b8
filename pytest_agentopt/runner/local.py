"""A run in one process: the unit tests by pytest's own loop, then the evals."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager

import pytest

from pytest_agentopt.commands.spec import Study
from pytest_agentopt.core.trial import Job
from pytest_agentopt.rounds.rounds import Ending, Halt
from pytest_agentopt.runner import internals
from pytest_agentopt.runner.collect.selection import Selection
from pytest_agentopt.runner.execute.executor import Executor, Record
from pytest_agentopt.runner.meter_factory import make_meter
from pytest_agentopt.runner.session import Conductor
from pytest_agentopt.runtime.errors import AgentoptError


class LocalRun:
    workers = 1

    def __init__(self, conductor: Conductor) -> None:
        self._conductor = conductor

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._selection = Selection(session)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        selection, conductor = self._selection, self._conductor
        try:
            studies = selection.studies()
            conductor.check(studies)
        except AgentoptError as error:
            raise pytest.UsageError(str(error)) from None
        if session.config.option.collectonly or not studies:
            return (yield)
        conductor.progress.expect(len(selection.unit_tests) + len(studies))
        with (
            internals.keeping_fixtures_for(session, selection.evals[studies[0].nodeid].verdict),
            _looping_over(session, selection.unit_tests),
        ):
            result = yield
        self.meter = make_meter(
            session.config, conductor.budget, on_unowned=conductor.unowned_calls.append
        )
        self._executor = Executor(session, self.meter, conductor.note)
        try:
            with self.meter:
                conductor.run(studies, self)
        except KeyboardInterrupt:
            conductor.interrupted = True
        except AgentoptError as error:
            raise pytest.UsageError(str(error)) from None
        conductor.note_unused_limits(self.meter.unused_limits)
        if conductor.interrupted:
            raise session.Interrupted("the agentopt run was stopped")
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)
        return result

    @property
    def stop_reason(self) -> str:
        return self._executor.stop_reason

    def execute(self, study: Study, jobs: Iterator[Job], record: Record) -> None:
        self._executor.execute(self._selection.evals[study.nodeid], jobs, record)
        if self.stop_reason:
            raise Halt(Ending.INTERRUPTED, self.stop_reason)

    def go_serial(self, study: Study, reason: str) -> None:
        self._executor.go_serial(self._selection.evals[study.nodeid], reason)

    def conclude(self, study: Study, failure: str, following: Study | None) -> None:
        evals = self._selection.evals
        nextitem = evals[following.nodeid].verdict if following else None
        self._executor.conclude(evals[study.nodeid], failure, nextitem)


@contextmanager
def _looping_over(session: pytest.Session, tests: list[pytest.Item]) -> Iterator[None]:
    """Only the loop gets the short list: pytest-django makes a test database by the whole one."""
    collected = session.items

    class WholeList:
        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_runtest_protocol(self) -> Generator[None, object, object]:
            with internals.listing(session, collected):
                return (yield)

    session.config.pluginmanager.register(plugin := WholeList())
    try:
        with internals.listing(session, tests):
            yield
    finally:
        session.config.pluginmanager.unregister(plugin)
