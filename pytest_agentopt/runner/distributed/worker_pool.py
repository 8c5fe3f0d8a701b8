"""Hands jobs to xdist's workers, and runs again those of a worker that died."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

import pytest

from pytest_agentopt.commands.spec import EvalSpec
from pytest_agentopt.core.trial import End, Ending, Halt, Job, Trial
from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.runner.collect.trial_ids import trial_id
from pytest_agentopt.runner.distributed.channel import Channel, ChannelMessage
from pytest_agentopt.runner.execute.executor import Record
from pytest_agentopt.runtime.errors import AgentoptError

CRASH_TRIES = 3
_NO_WORKER = "no xdist worker is left. See the crashes above, and --max-worker-restart."


@dataclass(eq=False)
class WorkerHandle:
    """This is what the controller knows of one worker."""

    name: str
    channel: Channel
    ready: bool = False
    busy: bool = False
    jobs: dict[Job, None] = field(default_factory=dict)
    charged_usd: float = 0.0  # The reading thread writes this one.
    reported_usd: float = 0.0


class WorkerPool:
    """This is the `Backend` of an xdist run. Other threads only add to `events` and `connected`."""

    meter: Meter

    def __init__(self, session: pytest.Session) -> None:
        self.events: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        self.connected: list[WorkerHandle] = []
        self.unit_tests = 0
        self._session = session
        self._specs: list[EvalSpec] | None = None
        self._worker_stop = ""
        self._over = False
        self._redo: deque[Job] = deque()
        self._deaths: Counter[Job] = Counter()
        self._lost_usd = 0.0
        self._overlap = ""
        self._why_serial: dict[str, str] = {}

    @property
    def workers(self) -> int:
        return max(len(self.connected), 1)

    @property
    def stop_reason(self) -> str:
        return str(self._session.shouldfail or self._worker_stop)

    def gather(self) -> list[EvalSpec]:
        """Wait for every worker to finish its unit tests, and return the evals that they found."""
        while not self._over and not (
            self.connected and all(each.ready for each in self.connected)
        ):
            self._handle(*self.events.get())
        return [] if self.stop_reason or self._over else self._specs or []

    def execute(self, spec: EvalSpec, jobs: Iterator[Job], record: Record) -> None:
        more, self._overlap = True, ""
        while ((more or self._redo) and not self.stop_reason) or self._any_busy():
            if self._over:
                raise Halt(Ending.ERROR, _NO_WORKER)
            self._assign(spec, more)
            worker, message, *args = self.events.get()
            if message is ChannelMessage.NEXT and worker in self.connected:
                job = next(jobs, None) if more and not self.stop_reason else None
                more = job is not None
                worker.jobs.update({job: None} if job else {})
                worker.channel.send(ChannelMessage.JOB, job)
            elif message is ChannelMessage.TRIAL and args[0] in worker.jobs:
                job, trial = args
                del worker.jobs[job]
                worker.reported_usd += trial.spent_usd
                record(job, self._with_lost_spend(trial))
            else:
                self._handle(worker, message, *args)
            for job in [job for job in self._redo if self._deaths[job] >= CRASH_TRIES]:
                self._redo.remove(job)
                record(job, self._with_lost_spend(_crashed(spec, job)))
        self._deaths.clear()
        if self.stop_reason:
            raise Halt(Ending.INTERRUPTED, self.stop_reason)
        if self._overlap:
            raise Halt(Ending.OVERLAP, self._overlap)

    def go_serial(self, spec: EvalSpec, reason: str) -> None:
        self._why_serial[spec.nodeid] = reason

    def conclude(self, spec: EvalSpec, failure: str, following: EvalSpec | None) -> None:
        """Have every worker tear down the eval's fixtures, and one of them report its verdict."""
        told: set[WorkerHandle] = set()
        reporter = None
        while not self._over:
            if reporter not in self.connected:
                reporter = next((each for each in self.connected if each.ready), None)
                told -= {reporter}
            for worker in [each for each in self.connected if each.ready and not each.busy]:
                if worker not in told:
                    told.add(worker)
                    worker.busy = True
                    verdict = failure if worker is reporter else None
                    after = following and following.nodeid
                    worker.channel.send(ChannelMessage.CONCLUDE, spec.nodeid, verdict, after)
            if reporter and not self._any_busy():
                return
            self._handle(*self.events.get())

    def _any_busy(self) -> bool:
        return any(worker.busy for worker in self.connected)

    def _assign(self, spec: EvalSpec, more: bool) -> None:
        for worker in self.connected:
            if not worker.ready or worker.busy or self.stop_reason:
                continue
            if self._redo:
                # It runs alone, so that a second death is known to be this trial's doing.
                worker.jobs[job := self._redo.popleft()] = None
                worker.channel.send(ChannelMessage.ALONE, spec.nodeid, job)
            elif more:
                worker.channel.send(
                    ChannelMessage.ROUND, spec.nodeid, self._why_serial.get(spec.nodeid)
                )
            else:
                continue
            worker.busy = True

    def _handle(self, worker: WorkerHandle | None, message: ChannelMessage, *args: Any) -> None:
        """Note a change in a worker's state. A message with no worker ends the whole run."""
        if worker is None:
            if message is ChannelMessage.STOP:
                raise KeyboardInterrupt
            self._over = True
        elif message is ChannelMessage.READY:
            self._welcome(worker, *args)
        elif message is ChannelMessage.OVERLAP:
            self._overlap = self._overlap or args[0]
        elif message is ChannelMessage.IDLE:
            worker.busy = False
            self._worker_stop = self._worker_stop or args[0]
        elif message is ChannelMessage.GONE and worker in self.connected:
            self.connected.remove(worker)
            self._redo.extend(worker.jobs)
            self._deaths.update(list(worker.jobs))
            self._lost_usd += max(worker.charged_usd - worker.reported_usd, 0.0)
            worker.jobs.clear()

    def _welcome(
        self, worker: WorkerHandle, specs: list[EvalSpec] | AgentoptError, units: int
    ) -> None:
        if isinstance(specs, AgentoptError):
            raise specs
        if self._specs is None:
            self._specs, self.unit_tests = specs, units
        elif _identity(specs) != _identity(self._specs):
            raise AgentoptError(
                f"worker {worker.name} collected other evals, candidates or datapoints than the"
                " first. Give every worker the same project, and build datasets with a fixed seed."
            )
        worker.ready = True

    def _with_lost_spend(self, trial: Trial) -> Trial:
        """Add what a dead worker paid for trials that it never reported, as that is still spend."""
        trial.spent_usd += self._lost_usd
        self._lost_usd = 0.0
        return trial


def _identity(specs: list[EvalSpec]) -> dict[str, object]:
    return {
        each.nodeid: (each.problem.space.candidates, set(each.problem.datapoints)) for each in specs
    }


def _crashed(spec: EvalSpec, job: Job) -> Trial:
    return Trial(
        job.combo,
        job.datapoint,
        End.AGENT_ERROR,
        score=0.0,
        repeat=job.repeat,
        rerun_id=f"{spec.nodeid}[{trial_id(spec.problem.space, job)}]",
        cause="worker crashed",
        message=f"its xdist worker died all {CRASH_TRIES} times that it ran",
        unknown_cost="its worker crashed before it could report its calls",
    )
