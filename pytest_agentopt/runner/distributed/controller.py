"""Runs the evals on a thread of the xdist controller, whose main thread is left to xdist."""

import threading
from collections.abc import Generator
from functools import partial
from typing import Any

import pytest

from pytest_agentopt.core import real_time
from pytest_agentopt.runner.distributed.channel import CHANNEL_KEY, Channel, ChannelMessage
from pytest_agentopt.runner.distributed.shared_limits import LimitKeeper
from pytest_agentopt.runner.distributed.worker_pool import WorkerHandle, WorkerPool
from pytest_agentopt.runner.session import EvalSession
from pytest_agentopt.runner.settings import make_meter
from pytest_agentopt.runtime.errors import AgentoptError

_WIND_UP_S = 5.0


class Controller:
    """This plugin opens a channel to each worker, and starts and stops the thread for evals."""

    def __init__(self, session: pytest.Session, eval_session: EvalSession) -> None:
        self._config = session.config
        self._eval_session = eval_session
        self._pool = WorkerPool(session)
        self._limits = LimitKeeper(eval_session.budget, eval_session.settings.max_in_flight)
        self._handles: dict[object, WorkerHandle] = {}
        self._hung_up: set[WorkerHandle] = set()
        self._finished = False
        self._error: BaseException | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        channel = node.workerinput[CHANNEL_KEY] = node.gateway.newchannel()
        worker = self._handles[node] = WorkerHandle(node.gateway.id, Channel(channel))
        self._pool.connected.append(worker)
        worker.channel.listen(partial(self._receive, worker))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._receive(self._handles[node], ChannelMessage.GONE)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        thread = threading.Thread(target=self._run_evals, name="agentopt-search", daemon=True)
        thread.start()
        last_word = ChannelMessage.GONE
        try:
            result = yield
        except BaseException as error:
            last_word = ChannelMessage.STOP
            self._eval_session.interrupted |= type(error) is KeyboardInterrupt
            raise
        finally:
            self._pool.events.put((None, last_word))
            self._stop_workers()
            thread.join(_WIND_UP_S)
            self._wait_for_teardown()
        if isinstance(self._error, AgentoptError):
            raise pytest.UsageError(str(self._error))
        if self._error:
            raise self._error
        if not session.testsfailed and any(each.failure for each in self._eval_session.reports):
            session.testsfailed += 1  # No worker was left to report the verdict.
        return result

    def _run_evals(self) -> None:
        eval_session, pool = self._eval_session, self._pool
        try:
            specs = pool.gather()
            eval_session.check(specs)
            if specs:
                eval_session.progress.expect(pool.unit_tests + len(specs))
                unowned = eval_session.unowned_calls.append
                pool.meter = make_meter(self._config, eval_session.budget, on_unowned=unowned)
                with pool.meter:
                    eval_session.run(specs, pool)
                eval_session.note_unused_limits(self._limits.unused & pool.meter.unused_limits)
        except KeyboardInterrupt:
            eval_session.interrupted = True
        except BaseException as error:
            self._error = error
        finally:
            self._stop_workers()

    def _stop_workers(self) -> None:
        self._finished = True
        for worker in list(self._handles.values()):
            worker.channel.send(ChannelMessage.STOP)

    def _wait_for_teardown(self) -> None:
        """Wait for the workers, since after Ctrl-C xdist would kill them in mid-teardown."""
        deadline = real_time.monotonic() + _WIND_UP_S
        working = {worker for worker in self._handles.values() if worker.ready}
        while working - self._hung_up and real_time.monotonic() < deadline:
            real_time.sleep(0.02)

    def _receive(self, worker: WorkerHandle, message: ChannelMessage, *args: Any) -> None:
        """Answer what trials are waiting on at once, and queue the rest for the evals' thread."""
        if message is ChannelMessage.READY and self._finished:
            # A replacement that started late: execnet dropped what was sent before it listened.
            worker.channel.send(ChannelMessage.STOP)
        elif message is ChannelMessage.NOTE:
            self._eval_session.note(*args)
        elif message is ChannelMessage.UNOWNED:
            call = args[0]
            self._eval_session.unowned_calls.append(call)
            worker.charged_usd -= 0.0 if call.replayed else call.known_usd
        elif not self._limits.receive(worker, message, *args):
            if message is ChannelMessage.GONE:
                self._hung_up.add(worker)
            self._pool.events.put((worker, message, *args))
