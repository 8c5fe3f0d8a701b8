"""Uses fresh samples to confirm the few datapoints on which a cost or a metric has soared.

The test of the whole run asks whether most datapoints got worse, so it cannot see these runaways,
though they move the mean. Each suspect is compared with its own baseline by a two-sample t
statistic, net of the run's median change. Costs are taken on a log scale. This assumes that trials
are independent, and roughly normal on that scale.

The statistics of k datapoints are combined by Stouffer's method, with a Bonferroni correction for
every set of k that could have been picked. The p-value is approximate: the first try, which made
the datapoint a suspect, is among its values, and the least p-value over k is not corrected.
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

# A datapoint counts only after this many tries, because a rare, expensive path seldom repeats
# itself so often. The number is a judgement.
_TRIES = 10
# These three t statistics only save trials, and were chosen with benchmarks/gate_noise.py. Until a
# runaway is found, a datapoint must reach the first to be run again. After that, it must pass the
# second. Its sampling stops when it falls under the third.
_T_OF_FIRST_SUSPECT = 1.6
_T_OF_LATER_SUSPECTS = 0.3
_T_TO_KEEP_SAMPLING = 1.8
# These four are set by hand. If this many of the worst suspects were only unlucky, the milder ones
# are not tried.
_MOST_REFUTED = 3
_LEAST_FACTOR = 2.0  # A cost that has less than doubled is left to the test of the whole run.
_LEAST_LOG_NOISE = 0.05  # A log cost is taken to have at least this standard deviation.
_OFFSET = 0.02  # This share of the mean is added to each cost, so that a zero has a logarithm.

Means = dict[str, tuple[float, float]]
"""Maps a datapoint to its mean in the baseline and its mean in this run."""
_Sampler = Callable[[str, int], Sequence[float]]
"""Returns a datapoint's values in this run, after trying to buy as many as are asked for."""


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
    """The search for runaways in one quantity, in whose `column` a higher value is worse.

    The mean may rise by `most`, which is a share for a cost and a difference for a metric.
    """

    def __init__(self, column: PairedMeans, most: float, *, is_cost: bool) -> None:
        self._column, self._is_cost = column, is_cost
        self._allowed = most * (column.before.sum() if is_cost else len(column.ids))
        self._offset = _OFFSET * float(column.before.mean()) or _OFFSET * float(column.after.mean())
        table = self._scaled(column.table)
        self._before = table[:, :-1]
        self._rises = table[:, -1] - np.nanmean(self._before, axis=1)
        self._median_rise = float(np.median(self._rises))
        self._variance, self._freedom = self._noise()

    def confirm(self, sample: _Sampler, level: float) -> Means:
        """Return each runaway's mean before and now, if they alone take the mean past its limit."""
        column, first = self._column, self._column.repeats
        t_values = [self._t_statistic(at, [mean] * first) for at, mean in enumerate(column.after)]
        worst_first = np.argsort(t_values)[::-1].tolist()
        order = [at for at in worst_first if t_values[at] > _T_OF_LATER_SUSPECTS]
        found: dict[int, Sequence[float]] = {}
        for place, at in enumerate(order):
            if not found and (place >= _MOST_REFUTED or t_values[at] < _T_OF_FIRST_SUSPECT):
                break
            # Buy no more once the limit could not be passed even if all other suspects held up.
            unconfirmed = sum(column.after[x] - column.before[x] for x in order[place:])
            if self._excess(found) + unconfirmed <= self._allowed:
                break
            if values := self._resampled(at, sample):
                found[at] = values
                if self._excess(found) > self._allowed and self._p_value(found) <= level:
                    means = {x: float(np.mean(own)) for x, own in found.items()}
                    return {column.ids[x]: (float(column.before[x]), means[x]) for x in found}
        return {}

    def _resampled(self, at: int, sample: _Sampler) -> Sequence[float]:
        """Run a datapoint again, and return its values, or nothing once they look ordinary."""
        values: Sequence[float] = ()
        for wanted in range(self._column.repeats + 1, max(_TRIES, self._column.repeats + 1) + 1):
            values = sample(self._column.ids[at], wanted)
            if len(values) < wanted or self._t_statistic(at, values) < _T_TO_KEEP_SAMPLING:
                return ()
        return values

    def _t_statistic(self, at: int, values: Sequence[float]) -> float:
        """Return the datapoint's rise beyond the run's median rise, in standard errors.

        The variance is that of all datapoints or this datapoint's own, whichever is larger.
        """
        now, before = self._scaled(np.array(values)), self._before[at]
        before = before[~np.isnan(before)]
        rise = float(now.mean() - before.mean()) - self._median_rise
        if self._is_cost and rise < math.log(_LEAST_FACTOR):
            return 0.0
        variance = max(self._variance, _pooled_variance(now, before))
        return rise / math.sqrt(variance * (1 / len(now) + 1 / len(before) / self._column.repeats))

    def _excess(self, found: dict[int, Sequence[float]]) -> float:
        """Return how much these datapoints add to the total over the dataset."""
        return sum(float(np.mean(own) - self._column.before[at]) for at, own in found.items())

    def _p_value(self, found: dict[int, Sequence[float]]) -> float:
        """Return the least corrected Stouffer p-value of the k worst datapoints, over all k.

        The combined statistic is referred to Student's t, with the degrees of freedom of `_noise`.
        """
        t_values = sorted((self._t_statistic(at, own) for at, own in found.items()), reverse=True)
        return min(
            math.comb(len(self._column.ids), some)
            * float(scipy.special.stdtr(self._freedom, -sum(t_values[:some]) / math.sqrt(some)))
            for some in range(1, len(t_values) + 1)
        )

    def _noise(self) -> tuple[float, float]:
        """Return a trial's variance about its datapoint's mean, and its degrees of freedom.

        With samples in the baseline, it is their pooled variance within datapoints. Without them,
        it is the lower semivariance of the rises, for which half of the datapoints count.
        """
        before = self._before
        freedom = float((~np.isnan(before)).sum() - len(before))
        if freedom:
            variance = (
                float(np.nansum((before - np.nanmean(before, axis=1)[:, None]) ** 2)) / freedom
            )
        else:  # Only the falls are used, so that the runaways are not taken for noise.
            falls = np.minimum(self._rises - self._median_rise, 0)
            variance, freedom = float((falls**2).mean()) * self._column.repeats, len(before) / 2
        least = _LEAST_LOG_NOISE if self._is_cost else 1e-6 * float(np.abs(self._rises).max())
        return max(variance, least**2, 1e-300), freedom

    def _scaled(self, values: Floats) -> Floats:
        return np.log(values + self._offset) if self._is_cost else values


def _pooled_variance(first: Floats, second: Floats) -> float:
    squares = sum(float(((each - each.mean()) ** 2).sum()) for each in (first, second))
    return squares / max(len(first) + len(second) - 2, 1)
