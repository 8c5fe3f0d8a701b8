"""The combos that the model is thinking about, as arrays. Never the whole of a large space."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pytest_agentopt.core.problem import Combo, Space
from pytest_agentopt.core.statistics import Flags, Floats, Indices
from pytest_agentopt.search.evidence import Observations


class Coding:
    """Numbers each role's candidates, one role after another. Roles with no choice are left out."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self.numbers: dict[int, dict[str, int]] = {}
        self.size = 0
        for role, labels in enumerate(space.candidates.values()):
            if len(labels) > 1:
                self.numbers[role] = {label: self.size + at for at, label in enumerate(labels)}
                self.size += len(labels)
        self.roles = len(self.numbers)

    def of(self, combos: Sequence[Combo]) -> Indices:
        columns = [[numbers[combo[at]] for combo in combos] for at, numbers in self.numbers.items()]
        return np.array(columns, dtype=np.intp).reshape(self.roles, len(combos)).T

    @cached_property
    def everything(self) -> Indices:
        return self.of(self._space.combos)

    def indicators(self, codes: Indices) -> Floats:
        """A line for each combo, with a 1 for each of its candidates."""
        lines = np.zeros((len(codes), self.size))
        np.put_along_axis(lines, codes, 1.0, axis=1)
        return lines


class Amount(NamedTuple):
    """A row's cost or latency. The mean is NaN where it is unknown or there is no trial."""

    mean: float
    squares: float  # Of the deviations, relative to the mean.


class UnbrokenRun(NamedTuple):
    """A row's unbroken run from the first datapoint. Cells after a gap wait for it to be filled."""

    scores: Floats  # A skipped cell has the mean of the others, and so leaves the mean alone.
    scored: int
    cost: Amount
    latency: Amount
    latencies: Floats


def line_of(row: Observations) -> UnbrokenRun:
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


@dataclass(frozen=True)
class Panel:
    """Longest line first, so each datapoint has been seen by a leading run of the combos."""

    combos: Sequence[Combo]
    lines: Sequence[UnbrokenRun]
    coding: Coding
    datapoints: int

    @cached_property
    def codes(self) -> Indices:
        return self.coding.of(self.combos)

    @cached_property
    def indicators(self) -> Floats:
        return self.coding.indicators(self.codes)

    @cached_property
    def sharing(self) -> Floats:
        """For each role, which pairs of combos have the same candidate in it."""
        by_role = self.codes.T if self.coding.roles > 1 else self.codes.T[:0]
        same: Flags = by_role[:, :, None] == by_role[:, None, :]
        return same.astype(float)

    @cached_property
    def tried(self) -> Indices:
        return np.array([len(line.scores) for line in self.lines], dtype=np.intp)

    @cached_property
    def scored(self) -> Indices:
        return np.array([line.scored for line in self.lines], dtype=np.intp)

    @cached_property
    def complete(self) -> Flags:
        return np.asarray(self.tried == self.datapoints)

    @cached_property
    def seen(self) -> Flags:
        return np.arange(self.tried.max()) < np.where(self.scored, self.tried, 0)[:, None]

    @cached_property
    def scores(self) -> Floats:
        """0 where nothing was seen."""
        scores = np.zeros(self.seen.shape)
        for padded, line in zip(scores, self.lines, strict=True):
            padded[: len(line.scores)] = line.scores
        return scores

    @cached_property
    def means(self) -> Floats:
        return np.asarray(self.scores.sum(axis=1) / np.maximum(self.tried, 1))

    def within_reach(self, means: Floats) -> Floats:
        """What is unseen lies between 0 and 1, which a Gaussian does not know."""
        share = self.scored / np.maximum(self.scored + self.datapoints - self.tried, 1)
        return np.clip(means, self.means * share, self.means * share + 1 - share)

    @cached_property
    def sampling_variance(self) -> Floats:
        """Of a line's mean about its whole row's, for cells of variance 1. It ends at 0."""
        return (1 - self.tried / self.datapoints) / np.maximum(self.scored, 1)
