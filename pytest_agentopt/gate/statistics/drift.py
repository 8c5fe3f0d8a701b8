"""The allowance for a whole run being dearer or slower than the last, with nothing changed.

A provider's models, load and caches change from day to day, for all datapoints at once, so more
datapoints do not average that out. One baseline cannot measure it. But it goes with an agent's
other noise: one whose cost hardly varies from one try to the next does not drift.
"""

import math

import numpy as np
import scipy

from pytest_agentopt.core.statistics import Floats

_MOST = 0.165  # The standard deviation of a run's log mean, for real agents that loop over tools.
# The deviation of a trial's log from its datapoint's, at which all of that is allowed for.
_FULL_AT = {"cost": 0.55, "latency": 0.2}
_ROUNDING = 1e-12


class Drift:
    """`amounts` has a row for each datapoint: its baseline's samples, and last the run's.

    Each is a mean over `repeats`.
    """

    def __init__(self, kind: str, amounts: Floats, repeats: int) -> None:
        offset = float(np.nanmean(amounts)) / 2 or 1.0  # As in `log_rises`.
        self.logs: Floats = np.log(amounts + offset)
        self.rises: Floats = self.logs[:, -1] - np.nanmean(self.logs[:, :-1], axis=1)
        # What these logs move by, for each unit that a plain one does.
        self._scale = float(np.nanmean(amounts / (amounts + offset))) or 1.0
        samples = self.logs[:, :-1]
        samples = samples[~np.isnan(samples).any(axis=1)]
        is_sampled = min(samples.shape) > 1
        noise, seen = _in_the_baseline(samples) if is_sampled else (_in_the_rises(self.rises), 0)
        expected = _MOST * min(1.0, noise * math.sqrt(repeats) / self._scale / _FULL_AT[kind]) ** 3
        seen /= self._scale
        # A few samples show that there is drift, and little of how much.
        of_a_run = max(expected, min(3 * seen, _MOST), seen / 2)
        # Samples that show no drift among them may have drifted together, so they count for less.
        runs = samples.shape[1] if seen else math.sqrt(samples.shape[1])
        self.deviation = of_a_run * math.sqrt(1 + 1 / runs)  # Of the change.

    def p_value(self) -> float:
        """Of the mean rise, given drift and the datapoints' own noise. 0 if there is no drift."""
        if not self.deviation:
            return 0.0
        rises = self.rises
        variance = float(rises.var()) / max(len(rises) - 1, 1) + (self.deviation * self._scale) ** 2
        return float(scipy.special.ndtr(-rises.mean() / math.sqrt(variance)))


def _in_the_rises(rises: Floats) -> float:
    """From their lower half alone, so that a change is not taken for noise."""
    if rises.min() > -_ROUNDING:
        return 0.0
    return math.sqrt(float((np.minimum(rises - np.median(rises), 0) ** 2).mean()))


def _in_the_baseline(samples: Floats) -> tuple[float, float]:
    """A trial's noise, and a sample's drift where that is more than such noise explains."""
    rows, columns = samples.shape
    within = samples - samples.mean(axis=1, keepdims=True)
    if np.abs(within).max() < _ROUNDING:
        return 0.0, 0.0
    whole = within.mean(axis=0)
    freedom = (rows - 1) * (columns - 1)
    noise, between = float(((within - whole) ** 2).sum()) / freedom, float(whole.var(ddof=1))
    by_chance = scipy.special.fdtrc(columns - 1, freedom, between * rows / (noise or _ROUNDING))
    return math.sqrt(noise), math.sqrt(between - noise / rows) if by_chance < 0.01 else 0.0
