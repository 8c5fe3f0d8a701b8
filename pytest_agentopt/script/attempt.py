"""Runs one trial of a script's agent: it builds the agent, runs it and grades its answer."""

import asyncio
import sysconfig
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import cache
from inspect import isawaitable
from pathlib import Path
from traceback import extract_tb
from typing import Any

from pytest_agentopt.core.datasets.base import own_copy
from pytest_agentopt.core.trial import End, Job, Trial
from pytest_agentopt.metering.deadline import Deadline
from pytest_agentopt.metering.ledger import Ledger
from pytest_agentopt.metering.recorder import TrialRecorder
from pytest_agentopt.metering.scope import DEFAULT_TRIAL_SECONDS
from pytest_agentopt.metering.stops import Stop, TrialOver
from pytest_agentopt.script.inputs import Example


@cache
def background_loop() -> asyncio.AbstractEventLoop:
    """Return one loop for the life of the process, as an async client is tied to its first."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="agentopt-loop", daemon=True).start()
    return loop


class ScriptTrial:
    """This is a trial in progress. `run` is for its own thread, and the rest for the pool's."""

    def __init__(
        self,
        job: Job,
        ledger: Ledger,
        loop: asyncio.AbstractEventLoop,
        *,
        build: Callable[[], Any],
        pair: Example,
        grade: Callable[[Any, Any], Any],
        redact: Callable[[str], str],
    ) -> None:
        self.job = job
        self.tape = ledger.tape
        self._ledger = ledger
        self._loop = loop
        self._build = build
        self._pair = pair
        self._grade = grade
        self._recorder = TrialRecorder(job, ledger, redact)
        self._pending: Future[tuple[Any, BaseException | None]] | None = None
        self._abandoned = False
        seconds = ledger.scope.limits.seconds
        self.deadline = Deadline(ledger, self._recorder.grading, seconds, DEFAULT_TRIAL_SECONDS)
        self.deadline.start()

    def run(self) -> tuple[BaseException | None, End | None]:
        """Run the trial, and return the arguments for `finish`."""
        end: End | None = End.BROKEN
        try:
            with self._ledger.owning():
                agent = self._settle(self._build())
                if not callable(getattr(agent, "run", None)):
                    raise self._recorder.misuse(
                        "agent(models) must give an object with a method run(input), "
                        f"but gave {type(agent).__name__}"
                    )
                end = None
                with self._ledger.timing():
                    actual = self._settle(agent.run(own_copy(self._pair.input)))
                self._recorder.output(actual)
                score = self._score(actual)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return error, end
        return None, None if score else End.WRONG

    def finish(self, error: BaseException | None, end: End | None) -> Trial:
        trial = self._recorder.finish(error, end)
        # A script has no id to rerun for a traceback.
        if error and trial.end in (End.AGENT_ERROR, End.UNGRADED, End.BROKEN):
            trial.message += _origin(error)
        return trial

    def abandon(self, stop: Stop | None = None) -> Trial:
        """Finish the trial now. Its thread cannot be killed, but it can be kept from spending."""
        self._abandoned = True
        self._ledger.abandon(stop or TrialOver("the search was interrupted"))
        if self._pending:
            self._pending.cancel()
        return self.finish(stop, None if stop else End.INTERRUPTED)

    def _score(self, actual: object) -> float | None:
        recorder, crash = self._recorder, None
        with recorder.judge():
            try:
                grade = self._settle(self._grade(own_copy(self._pair.expected), actual))
            except Exception as error:
                if recorder.grading.asked_a_model:
                    raise
                crash = error
        if crash:  # Plain code that cannot read the agent's answer is no judge that failed.
            raise crash
        rule = "eval_fn must return True, False or a grade from 0 to 1"
        return recorder.take_grade(grade, rule, recorder.grading.asked_a_model)

    def _settle(self, value: Any) -> Any:
        """Return the value, after waiting for it on the loop if it is awaitable."""
        if isawaitable(value):
            # The task starts in a copy of this thread's context, so its calls are this trial's.
            self._pending = asyncio.run_coroutine_threadsafe(_outcome(value), self._loop)
            value, error = self._pending.result()
            if error:
                raise error
        if self._abandoned:
            raise TrialOver("the trial was abandoned")
        return value


async def _outcome(pending: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await pending, None
    except BaseException as error:  # Left to the task, SystemExit would stop every trial's loop.
        return None, error


def _origin(error: BaseException) -> str:
    """Return the last line of the user's own code that the error passed through."""
    others = (str(Path(__file__).parent.parent), *map(sysconfig.get_path, ("stdlib", "purelib")))
    own = [each for each in extract_tb(error.__traceback__) if not each.filename.startswith(others)]
    return f" (in {own[-1].name}, {Path(own[-1].filename).name}:{own[-1].lineno})" if own else ""
