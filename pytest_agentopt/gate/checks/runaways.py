"""Confirms the few datapoints on which a cost or a metric has soared, with fresh samples.

The test of the whole run asks whether most datapoints got worse, so it cannot see these, though
they move the mean. Each is set against its own baseline by a t-test, on a log scale for costs, and
net of the run's median change. The tests are summed by Stouffer's method, with a Bonferroni
correction for every set of datapoints that could have been picked.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import scipy

from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.gate.baseline import Sample, sample_of
from pytest_agentopt.gate.confirmation import Confirmation
from pytest_agentopt.gate.pairing import PairedMeans, Pairing
from pytest_agentopt.gate.verdict import Change

_TRIES = 10  # Of a datapoint, before it counts. A rare dear path seldom repeats itself so often.
# These three only save trials. They are standard errors, chosen with benchmarks/gate_noise.py.
_SUSPECT = 1.6
_SUSPECT_AFTER_ONE = 0.3
_STILL_SUSPECT = 1.8
_MOST_REFUTED = 3  # If the worst so many were only unlucky, the milder ones are not tried.
_LEAST_FACTOR = 2.0  # A cost that has less than doubled is left to the test of the whole run.
_LEAST_LOG_NOISE = 0.05
_OFFSET = 0.02  # This share of the mean is added to each cost, so that a zero has a logarithm.

Means = dict[str, tuple[float, float]]
"""By datapoint: its mean in the baseline, and now."""
_Sampler = Callable[[str, int], Sequence[float]]
"""Returns a datapoint's values in this run, after buying trials until it has so many, if it can."""


def confirmed_runaways(
    change: Change, pairing: Pairing, again: Confirmation, level: float
) -> Means:
    """Return the datapoints that take this cost or metric past its limit, if they are proven."""
    is_cost = change.kind == "cost"
    sign = 1 if is_cost or (change.change or 0) > 0 else -1

    def read(sample: Sample | None) -> float | None:
        value = sample and (sample.cost_usd if is_cost else sample.metrics.get(change.name))
        return None if value is None else sign * value

    def sample(key: str, tries: int) -> list[float]:
        values = (read(sample_of(x, pairing.baseline.prices)) for x in again.at_least(key, tries))
        return [value for value in values if value is not None]

    runaways = _Runaways(pairing.column(read), abs(change.limit or 0.0), is_cost=is_cost)
    found = runaways.confirm(sample, level)
    return {key: (sign * before, sign * now) for key, (before, now) in found.items()}


class _Runaways:
    """In `column`, a higher value is worse. The mean may rise by `most`."""

    def __init__(self, column: PairedMeans, most: float, *, is_cost: bool) -> None:
        self._column, self._is_cost = column, is_cost
        self._allowed = most * (column.before.sum() if is_cost else len(column.ids))
        self._offset = _OFFSET * float(column.before.mean()) or _OFFSET * float(column.after.mean())
        table = self._scaled(column.table)
        self._before = table[:, :-1]
        self._rises = table[:, -1] - np.nanmean(self._before, axis=1)
        self._shift = float(np.median(self._rises))
        self._variance, self._freedom = self._noise()

    def confirm(self, sample: _Sampler, level: float) -> Means:
        """Return each runaway's mean before and now, if they alone take the mean past its limit."""
        column, first = self._column, self._column.repeats
        sizes = [self._size(at, [column.after[at]] * first) for at in range(len(column.ids))]
        order = [at for at in np.argsort(sizes)[::-1].tolist() if sizes[at] > _SUSPECT_AFTER_ONE]
        found: dict[int, Sequence[float]] = {}
        for place, at in enumerate(order):
            if not found and (place >= _MOST_REFUTED or sizes[at] < _SUSPECT):
                break
            # No more is bought once even the rest, at face value, could not pass the limit.
            hoped = sum(column.after[x] - column.before[x] for x in order[place:])
            if self._excess(found) + hoped <= self._allowed:
                break
            if values := self._lasting(at, sample):
                found[at] = values
                if self._excess(found) > self._allowed and self._p_value(found) <= level:
                    means = {x: float(np.mean(own)) for x, own in found.items()}
                    return {column.ids[x]: (float(column.before[x]), means[x]) for x in found}
        return {}

    def _lasting(self, at: int, sample: _Sampler) -> Sequence[float]:
        """Return the datapoint's values, or none as soon as they stop looking like a runaway's."""
        values: Sequence[float] = ()
        for wanted in range(self._column.repeats + 1, max(_TRIES, self._column.repeats + 1) + 1):
            values = sample(self._column.ids[at], wanted)
            if len(values) < wanted or self._size(at, values) < _STILL_SUSPECT:
                return ()
        return values

    def _size(self, at: int, values: Sequence[float]) -> float:
        """Return the datapoint's rise in standard errors. Its own noise counts, if that is more."""
        now, before = self._scaled(np.array(values)), self._before[at]
        before = before[~np.isnan(before)]
        rise = float(now.mean() - before.mean()) - self._shift
        if self._is_cost and rise < math.log(_LEAST_FACTOR):
            return 0.0
        variance = max(self._variance, _pooled_variance(now, before))
        return rise / math.sqrt(variance * (1 / len(now) + 1 / len(before) / self._column.repeats))

    def _excess(self, found: dict[int, Sequence[float]]) -> float:
        return sum(float(np.mean(own) - self._column.before[at]) for at, own in found.items())

    def _p_value(self, found: dict[int, Sequence[float]]) -> float:
        sizes = sorted((self._size(at, own) for at, own in found.items()), reverse=True)
        return min(
            math.comb(len(self._column.ids), some)
            * float(scipy.special.stdtr(self._freedom, -sum(sizes[:some]) / math.sqrt(some)))
            for some in range(1, len(sizes) + 1)
        )

    def _noise(self) -> tuple[float, float]:
        """Return a trial's variance about its datapoint's mean, and the degrees of freedom."""
        before = self._before
        freedom = float((~np.isnan(before)).sum() - len(before))
        if freedom:
            variance = (
                float(np.nansum((before - np.nanmean(before, axis=1)[:, None]) ** 2)) / freedom
            )
        else:  # Only the falls are used, so that the runaways are not taken for noise.
            falls = np.minimum(self._rises - self._shift, 0)
            variance, freedom = float((falls**2).mean()) * self._column.repeats, len(before) / 2
        least = _LEAST_LOG_NOISE if self._is_cost else 1e-6 * float(np.abs(self._rises).max())
        return max(variance, least**2, 1e-300), freedom

    def _scaled(self, values: Floats) -> Floats:
        return np.log(values + self._offset) if self._is_cost else values


def _pooled_variance(first: Floats, second: Floats) -> float:
    squares = sum(float(((each - each.mean()) ** 2).sum()) for each in (first, second))
    return squares / max(len(first) + len(second) - 2, 1)
