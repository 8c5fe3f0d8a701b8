"""Holds the trials of the combos that the model is fitted to, as arrays.

Those combos are the panel. In a large space it has only the most promising ones. A row is one
combo's results, and a line is the part of a row that runs unbroken from the first datapoint.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pytest_agentopt.core.problem import Combo, Space
from pytest_agentopt.core.statistics import Flags, Floats, Indices
from pytest_agentopt.search.evidence import Observations


class Coding:
    """Numbers all candidates, one role after another. Roles with one candidate are left out."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self.numbers: dict[int, dict[str, int]] = {}  # The keys are a role's index, then a label.
        self.size = 0
        for role, labels in enumerate(space.candidates.values()):
            if len(labels) > 1:
                self.numbers[role] = {label: self.size + at for at, label in enumerate(labels)}
                self.size += len(labels)
        self.roles = len(self.numbers)

    def of(self, combos: Sequence[Combo]) -> Indices:
        """Return the numbers of each combo's candidates, with a column for each role."""
        columns = [[numbers[combo[at]] for combo in combos] for at, numbers in self.numbers.items()]
        return np.array(columns, dtype=np.intp).reshape(self.roles, len(combos)).T

    @cached_property
    def everything(self) -> Indices:
        """The numbers of the candidates of every combo in the space."""
        return self.of(self._space.combos)

    def indicators(self, codes: Indices) -> Floats:
        """Return the one-hot design matrix, which has a 1 for each of a combo's candidates."""
        lines = np.zeros((len(codes), self.size))
        np.put_along_axis(lines, codes, 1.0, axis=1)
        return lines


class Amount(NamedTuple):
    """A row's cost or latency. The mean is NaN where it is unknown or there is no trial."""

    mean: float
    squares: float  # This is the sum of squared deviations, each as a share of the mean.


class UnbrokenRun(NamedTuple):
    """A row's unbroken run from the first datapoint. Cells after a gap wait for it to be filled."""

    scores: Floats  # A skipped cell has the mean of the others, and so leaves the mean alone.
    scored: int
    cost: Amount
    latency: Amount
    latencies: Floats


def line_of(row: Observations) -> UnbrokenRun:
    """Return the row's unbroken run. Its costs and latencies have the means of the whole row."""
    tried = row.unbroken()
    seen = [row.scored[place][2:5] for place in range(tried) if place in row.scored]
    values = np.array(seen, dtype=float).reshape(-1, 3)
    scores = np.full(tried, values[:, 0].mean() if seen else 0.0)
    scores[[place for place in range(tried) if place in row.scored]] = values[:, 0]
    return UnbrokenRun(
        scores,
        len(seen),
        _amount(row.cost_usd, values[:, 1]),
        _amount(row.latency_s, values[:, 2]),
        np.array(row.latencies()),
    )


def _amount(mean: float | None, values: Floats) -> Amount:
    if mean is None:
        return Amount(np.nan, 0.0)
    return Amount(mean, float(((values / mean - 1) ** 2).sum()) if mean else 0.0)


UNTRIED = line_of(Observations(()))


class Panel:
    """The lines of some combos, as arrays with one entry for each combo.

    The lines must come longest first. A combo has then seen only datapoints that all of those
    before it have seen too, which `noise` relies on.
    """

    def __init__(
        self, combos: Sequence[Combo], lines: Sequence[UnbrokenRun], coding: Coding, datapoints: int
    ) -> None:
        self.combos = combos
        self.lines = lines
        self.datapoints = datapoints
        self.roles = coding.roles
        self.codes = coding.of(combos)
        self.indicators = coding.indicators(self.codes)
        # `sharing[role, i, j]` is 1 if combos i and j have the same candidate in that role. It is
        # empty if only one role varies, since no two combos then share a candidate.
        by_role = self.codes.T if coding.roles > 1 else self.codes.T[:0]
        self.sharing: Floats = (by_role[:, :, None] == by_role[:, None, :]).astype(float)
        # `tried` counts a line's datapoints, and `scored` leaves out those that were skipped.
        self.tried = np.array([len(line.scores) for line in lines], dtype=np.intp)
        self.scored = np.array([line.scored for line in lines], dtype=np.intp)
        self.complete: Flags = self.tried == datapoints
        # `seen` and `scores` have a column for each datapoint. A score that was not seen is 0.
        lengths = np.where(self.scored, self.tried, 0)
        self.seen: Flags = np.arange(self.tried.max()) < lengths[:, None]
        self.scores = np.zeros(self.seen.shape)
        for padded, line in zip(self.scores, lines, strict=True):
            padded[: len(line.scores)] = line.scores
        self.means: Floats = self.scores.sum(axis=1) / np.maximum(self.tried, 1)
        # This is the variance of a line's mean about its whole row's, for scores of variance 1. It
        # has the finite population correction, so it is 0 for a complete row.
        self.sampling_variance: Floats = (1 - self.tried / datapoints) / np.maximum(self.scored, 1)

    def within_reach(self, means: Floats) -> Floats:
        """Clip `means` to what each row can still reach, since unseen scores lie from 0 to 1."""
        share = self.scored / np.maximum(self.scored + self.datapoints - self.tried, 1)
        return np.clip(means, self.means * share, self.means * share + 1 - share)
