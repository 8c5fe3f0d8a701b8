"""Paired, one-sided tests and intervals. The unit is the datapoint, however many repeats it has.

`harm` has one difference for each datapoint, positive where the new run is worse. The null
hypothesis is that datapoints are independent, and that the two runs of each are exchangeable. Each
difference is then as likely to have the other sign, whatever its distribution.

So the test is a sign-flip permutation test: the p-value is the share of all sign flips whose sum is
at least the one seen. For scores of 0 and 1, that is McNemar's exact test. With several samples in
the baseline, the run's value is permuted among them.
"""

import math

import numpy as np
import scipy  # Loads `special` on first use, which a search never gets to.

from pytest_agentopt.core.statistics import Floats, mean_interval

POWER = 0.8  # This is the customary power.
_ROUNDING = 1e-12
# These three are set by hand. The exact test rounds values to a grid, on which the ranges of all
# rows add up to about this many steps.
_GRID = 4096
_ENOUGH_FOR_MID_P = 10  # The number of changed datapoints from which the mid-p value is used.
_ENOUGH_FOR_NORMAL = 200  # The effective number of datapoints above which the normal curve is used.


def p_value(harm: Floats, *, of_scores: bool = False) -> float:
    """Return the one-sided p-value of the total harm, by the sign-flip test.

    If n datapoints got worse and none got better, that test gives 2^-n however great the harm is,
    so a tiny dataset could never fail. In that case the result is the least of 2^-n and the two
    p-values below that apply. No correction is made for taking the least.
    """
    changed = harm[np.abs(harm) > _ROUNDING]
    if changed.sum() <= 0:
        return 1.0
    if changed.min() < 0:
        return share_as_great(np.column_stack([np.zeros(len(changed)), changed]))
    # Nothing improved, and flips can say no less than this, however great the harm.
    p = 0.5 ** len(changed)
    if len(changed) == len(harm) > 1:
        # Every datapoint got worse, so use a paired t-test. Equal differences would give it a
        # p-value of 0, so it has a floor of 4^-n: two runs of one agent differ by a given amount in
        # a given direction at most 1 time in 4.
        p = min(p, max(_t_test_p_value(harm), 0.25 ** len(harm)))
    if of_scores:
        # No score from 0 to 1 has more variance than a fair coin. If both runs were coin tosses on
        # N datapoints, the total loss plus N would be Binomial(2N, 1/2). Take its upper tail.
        lost = math.floor(changed.sum() + _ROUNDING)
        p = min(p, float(scipy.special.bdtrc(len(harm) + lost - 1, 2 * len(harm), 0.5)))
    return p


def log_rises(before: Floats, after: Floats) -> Floats:
    """Return each datapoint's harm in cost or time, as the log of the ratio of after to before.

    Logs keep one runaway trial from drowning all the others. Half of the mean of both runs, a share
    that is set by hand, is first added to each amount. That allows zeros, and keeps cheap
    datapoints from outvoting those that make the bill.
    """
    offset = (before.mean() + after.mean()) / 4
    return np.log((after + offset) / (before + offset)) if offset else np.zeros(len(before))


def rise_interval(before: Floats, after: Floats, drift: float = 0.0) -> tuple[float, float] | None:
    """Return a 95% interval for the share by which the mean rose, or None if there is none.

    It uses the delta method on the log of the ratio of the paired means. `drift` is a standard
    deviation of that log, and its normal margin is added in quadrature.
    """
    if len(before) < 2 or not before.any() or not after.any():
        return None
    _, of_datapoints = mean_interval(after / after.mean() - before / before.mean())
    ratio, spread = float(after.mean() / before.mean()), math.hypot(of_datapoints, 1.96 * drift)
    return ratio * math.exp(-spread) - 1, ratio * math.exp(spread) - 1


def detectable_drop(drops: Floats, level: float) -> float:
    """Return the least mean drop that a test at `level` catches with `POWER`, or infinity.

    This is a power calculation for McNemar's test by the normal approximation, at the noise that
    `drops` show. The drop is taken to be right answers turning wrong at random, which is the
    noisiest way to lose it.
    """
    count = len(drops)
    noise = float((drops**2).sum())
    lost = np.geomspace(0.5, count, 400)
    # The critical total is the normal one, but no less than the n at which 2^-n reaches the level,
    # with a continuity correction.
    needed = np.maximum(
        -scipy.special.ndtri(level) * np.sqrt(noise + lost), math.ceil(-math.log2(level)) - 0.5
    )
    caught = (
        lost - scipy.special.ndtri(POWER) * np.sqrt(noise + lost * (1 - lost / count)) >= needed
    )
    return float(lost[caught][0]) / count if caught.any() else math.inf


def share_as_great(values: Floats) -> float:
    """Return the one-sided p-value of the last column, by a permutation test within rows.

    Of all the ways to take one value from each row, it is the share whose sum is at least the last
    column's. NaN stands for no value. The result is 1 if the last column is not above the rows'
    means in total.

    The distribution of the sum is found exactly, by convolution on a grid. With many rows, counted
    by Kish's effective sample size of their squared ranges, it is taken to be normal.
    """
    sizes = np.nanmax(values, axis=1) - np.nanmin(values, axis=1)
    changed, sizes = values[sizes > _ROUNDING], sizes[sizes > _ROUNDING]
    lead = float((changed[:, -1] - np.nanmean(changed, axis=1)).sum()) if len(changed) else 0.0
    if lead <= 0:
        return 1.0
    changed, lead, sizes = changed / sizes.max(), lead / sizes.max(), sizes / sizes.max()
    if (sizes**2).sum() ** 2 / (sizes**4).sum() > _ENOUGH_FOR_NORMAL:
        return float(scipy.special.ndtr(-lead / math.sqrt(np.nanvar(changed, axis=1).sum())))
    # The grid does not depend on which value is the run's, so the test stays exact. A multiple of
    # 12 keeps halves, thirds and quarters whole.
    scale = 12 * max(1, round(_GRID / 12 / sizes.sum()))
    shortfalls = np.rint((np.nanmax(changed, axis=1, keepdims=True) - changed) * scale)
    total = int(shortfalls[:, -1].sum())
    # This is the distribution of the total shortfall from the rows' maxima, up to the one seen.
    chances = np.zeros(total + 1)
    chances[0] = 1.0
    for row in shortfalls.tolist():
        steps, before, chances = [int(x) for x in row if x >= 0], chances, np.zeros(total + 1)
        for step in steps:
            chances[step:] += before[: max(0, total + 1 - step)]
        chances /= len(steps)
    # The mid-p value counts ties as half. It wins back the level that a discrete test leaves
    # unused, but no longer guarantees that level.
    ties = 0.5 if len(changed) >= _ENOUGH_FOR_MID_P else 1.0
    return float(chances[:-1].sum() + ties * chances[-1])


def _t_test_p_value(harm: Floats) -> float:
    """Return the one-sided p-value of a paired t-test, or 0 if all differences are equal."""
    error = float(harm.std(ddof=1)) / math.sqrt(len(harm))
    return float(scipy.special.stdtr(len(harm) - 1, -harm.mean() / error)) if error else 0.0
