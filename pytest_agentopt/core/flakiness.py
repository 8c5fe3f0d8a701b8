"""Measures flakiness from several samples of each datapoint: how often all of them pass."""

from collections.abc import Iterable, Mapping, Sequence
from math import comb
from statistics import fmean
from typing import NamedTuple

from pytest_agentopt.core.text import count, listed, percent
from pytest_agentopt.core.trial import End, Trial

PASSING_GRADE = 0.5  # A graded try passes from this score up. It is the middle of the scale.
_MOST_NAMED = 10
_MOST_POWERS = 5  # The report shows at most this many values of pass^k.


class Flakiness(NamedTuple):
    """How reliably one combo passes when it is run again on the same datapoint."""

    # This is pass^k for k = 1, 2, ...: the chance that k tries of a datapoint all pass.
    pass_k: tuple[float, ...]
    flaky: tuple[str, ...]  # The datapoints that both passed and failed.

    @classmethod
    def of(cls, passes: Mapping[str, Sequence[bool]]) -> "Flakiness | None":
        """Estimate pass^k from each datapoint's passes. Return None if none has two samples.

        For a datapoint with c passes in n tries, the unbiased estimate is C(c, k) / C(n, k), which
        assumes that its tries are independent. That is averaged over the datapoints with at least k
        tries. k goes up to the median number of tries.
        """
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
        """Estimate pass^k from one combo's trials, leaving out those that are no evidence."""
        passes: dict[str, list[bool]] = {}
        for trial in trials:
            if trial.is_evidence:
                passes.setdefault(trial.datapoint, []).append(has_passed(trial))
        return cls.of(passes)

    @property
    def pass_all(self) -> float | None:
        """Return pass^k for the largest k, or None if that k is 1."""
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
