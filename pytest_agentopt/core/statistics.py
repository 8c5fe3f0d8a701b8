"""95% intervals for a mean over datapoints like these. A value is one datapoint's mean."""

from collections.abc import Sequence
from functools import cache
from math import exp, fsum, sqrt
from statistics import NormalDist

from pytest_agentopt.search.result import Interval

_Z = 1.959964
_NEARLY_NORMAL_FREEDOM = 20


@cache
def t_quantile(freedom: int, level: float = 0.975) -> float:
    if freedom < _NEARLY_NORMAL_FREEDOM:
        from scipy.special import stdtrit

        return float(stdtrit(freedom, level))
    # Fisher's expansion, since importing SciPy takes longer than the rest of a report.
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
