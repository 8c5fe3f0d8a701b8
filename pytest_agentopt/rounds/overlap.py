"""Finds trials that changed each other's results by running at the same time.

A sample is run again, one at a time, on its own replies. A random agent differs from that rerun
too, but also from one rerun to the next.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from typing import NamedTuple

from pytest_agentopt.core import real_time
from pytest_agentopt.core.trial import End, Ending, Halt, Job, Trial
from pytest_agentopt.metering.cache.tape import Playback, Taped
from pytest_agentopt.wire.outcome import CallStatus

Rerun = Callable[[Job, Playback], Trial]

# These limits on the check's effort are set by hand. A round's sample has at most this many trials.
# After the first sample, `_LATER_SHARE` of all trials are checked.
_FIRST_SAMPLE = 32
# A round of more trials than this reruns `_FEWEST_OF_A_LARGE_ROUND` of them, and then more only
# until the check has taken `_SHARE_OF_TIME` of the round's time.
_LARGE_ROUND = 100
_FEWEST_OF_A_LARGE_ROUND = 12
_SHARE_OF_TIME = 0.015
_LATER_SHARE = 0.01
_RERUNS_TO_BE_SURE = 100  # Trials that differed get up to this many further reruns in all.
_FEWEST_RERUNS = 4  # This many are run even if they take longer than `_MOST_SECONDS`.
_MOST_SECONDS = 10.0
_RAN_TO_ITS_END = (End.PASSED, End.WRONG, End.AGENT_ERROR, End.UNGRADED)
_UNCHECKED = (
    "Trials overlapped, and could not be checked for shared state, since {}. If they may share any,"
    " run them one at a time."
)


class _TrialSignature(NamedTuple):
    """What is compared between a trial and its rerun."""

    end: End
    score: float | None
    other_request: str | None  # This is the rerun's first request that the trial did not make.


class _Overlapped(NamedTuple):
    """A trial that ran beside others, with the replies that it got."""

    job: Job
    trial: Trial
    tape: list[Taped]

    @property
    def result(self) -> _TrialSignature:
        return _result(self.trial, None)


class OverlapCheck:
    """Samples trials that overlapped, and runs them again alone to see whether they change."""

    def __init__(self, rerun: Rerun) -> None:
        self._rerun = rerun
        self._random = random.Random(0)
        self._sample: list[_Overlapped] = []
        self._offered = 0
        self._credit = float(_FIRST_SAMPLE)  # This many more trials may be checked.
        self._seconds = self._first_offered_at = 0.0
        self._calls_models = self._has_checked = self._is_random = False

    def offer(self, job: Job, trial: Trial, tape: list[Taped]) -> None:
        """Consider a trial for the sample, which is drawn by reservoir sampling.

        The sample is blind to results. A rare result that was picked for its rarity would differ
        from its rerun, and look like a fault.
        """
        self._calls_models |= bool(trial.calls)
        if job.is_probe or not self._is_free_to_rerun(trial, tape):
            return
        self._first_offered_at = self._first_offered_at if self._offered else real_time.monotonic()
        self._offered += 1
        self._credit += _LATER_SHARE
        if len(self._sample) < _FIRST_SAMPLE:
            self._sample.append(_Overlapped(job, trial, tape))
        elif (at := self._random.randrange(self._offered)) < _FIRST_SAMPLE:
            self._sample[at] = _Overlapped(job, trial, tape)

    def run(self) -> None:
        """Check the trials that were offered since the last time. Raise `Halt` on a fault."""
        sample, offered, self._sample, self._offered = self._sample, self._offered, [], 0
        sample = self._random.sample(sample, min(len(sample), int(self._credit)))
        if self._is_random or self._seconds > _MOST_SECONDS:
            return
        self._credit -= len(sample)
        started, seconds = real_time.monotonic(), _MOST_SECONDS
        if offered > _LARGE_ROUND:
            seconds = min(seconds, _SHARE_OF_TIME * (started - self._first_offered_at))
        suspects = [pair for pair in self._reruns(sample, seconds) if pair[1] != pair[0].result]
        self._seconds += real_time.monotonic() - started
        if suspects and self._differ_only_by_overlapping(suspects):
            raise Halt(Ending.OVERLAP, _describe(*suspects[0]))
        self._is_random = bool(suspects)

    @property
    def caveat(self) -> str:
        """A warning if the trials could not be checked, or else ""."""
        if self._is_random:
            return _UNCHECKED.format("they differ from one run to the next anyway")
        return "" if self._has_checked else _UNCHECKED.format("running one again may cost money")

    def _is_free_to_rerun(self, trial: Trial, tape: Sequence[Taped]) -> bool:
        """Return whether all that the trial paid for is on its tape, so that a rerun is free."""
        answered = [call for call in trial.calls if call.status is not CallStatus.FAILED]
        is_on_tape = len(answered) == len(tape) and not trial.failed_models
        pays_otherwise = trial.added_usd or trial.added_grading_usd or trial.unseen
        is_metered = self._calls_models or trial.added_usd == 0
        return (
            trial.end in _RAN_TO_ITS_END
            and is_on_tape
            and is_metered
            and not (pays_otherwise or trial.started_child)
        )

    def _reruns(
        self, trials: Sequence[_Overlapped], seconds: float = _MOST_SECONDS
    ) -> Iterator[tuple[_Overlapped, _TrialSignature]]:
        """Yield each trial with its result when run alone on its own replies, while time lasts."""
        started = real_time.monotonic()
        for done, each in enumerate(trials):
            allowed_s = seconds if done >= _FEWEST_OF_A_LARGE_ROUND else _MOST_SECONDS
            if done >= _FEWEST_RERUNS and real_time.monotonic() - started > allowed_s:
                return
            playback = Playback(each.tape)
            job = Job(each.job.combo, each.job.datapoint, each.job.repeat, is_probe=True)
            again = self._rerun(job, playback)
            if playback.is_faithful and again.end in (*_RAN_TO_ITS_END, End.UNCACHED):
                self._has_checked = True
                yield each, _result(again, playback.first_miss)

    def _differ_only_by_overlapping(
        self, suspects: Sequence[tuple[_Overlapped, _TrialSignature]]
    ) -> bool:
        """Return whether overlapping, and not chance, is why these trials differ from reruns.

        If the agent is merely random, a trial and its first rerun are exchangeable, so further
        reruns agree with each equally often. Overlapping is blamed if all of them agree with the
        first rerun. With ten suspects or more, a one-sided sign test over the suspects is also
        enough, at three standard deviations of its normal approximation. Both numbers are
        judgements.
        """
        first = {id(each): alone for each, alone in suspects}
        lead = dict.fromkeys(first, 0)
        is_steady = True
        turns = list(islice(cycle(each for each, _ in suspects), _RERUNS_TO_BE_SURE))
        for each, result in self._reruns(turns):
            lead[id(each)] += (result == first[id(each)]) - (result == each.result)
            is_steady &= result == first[id(each)]
            if not is_steady and len(suspects) < 10:
                return False
        signs = [math.copysign(1, each) for each in lead.values() if each]
        return bool(signs) and (is_steady or sum(signs) > 3 * math.sqrt(len(signs)))


def _result(trial: Trial, other_request: str | None) -> _TrialSignature:
    return _TrialSignature(trial.end, trial.score and round(trial.score, 6), other_request)


def _describe(overlapped: _Overlapped, alone: _TrialSignature) -> str:
    def outcome(result: _TrialSignature) -> str:
        return "had no score" if result.score is None else f"scored {result.score:g}"

    which = f"{' + '.join(overlapped.job.combo)} on {overlapped.job.datapoint}"
    if alone.other_request:
        what = f"{which} makes other requests when it runs alone"
    else:
        cause = f" ({overlapped.trial.cause})" if overlapped.trial.cause else ""
        what = (
            f"{which} {outcome(overlapped.result)}{cause} beside others and {outcome(alone)} alone"
        )
    return f"its trials share state, or need the main thread: {what}, on the same replies"
