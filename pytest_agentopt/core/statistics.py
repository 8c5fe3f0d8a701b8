"""Means, and 95% intervals for them over datapoints like these. A value is one datapoint's.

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

_Z = 1.959964
_NEARLY_NORMAL_FREEDOM = 20

THIN = 0.5
"""A row is thin beside another if it has less than this share of the other's scores."""


def known_mean(values: Sequence[float | None]) -> float | None:
    """The mean, or unknown if there are no values or any one is unknown."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known and len(known) == len(values) else None


def p95(values: Sequence[float]) -> float:
    """The 95th percentile, interpolated as NumPy does, without NumPy's cost on short lists."""
    ordered = sorted(values)
    below, part = divmod(0.95 * (len(ordered) - 1), 1)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return low + (high - low) * part


@cache
def t_quantile(freedom: int, level: float = 0.975) -> float:
    if freedom < _NEARLY_NORMAL_FREEDOM:
        from scipy.special import stdtrit

        return float(stdtrit(freedom, level))
    # Fisher's expansion.
    z = NormalDist().inv_cdf(level)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + fsum(term / freedom**power for power, term in enumerate(terms, start=1))


def mean_and_error(values: Sequence[float]) -> tuple[float, float]:
    """Needs two values or more."""
    count = len(values)
    mean = fsum(values) / count
    return mean, sqrt(fsum((value - mean) ** 2 for value in values) / (count - 1) / count)


def score_interval(scores: Sequence[float], mean: float) -> Interval:
    """Agresti and Coull's interval, which graded scores narrow by their smaller variance."""
    added = _Z**2 / 2  # So many scores of 0, and as many of 1.
    count = len(scores) + 2 * added
    centre = (fsum(scores) + added) / count
    variance = (fsum(score * score for score in scores) + added) / count - centre**2
    half = _Z * sqrt(variance / count)
    return max(min(centre - half, mean), 0.0), min(max(centre + half, mean), 1.0)


def amount_interval(amounts: Sequence[float], mean: float) -> Interval | None:
    """Student's interval on a log scale, since costs and latencies are positive and skewed."""
    if len(amounts) < 2:
        return None
    centre, error = mean_and_error(amounts)
    factor = exp(t_quantile(len(amounts) - 1) * error / centre) if centre > 0 else 1.0
    return mean / factor, mean * factor


def mean_interval(differences: Floats, unseen: float = 0.0, alpha: float = 0.05) -> Interval:
    """Student's interval for paired differences, as if half a datapoint had moved far each way.

    That is Agresti and Min's repair for rare flips. `unseen` is how far, if none moved at all.
    """
    freedom, mean = max(len(differences) - 1, 1), float(differences.mean())
    far = float(np.abs(differences).max()) or unseen
    variance = (float(((differences - mean) ** 2).sum()) + far**2) / freedom
    margin = t_quantile(freedom, 1 - alpha / 2) * sqrt(variance / len(differences))
    return mean - margin, mean + margin


def score_change_interval(changes: Floats, alpha: float = 0.05) -> Interval:
    low, high = mean_interval(changes, 1.0, alpha)
    return max(low, -1.0), min(high, 1.0)


def at_most_by_coin(heads: int, tosses: int) -> float:
    """The chance of so few heads, or fewer, from a fair coin."""
    every = lgamma(tosses + 1) - tosses * log(2)
    return sum(exp(every - lgamma(k + 1) - lgamma(tosses - k + 1)) for k in range(heads + 1))


def at_least_by_luck(events: int, expected: float) -> float:
    """The chance of so many rare, independent events, or more: Poisson's tail."""
    if not expected:
        return float(not events)
    return 1 - sum(exp(k * log(expected) - expected - lgamma(k + 1)) for k in range(events))
