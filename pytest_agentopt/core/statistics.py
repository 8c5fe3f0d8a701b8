"""Computes means, 95% confidence intervals and tail probabilities for reports.

Each value belongs to one datapoint. The intervals assume that datapoints are independent draws from
production's tasks, so they are about tasks like these, and not only about these rows.

SciPy has the distributions, but importing it takes longer than the rest of a small run's report.
"""

from collections.abc import Sequence
from functools import cache
from math import exp, fsum, lgamma, log, sqrt
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]
Interval = tuple[float, float]

_Z = 1.959964  # The standard normal's 97.5th percentile, for two-sided 95% intervals.
_NEARLY_NORMAL_FREEDOM = 20  # From this many degrees of freedom, `t_quantile` needs no SciPy.

THIN = 0.5
"""A combo is thinly measured beside another if it has less than this share of the other's scores.

The share is a judgement.
"""


def known_mean(values: Sequence[float | None]) -> float | None:
    """Return the mean, or None if there are no values or any one of them is unknown."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known and len(known) == len(values) else None


def p95(values: Sequence[float]) -> float:
    """Return the 95th percentile, interpolated linearly as NumPy does but faster on short lists."""
    ordered = sorted(values)
    below, part = divmod(0.95 * (len(ordered) - 1), 1)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return low + (high - low) * part


@cache
def t_quantile(freedom: int, level: float = 0.975) -> float:
    """Return the `level` quantile of Student's t distribution with `freedom` degrees of freedom.

    With many degrees of freedom, this is Fisher's expansion of the quantile round the normal one,
    to the fourth power of 1 / freedom. The coefficients are that series' own.
    """
    if freedom < _NEARLY_NORMAL_FREEDOM:
        from scipy.special import stdtrit

        return float(stdtrit(freedom, level))
    z = NormalDist().inv_cdf(level)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + fsum(term / freedom**power for power, term in enumerate(terms, start=1))


def mean_and_error(values: Sequence[float]) -> tuple[float, float]:
    """Return the sample mean and its standard error. This needs at least two values."""
    count = len(values)
    mean = fsum(values) / count
    return mean, sqrt(fsum((value - mean) ** 2 for value in values) / (count - 1) / count)


def score_interval(scores: Sequence[float], mean: float) -> Interval:
    """Return a 95% interval for the mean of scores from 0 to 1.

    For passes and fails, this is the Agresti-Coull interval: z^2 / 2 scores of 0 and as many of 1
    are added, and the normal interval is taken. It uses the padded scores' own variance in place of
    p(1 - p), so graded scores narrow it. It is widened, if need be, to hold `mean`.
    """
    added = _Z**2 / 2
    count = len(scores) + 2 * added
    centre = (fsum(scores) + added) / count
    variance = (fsum(score * score for score in scores) + added) / count - centre**2
    half = _Z * sqrt(variance / count)
    return max(min(centre - half, mean), 0.0), min(max(centre + half, mean), 1.0)


def amount_interval(amounts: Sequence[float], mean: float) -> Interval | None:
    """Return a 95% interval for a mean cost or latency, or None for fewer than two values.

    This is Student's t interval for the log of the mean, whose standard error is the mean's
    relative one (the delta method). A log scale suits amounts, which are positive and skewed. It
    assumes that the log of the mean is roughly normal. The interval is placed round `mean`.
    """
    if len(amounts) < 2:
        return None
    centre, error = mean_and_error(amounts)
    factor = exp(t_quantile(len(amounts) - 1) * error / centre) if centre > 0 else 1.0
    return mean / factor, mean * factor


def mean_interval(differences: Floats, unseen: float = 0.0, alpha: float = 0.05) -> Interval:
    """Return a two-sided interval, at level 1 - `alpha`, for the mean of paired differences.

    This is Student's t interval with a padded variance, which keeps it from being too narrow when
    few datapoints differ. The square of the largest difference is added to the sum of squares, as
    if half a datapoint had moved that far in each direction. That adapts Agresti and Min's
    adjustment for paired proportions. If no datapoint moved, `unseen` is the distance that is used.
    """
    freedom, mean = max(len(differences) - 1, 1), float(differences.mean())
    far = float(np.abs(differences).max()) or unseen
    variance = (float(((differences - mean) ** 2).sum()) + far**2) / freedom
    margin = t_quantile(freedom, 1 - alpha / 2) * sqrt(variance / len(differences))
    return mean - margin, mean + margin


def score_change_interval(changes: Floats, alpha: float = 0.05) -> Interval:
    """Return `mean_interval` for changes of score, which can be at most 1 either way."""
    low, high = mean_interval(changes, 1.0, alpha)
    return max(low, -1.0), min(high, 1.0)


def binomial_lower_tail(heads: int, tosses: int) -> float:
    """Return the chance of `heads` or fewer in `tosses` of a fair coin.

    This is the binomial distribution's lower tail, and so the p-value of an exact one-sided sign
    test. It assumes independent tosses.
    """
    every = lgamma(tosses + 1) - tosses * log(2)
    return sum(exp(every - lgamma(k + 1) - lgamma(tosses - k + 1)) for k in range(heads + 1))


def poisson_upper_tail(events: int, expected: float) -> float:
    """Return the chance of `events` or more where `expected` are expected.

    This is the Poisson distribution's upper tail. It assumes rare, independent events.
    """
    if not expected:
        return float(not events)
    return 1 - sum(exp(k * log(expected) - expected - lgamma(k + 1)) for k in range(events))
