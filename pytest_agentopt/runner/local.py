"""Runs a session in one process: the unit tests in pytest's own loop, and then the evals."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager

import pytest

from pytest_agentopt.commands.spec import EvalSpec
from pytest_agentopt.core.trial import Ending, Halt, Job
from pytest_agentopt.runner import internals
from pytest_agentopt.runner.collect.selection import Selection
from pytest_agentopt.runner.execute.executor import Executor, Record
from pytest_agentopt.runner.session import EvalSession
from pytest_agentopt.runner.settings import make_meter
from pytest_agentopt.runtime.errors import AgentoptError


class LocalRun:
    """This plugin is the `Backend` of a run without xdist."""

    workers = 1

    def __init__(self, eval_session: EvalSession) -> None:
        self._eval_session = eval_session

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._selection = Selection(session)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        selection, eval_session = self._selection, self._eval_session
        try:
            specs = selection.specs()
            eval_session.check(specs)
        except AgentoptError as error:
            raise pytest.UsageError(str(error)) from None
        if session.config.option.collectonly or not specs:
            return (yield)
        eval_session.progress.expect(len(selection.unit_tests) + len(specs))
        first = selection.evals[specs[0].nodeid]
        with (
            internals.keeping_fixtures_for(session, first.verdict),
            _looping_over(session, selection.unit_tests),
        ):
            result = yield
        self.meter = make_meter(
            session.config, eval_session.budget, on_unowned=eval_session.unowned_calls.append
        )
        self._executor = Executor(session, self.meter, eval_session.note, first)
        try:
            with self.meter:
                eval_session.run(specs, self)
        except KeyboardInterrupt:
            eval_session.interrupted = True
        except AgentoptError as error:
            raise pytest.UsageError(str(error)) from None
        eval_session.note_unused_limits(self.meter.unused_limits)
        if eval_session.interrupted:
            raise session.Interrupted("the agentopt run was stopped")
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)
        return result

    @property
    def stop_reason(self) -> str:
        return self._executor.stop_reason

    def execute(self, spec: EvalSpec, jobs: Iterator[Job], record: Record) -> None:
        self._executor.execute(self._selection.evals[spec.nodeid], jobs, record)
        if self.stop_reason:
            raise Halt(Ending.INTERRUPTED, self.stop_reason)

    def go_serial(self, spec: EvalSpec, reason: str) -> None:
        self._executor.go_serial(self._selection.evals[spec.nodeid], reason)

    def conclude(self, spec: EvalSpec, failure: str, following: EvalSpec | None) -> None:
        evals = self._selection.evals
        then = evals[following.nodeid] if following else None
        self._executor.conclude(evals[spec.nodeid], failure, then)


@contextmanager
def _looping_over(session: pytest.Session, tests: list[pytest.Item]) -> Iterator[None]:
    """Make pytest's loop run only `tests`, while each test still sees every collected item.

    pytest-django decides from the whole list whether to make a test database.
    """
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
