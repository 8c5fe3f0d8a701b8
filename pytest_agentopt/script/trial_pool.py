"""Runs a round's trials, up to a number of them at once."""

import threading
from collections.abc import Callable, Iterator
from itertools import islice
from queue import Empty, SimpleQueue

from pytest_agentopt.core.trial import End, Job, Trial
from pytest_agentopt.metering.cache.tape import Playback
from pytest_agentopt.rounds.overlap import OverlapCheck
from pytest_agentopt.script.attempt import ScriptTrial

_Outcome = tuple[BaseException | None, End | None]
_POLL_S = 0.1


class ScriptPool:
    """Executes the jobs of `Rounds`. With `inline`, lone trials run on the caller's own thread."""

    def __init__(
        self,
        prepare: Callable[[bool, Job, Playback | None], ScriptTrial],
        width: int,
        inline: bool,
        interrupted: threading.Event,
    ) -> None:
        self._prepare = prepare
        self._width = width
        self._inline = inline
        self._interrupted = interrupted
        self._started: set[ScriptTrial] = set()
        self._ended: SimpleQueue[tuple[ScriptTrial, _Outcome]] = SimpleQueue()
        self.check = OverlapCheck(self._rerun) if width > 1 else None

    def __call__(self, jobs: Iterator[Job], hand_back: Callable[[Job, Trial], None]) -> None:
        self._drain(jobs, hand_back, None)
        if self.check:
            self.check.run()

    def go_serial(self) -> None:
        self._width, self.check = 1, None

    def _rerun(self, job: Job, playback: Playback) -> Trial:
        trials: list[Trial] = []
        self._drain(iter([job]), lambda _, trial: trials.append(trial), playback)
        return trials[0]

    def _drain(
        self,
        jobs: Iterator[Job],
        hand_back: Callable[[Job, Trial], None],
        playback: Playback | None,
    ) -> None:
        try:
            while self._fill(jobs, playback):
                for attempt, trial in self._collect():
                    hand_back(attempt.job, trial)
                    if self.check:
                        self.check.offer(attempt.job, trial, attempt.tape)
        finally:
            # What the trials in flight have paid still counts as spend.
            while self._started:
                attempt = self._started.pop()
                hand_back(attempt.job, attempt.abandon())

    def _fill(self, jobs: Iterator[Job], playback: Playback | None) -> bool:
        """Start trials while there is room, and return whether any is running."""
        if self._interrupted.is_set():
            raise KeyboardInterrupt
        for job in islice(jobs, self._width - len(self._started)):
            attempt = self._prepare(self.check is not None, job, playback)
            self._started.add(attempt)
            if self._inline and (self._width == 1 or playback):
                self._run(attempt)
            else:
                # It is a daemon, so that a hung agent cannot keep the script from ending.
                threading.Thread(target=self._run, args=(attempt,), daemon=True).start()
        return bool(self._started)

    def _run(self, attempt: ScriptTrial) -> None:
        try:
            self._ended.put((attempt, attempt.run()))
        except KeyboardInterrupt:
            self._interrupted.set()

    def _collect(self) -> Iterator[tuple[ScriptTrial, Trial]]:
        """Yield the next trial that ends, if one does soon, and each that is overdue."""
        try:
            attempt, outcome = self._ended.get(timeout=_POLL_S)
        except Empty:
            pass
        else:
            if attempt in self._started:
                self._started.remove(attempt)
                yield attempt, attempt.finish(*outcome)
        for attempt in list(self._started):
            if attempt.deadline.seconds_left() < 0:
                self._started.remove(attempt)
                yield attempt, attempt.abandon(attempt.deadline.stop())
