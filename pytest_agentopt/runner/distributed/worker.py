"""Runs an xdist worker's share of the unit tests, and then the trials that it is handed."""

import signal
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

import pytest

from pytest_agentopt.core.trial import Halt, Job
from pytest_agentopt.runner import internals
from pytest_agentopt.runner.collect.selection import Selection
from pytest_agentopt.runner.distributed.channel import CHANNEL_KEY, Channel, ChannelMessage
from pytest_agentopt.runner.distributed.shared_limits import Questions, RemoteBudget, RemoteInFlight
from pytest_agentopt.runner.execute.executor import Executor
from pytest_agentopt.runner.settings import make_meter, settings_of
from pytest_agentopt.runtime.errors import AgentoptError


class Worker:
    """This plugin follows the controller's orders once xdist has no more unit tests for it."""

    def __init__(self, session: pytest.Session) -> None:
        self._session = session
        self._channel = Channel(session.config.workerinput[CHANNEL_KEY])  # type: ignore[attr-defined]
        self._orders: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        self._questions = Questions(self._channel)
        self._executing = False
        self._channel.listen(self._receive)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._selection = Selection(session)
        internals.schedule_only(session, self._selection.unit_tests)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        selection = self._selection
        collected = not session.testsfailed or session.config.option.continue_on_collection_errors
        evals = list(selection.evals.values()) if collected else []
        with ExitStack() as stack:
            if evals:
                stack.enter_context(internals.keeping_fixtures_for(session, evals[0].verdict))
            result = yield
        if not (session.shouldfail or session.shouldstop):
            try:
                specs: object = selection.specs() if evals else []
            except AgentoptError as error:
                specs = error
            self._channel.send(ChannelMessage.READY, specs, len(selection.unit_tests))
            self._serve()
        return result

    def _serve(self) -> None:
        session, channel, evals = self._session, self._channel, self._selection.evals
        settings = settings_of(session.config)
        meter = make_meter(
            session.config,
            RemoteBudget(settings.budget_usd, self._questions),
            partial(channel.send, ChannelMessage.UNOWNED),
            RemoteInFlight(settings.max_in_flight, self._questions),
        )
        note = partial(channel.send, ChannelMessage.NOTE)
        reporting = partial(internals.reporting_to_xdist, internals.xdist_interactor(session))
        executor = Executor(session, meter, note, next(iter(evals.values()), None), reporting)
        record = partial(channel.send, ChannelMessage.TRIAL)
        with meter, _one_interrupt_only():
            while True:
                match self._orders.get():
                    case (ChannelMessage.ROUND, nodeid, why_serial):
                        executor.go_serial(evals[nodeid], why_serial)
                        with self._executing_trials():
                            executor.execute(evals[nodeid], self._jobs(), record)
                    case (ChannelMessage.ALONE, nodeid, job):
                        with self._executing_trials():
                            executor.execute(evals[nodeid], iter([job]), record)
                    case (ChannelMessage.CONCLUDE, nodeid, failure, following):
                        executor.conclude(evals[nodeid], failure, evals.get(following))
                    case _:
                        return
                channel.send(ChannelMessage.IDLE, executor.stop_reason)

    def _jobs(self) -> Iterator[Job]:
        """Ask for each job only when there is room for it, so that a halt takes effect at once."""
        while True:
            self._channel.send(ChannelMessage.NEXT)
            message, *job = self._orders.get()
            if message is not ChannelMessage.JOB:
                raise KeyboardInterrupt
            if job[0] is None:
                return
            yield job[0]

    @contextmanager
    def _executing_trials(self) -> Iterator[None]:
        self._executing = True
        try:
            yield
        except Halt as halt:
            self._channel.send(ChannelMessage.OVERLAP, str(halt))
        finally:
            self._executing = False

    def _receive(self, message: ChannelMessage, *args: Any) -> None:
        if message is ChannelMessage.ANSWER:
            self._questions.answer(*args)
            return
        self._orders.put((message, *args))
        if message in (ChannelMessage.STOP, ChannelMessage.GONE):
            if message is ChannelMessage.GONE:
                self._questions.give_up()
            if self._executing:
                _interrupt_main_thread()


def _interrupt_main_thread() -> None:
    main = threading.main_thread().ident
    if main is not None and hasattr(signal, "pthread_kill"):
        signal.pthread_kill(main, signal.SIGINT)
    else:
        signal.raise_signal(signal.SIGINT)


@contextmanager
def _one_interrupt_only() -> Iterator[None]:
    """Ignore a second Ctrl-C. The terminal and the controller both send one."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(number: int, frame: object) -> None:
        signal.signal(signal.SIGINT, lambda number, frame: None)
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is interrupt:
            signal.signal(signal.SIGINT, previous)
