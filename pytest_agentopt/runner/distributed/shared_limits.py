"""Keeps one budget, and one count of calls in flight, on the controller for all workers."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count
from queue import SimpleQueue
from typing import Any

from pytest_agentopt.core import real_time
from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.rate_limits import InFlight
from pytest_agentopt.metering.stops import TrialOver
from pytest_agentopt.runner.distributed.channel import Channel, ChannelMessage
from pytest_agentopt.runner.distributed.worker_pool import WorkerHandle

_ASK_AGAIN_S = 0.005


class LimitKeeper:
    """This is the controller's side, which answers the workers' messages about limits."""

    def __init__(self, budget: Budget, max_in_flight: Mapping[str, int]) -> None:
        self._budget = budget
        self._in_flight = InFlight(max_in_flight)
        self.unused = set(max_in_flight)
        self._held: defaultdict[WorkerHandle, list[Sequence[str]]] = defaultdict(list)

    def receive(self, worker: WorkerHandle, message: ChannelMessage, *args: Any) -> bool:
        """Act on a message about limits, and return whether nothing else has to see it."""
        whole: tuple[Any, ...] = (message, *args)
        match whole:
            case (ChannelMessage.CHARGE, usd):
                self._budget.charge(usd)
                worker.charged_usd += usd
            case (ChannelMessage.SET_ASIDE, usd):
                self._budget.set_aside(usd)
            case (ChannelMessage.BUDGET, question):
                used = self._budget.spent_usd, self._budget.set_aside_usd
                worker.channel.send(ChannelMessage.ANSWER, question, used)
            case (ChannelMessage.TAKE_SLOT, question, names):
                self.unused.difference_update(names)
                if taken := self._in_flight.acquire(names):
                    self._held[worker].append(names)
                worker.channel.send(ChannelMessage.ANSWER, question, taken)
            case (ChannelMessage.FREE_SLOT, names):
                if names in self._held[worker]:
                    self._held[worker].remove(names)
                    self._in_flight.release(names)
            case (ChannelMessage.GONE,):
                for names in self._held.pop(worker, ()):
                    self._in_flight.release(names)
                return False
            case _:
                return False
        return True


class Questions:
    """Lets any of a worker's threads ask the controller something and wait for the answer."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._numbers = count()
        self._waiting: dict[int, SimpleQueue[Any]] = {}
        self._gone = threading.Event()

    def ask(self, message: ChannelMessage, *args: object) -> Any:
        number = next(self._numbers)
        self._waiting[number] = answers = SimpleQueue[Any]()
        try:
            self.channel.send(message, number, *args)
            answer = None if self._gone.is_set() else answers.get()
        finally:
            del self._waiting[number]
        if answer is None:
            raise TrialOver("the xdist controller is gone")
        return answer

    def answer(self, number: int, answer: object) -> None:
        if answers := self._waiting.get(number):
            answers.put(answer)

    def give_up(self) -> None:
        self._gone.set()
        for number in list(self._waiting):
            self.answer(number, None)


class RemoteBudget(Budget):
    """This is a worker's view of the controller's budget."""

    def __init__(self, limit_usd: float | None, questions: Questions) -> None:
        super().__init__(limit_usd)
        self._questions = questions

    def charge(self, usd: float) -> None:
        self._questions.channel.send(ChannelMessage.CHARGE, usd)

    def set_aside(self, usd: float) -> None:
        self._questions.channel.send(ChannelMessage.SET_ASIDE, usd)

    def check(self) -> None:
        if self.limit_usd is not None:
            whole = Budget(self.limit_usd)
            whole.spent_usd, whole.set_aside_usd = self._questions.ask(ChannelMessage.BUDGET)
            whole.check()


class RemoteInFlight(InFlight):
    """This is a worker's view of the controller's count of calls in flight."""

    def __init__(self, limits: Mapping[str, int], questions: Questions) -> None:
        super().__init__(limits)
        self._questions = questions
        self._full_at: dict[tuple[str, ...], float] = {}

    def acquire(self, names: Sequence[str]) -> bool:
        # Every queued call polls, and one recent answer serves them all.
        names = tuple(names)
        if real_time.monotonic() - self._full_at.get(names, -_ASK_AGAIN_S) < _ASK_AGAIN_S:
            return False
        taken = bool(self._questions.ask(ChannelMessage.TAKE_SLOT, names))
        if not taken:
            self._full_at[names] = real_time.monotonic()
        return taken

    def release(self, names: Sequence[str]) -> None:
        self._questions.channel.send(ChannelMessage.FREE_SLOT, tuple(names))
        self._full_at.clear()
