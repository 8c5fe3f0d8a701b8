"""What several samples of each datapoint show: how often all pass, and which do not agree."""

from collections.abc import Iterable, Mapping, Sequence
from math import comb
from statistics import fmean
from typing import NamedTuple

from pytest_agentopt.core.text import count, listed, percent
from pytest_agentopt.core.trial import End, Trial

PASSING_GRADE = 0.5
_MOST_NAMED = 10
_MOST_POWERS = 5


class Flakiness(NamedTuple):
    pass_k: tuple[float, ...]  # For k from 1: the chance that k tries of a datapoint all pass.
    flaky: tuple[str, ...]  # The datapoints that both passed and failed.

    @classmethod
    def of(cls, passes: Mapping[str, Sequence[bool]]) -> "Flakiness | None":
        """Goes up to the k that most datapoints have. None if none has two samples."""
        sizes = sorted(len(each) for each in passes.values() if each)
        if not sizes or sizes[-1] < 2:
            return None
        tallies = [(sum(each), len(each)) for each in passes.values()]
        pass_k = (
            fmean(comb(right, k) / comb(tries, k) for right, tries in tallies if tries >= k)
            for k in range(1, sizes[len(sizes) // 2] + 1)
        )
        flaky = (key for key, each in passes.items() if any(each) and not all(each))
        return cls(tuple(pass_k), tuple(sorted(flaky)))

    @classmethod
    def among(cls, trials: Iterable[Trial]) -> "Flakiness | None":
        passes: dict[str, list[bool]] = {}
        for trial in trials:
            if trial.is_evidence:
                passes.setdefault(trial.datapoint, []).append(has_passed(trial))
        return cls.of(passes)

    @property
    def pass_all(self) -> float | None:
        return self.pass_k[-1] if len(self.pass_k) > 1 else None

    @property
    def text(self) -> str:
        powers = [f"pass^{k} {percent(x)}" for k, x in enumerate(self.pass_k, start=1)]
        del powers[_MOST_POWERS - 1 : -1]
        every_time = f"Passing every try: {', '.join(powers)}. " if len(powers) > 1 else ""
        if not self.flaky:
            return f"{every_time}No datapoint is flaky."
        flaky = count(len(self.flaky), "flaky datapoint")
        return f"{every_time}{flaky}: {listed(self.flaky, _MOST_NAMED)}."


def has_passed(trial: Trial) -> bool:
    return is_a_pass(trial.score, asserts_hold=trial.end is End.PASSED)


def is_a_pass(score: float | None, *, asserts_hold: bool) -> bool:
    """Return whether a try counts as passing, for `repeats`, `samples` and `must_pass` alike."""
    return asserts_hold and (score or 0.0) >= PASSING_GRADE
