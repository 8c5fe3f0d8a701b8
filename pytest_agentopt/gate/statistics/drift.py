"""Allows for a whole run being dearer or slower than the last, with nothing changed.

A provider's models, load and caches change from day to day, for all datapoints at once, so more
datapoints do not average that out. This drift is modelled as a normal random effect of the run on
the log of every amount.

A baseline of one run cannot measure the effect's variance. So it comes from a hand-set prior, which
assumes that drift goes with an agent's other noise: an agent whose cost hardly varies from one try
to the next does not drift. A baseline with several samples can raise the allowance.
"""

import math

import numpy as np
import scipy

from pytest_agentopt.core.statistics import Floats

# The prior's largest standard deviation of a run's log mean. It is set by hand, near what real
# agents that loop over tools show. benchmarks/gate_noise.py measures the false alarms that remain.
_FULL_DRIFT = 0.165
# The standard deviation of a trial's log about its datapoint's mean at which the prior reaches
# `_FULL_DRIFT`. Below that, the prior falls with the cube of the noise. These values and the cube
# are judgements.
_NOISE_AT_FULL_DRIFT = {"cost": 0.55, "latency": 0.2}
_ROUNDING = 1e-12


class Drift:
    """The drift to allow for in one comparison of costs or of latencies.

    `amounts` has a row for each datapoint: its baseline's samples, and last the run's value. Each
    is a mean over `repeats` trials. `logs` is their log after an offset, and `rises` is each
    datapoint's change on that scale. `deviation` is the standard deviation that drift gives to the
    log of the ratio of the two means.
    """

    def __init__(self, kind: str, amounts: Floats, repeats: int) -> None:
        offset = float(np.nanmean(amounts)) / 2 or 1.0  # As in `log_rises`.
        self.logs: Floats = np.log(amounts + offset)
        self.rises: Floats = self.logs[:, -1] - np.nanmean(self.logs[:, :-1], axis=1)
        # The offset shrinks changes. This is the mean slope of these logs against plain ones.
        self._scale = float(np.nanmean(amounts / (amounts + offset))) or 1.0
        samples = self.logs[:, :-1]
        samples = samples[~np.isnan(samples).any(axis=1)]
        is_sampled = min(samples.shape) > 1
        noise, observed = (
            _variance_components(samples) if is_sampled else (_noise_from_rises(self.rises), 0)
        )
        relative_noise = noise * math.sqrt(repeats) / self._scale / _NOISE_AT_FULL_DRIFT[kind]
        prior = _FULL_DRIFT * min(1.0, relative_noise) ** 3
        observed /= self._scale
        # A few samples show that there is drift, but estimate its size poorly. So the estimate is
        # tripled up to the full prior, and is halved where that leaves more. Both factors are
        # judgements.
        of_a_run = max(prior, min(3 * observed, _FULL_DRIFT), observed / 2)
        # Samples that show no drift among them may have drifted together, so by judgement k of them
        # count as the square root of k independent runs.
        runs = samples.shape[1] if observed else math.sqrt(samples.shape[1])
        # The change has the drift of this run, and that of the baseline's mean over its runs.
        self.deviation = of_a_run * math.sqrt(1 + 1 / runs)

    def p_value(self) -> float:
        """Return the one-sided p-value of the mean rise by a z-test, or 0 if there is no drift.

        The variance is the squared standard error over datapoints plus the variance of the drift.
        Callers take the larger of this and a permutation test's p-value, so 0 has no effect.
        """
        if not self.deviation:
            return 0.0
        rises = self.rises
        variance = float(rises.var()) / max(len(rises) - 1, 1) + (self.deviation * self._scale) ** 2
        return float(scipy.special.ndtr(-rises.mean() / math.sqrt(variance)))


def _noise_from_rises(rises: Floats) -> float:
    """Estimate the standard deviation of one value's log, from a baseline of one sample.

    It is the rises' lower semideviation about their median, so that a real rise is not taken for
    noise. For symmetric noise, the lower half holds half of the variance of a difference, which is
    the variance of one value. If no datapoint fell, the noise is taken to be 0.
    """
    if rises.min() > -_ROUNDING:
        return 0.0
    return math.sqrt(float((np.minimum(rises - np.median(rises), 0) ** 2).mean()))


def _variance_components(samples: Floats) -> tuple[float, float]:
    """Return the standard deviations of a trial's noise and of a sample's drift.

    This is a two-way analysis of variance without replication, of datapoints by samples. The drift
    is the method-of-moments estimate. It is 0 unless the F-test of the samples' effect is
    significant at 1%, a level that is set by hand.
    """
    rows, columns = samples.shape
    within = samples - samples.mean(axis=1, keepdims=True)
    if np.abs(within).max() < _ROUNDING:
        return 0.0, 0.0
    sample_effects = within.mean(axis=0)
    freedom = (rows - 1) * (columns - 1)
    noise = float(((within - sample_effects) ** 2).sum()) / freedom
    between = float(sample_effects.var(ddof=1))
    p = scipy.special.fdtrc(columns - 1, freedom, between * rows / (noise or _ROUNDING))
    return math.sqrt(noise), math.sqrt(between - noise / rows) if p < 0.01 else 0.0
