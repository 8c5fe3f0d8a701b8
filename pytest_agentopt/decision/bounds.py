"""Gives confidence bounds on a mean over tasks like the datapoints.

All of them assume that the datapoints are an independent sample of production's tasks. Each value
is one datapoint's, such as the paired difference between two combos' scores on it.
"""

from math import copysign, sqrt
from statistics import NormalDist

import numpy as np

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.core.text import rounded_up

RISK = 0.1
"""The chance that a bound is wrong, shared among all the combos that could have been picked."""

_NEARLY_SYMMETRIC = 1e-3  # Below this skewness, the gamma curve is the normal one to four digits.
_POWER_Z = NormalDist().inv_cdf(0.8)  # Sample sizes are planned for the customary 80% power.
_MOST_DATAPOINTS = 100_000  # The most that a dataset can have.
_SIZE_STEP = 1.05  # Each size that is tried is this many times the last.


def upper_bound(values: Floats, worst: float, risk: float, size: float | None = None) -> float:
    """Return the largest mean that `values` do not rule out, if no value can be over `worst`.

    This approximates Gaffke's one-sided bound: the 1 - `risk` quantile of the mean of the values
    and one unseen value of `worst`, under uniform Dirichlet weights. On values of 0 and 1 that is
    the Clopper-Pearson bound, so 30 ties still leave room for 7 points. It narrows with the
    variance, so it suits graded scores too.

    It departs from Gaffke's bound in two ways. The quantile is read from the Pearson type III
    (shifted gamma) curve with the same three moments, and the unseen value may get a weight under
    1. So its coverage is not proven, but is checked in tests/decision/test_bounds.py.

    With `size`, it is the bound that so many values, distributed as these are, would give.
    """
    from scipy.special import gammaincinv  # It is slow to load, and most runs never get here.

    weight = (size or len(values)) / len(values)
    unseen = _weight_of_the_unseen(values, worst, weight)
    total = weight * len(values) + unseen
    mean = float(weight * values.sum() + unseen * worst) / total
    second, third = (
        float(weight * ((values - mean) ** power).sum() + unseen * (worst - mean) ** power) / total
        for power in (2, 3)
    )
    # These are the exact standard deviation and skewness of a Dirichlet-weighted mean.
    deviation = sqrt(second / (total + 1))
    if deviation <= ROUNDING * abs(mean):
        return mean
    skewness = 2 * third / (total + 1) / (total + 2) / deviation**3
    if abs(skewness) < _NEARLY_SYMMETRIC:
        return min(mean + deviation * NormalDist().inv_cdf(1 - risk), worst)
    shape = 4 / skewness**2
    quantile = float(gammaincinv(shape, 1 - risk if skewness > 0 else risk))
    return min(mean + copysign(deviation, skewness) * (quantile - shape) / sqrt(shape), worst)


def _weight_of_the_unseen(values: Floats, worst: float, weight: float) -> float:
    """Return the unseen value's weight: 1, as in Gaffke's bound, unless there are wins too.

    Wins are values below the median, and are counted by their squared distance from it, in units of
    that of `worst`. Beside losses they make the mean less discrete, and a whole unseen value is
    then more than the bound needs. The weight falls towards a third, along a curve that is set by
    hand. A third is the least at which exact sums over wins, ties and losses still give 90% at 100
    datapoints (tests/decision/test_bounds.py).
    """
    median = float(np.median(values))
    if worst <= median:
        return 1.0
    wins = weight * float((np.minimum(values - median, 0) ** 2).sum()) / (worst - median) ** 2
    return (1 + 2 / (1 + wins)) / 3


def unbounded_upper_bound(values: Floats, risk: float) -> float:
    """Return `upper_bound` for amounts with no known limit, such as a rise in cost.

    It assumes that no unseen value is further from the mean than twice the furthest one seen. That
    factor is a judgement, and a heavier tail would make the bound too low.
    """
    mean = float(values.mean())
    return upper_bound(values, mean + 2 * float(np.abs(values - mean).max()), risk)


def standard_error(values: Floats) -> float:
    return float(values.std(ddof=1)) / sqrt(len(values)) if len(values) > 1 else 0.0


def is_clearly_over(losses: Floats, limit: float) -> bool:
    """Return whether the mean loss is over `limit` by a one-sided z-test at `RISK`.

    By judgement, the variance is widened as if one more datapoint had a loss of 1, so that a combo
    is not condemned on a few datapoints that happen to agree.
    """
    error = sqrt((float(losses.var()) + 1 / len(losses)) / len(losses))
    return float(losses.mean()) - NormalDist().inv_cdf(1 - RISK) * error > limit


def size_to_settle(losses: Floats, worst: float, limit: float, risk: float) -> int | None:
    """Return about how many datapoints would show whether the mean loss is within `limit`.

    This is a power calculation by the normal approximation: the size at which the bound is under
    the limit 80% of the time, if the losses are as they seem. A mean within one standard error of
    the limit is taken to be that far from it, since the truth is then nearly as likely to be on
    either side. Return None if no size that a dataset can have will do.
    """
    mean, spread = float(losses.mean()), float(losses.std())
    room = max(limit - mean, standard_error(losses))
    size = len(losses) * _SIZE_STEP
    while size <= _MOST_DATAPOINTS:
        if upper_bound(losses, worst, risk, size) - mean + _POWER_Z * spread / sqrt(size) <= room:
            return rounded_up(size)
        size *= _SIZE_STEP
    return None
