"""Paired, one-sided tests and intervals. The unit is the datapoint, however many repeats it has.

`harm` is one difference for each datapoint, positive where the new run is worse. If nothing
changed, each is as likely to have the other sign, whatever its distribution. So the p-value is the
share of all sign flips whose sum is as great as the one seen. For 0/1 scores that is McNemar's.
With several samples in the baseline, the run's is as likely to have been any one of them.
"""

import math

import numpy as np
import scipy  # Loads `special` on first use, which a search never gets to.

from pytest_agentopt.core.statistics import Floats, mean_interval

POWER = 0.8
_ROUNDING = 1e-12
_GRID = 4096
_ENOUGH_FOR_MID_P = 10
_ENOUGH_FOR_NORMAL = 200


def p_value(harm: Floats, *, of_scores: bool = False) -> float:
    changed = harm[np.abs(harm) > _ROUNDING]
    if changed.sum() <= 0:
        return 1.0
    if changed.min() < 0:
        return share_as_great(np.column_stack([np.zeros(len(changed)), changed]))
    # Nothing improved, and flips can say no less than this, however great the harm.
    p = 0.5 ** len(changed)
    if len(changed) == len(harm) > 1:
        # Two runs of one agent differ by the same amount the same way at most 1 time in 4.
        p = min(p, max(_student_p(harm), 0.25 ** len(harm)))
    if of_scores:
        # No score is noisier than a fair coin, tossed once for each run.
        lost = math.floor(changed.sum() + _ROUNDING)
        p = min(p, float(scipy.special.bdtrc(len(harm) + lost - 1, 2 * len(harm), 0.5)))
    return p


def log_rises(before: Floats, after: Floats) -> Floats:
    """Harm for costs and times. Logs keep one runaway trial from drowning all the others.

    The offset keeps cheap datapoints from outvoting those that make the bill, and allows zeros.
    """
    offset = (before.mean() + after.mean()) / 4
    return np.log((after + offset) / (before + offset)) if offset else np.zeros(len(before))


def rise_interval(before: Floats, after: Floats, drift: float = 0.0) -> tuple[float, float] | None:
    """A 95% interval for the share by which the mean rose, by the delta method on its log."""
    if len(before) < 2 or not before.any() or not after.any():
        return None
    _, of_datapoints = mean_interval(after / after.mean() - before / before.mean())
    ratio, spread = float(after.mean() / before.mean()), math.hypot(of_datapoints, 1.96 * drift)
    return ratio * math.exp(-spread) - 1, ratio * math.exp(spread) - 1


def detectable_drop(drops: Floats, level: float) -> float:
    """The drop that a test at `level` catches with `POWER`, at the noise that `drops` show.

    The drop is taken to be right answers turning wrong at random, the noisiest way to lose it.
    """
    count = len(drops)
    noise = float((drops**2).sum())
    lost = np.geomspace(0.5, count, 400)
    needed = np.maximum(
        -scipy.special.ndtri(level) * np.sqrt(noise + lost), math.ceil(-math.log2(level)) - 0.5
    )
    caught = (
        lost - scipy.special.ndtri(POWER) * np.sqrt(noise + lost * (1 - lost / count)) >= needed
    )
    return float(lost[caught][0]) / count if caught.any() else math.inf


def share_as_great(values: Floats) -> float:
    """Of all ways to take a value from each row, the share whose sum is as great as the last's.

    NaN is no value.
    """
    sizes = np.nanmax(values, axis=1) - np.nanmin(values, axis=1)
    changed, sizes = values[sizes > _ROUNDING], sizes[sizes > _ROUNDING]
    lead = float((changed[:, -1] - np.nanmean(changed, axis=1)).sum()) if len(changed) else 0.0
    if lead <= 0:
        return 1.0
    changed, lead, sizes = changed / sizes.max(), lead / sizes.max(), sizes / sizes.max()
    if (sizes**2).sum() ** 2 / (sizes**4).sum() > _ENOUGH_FOR_NORMAL:
        return float(scipy.special.ndtr(-lead / math.sqrt(np.nanvar(changed, axis=1).sum())))
    # The grid does not depend on which value is the run's, so the test stays exact. 12 keeps
    # halves, thirds and quarters whole.
    scale = 12 * max(1, round(_GRID / 12 / sizes.sum()))
    shortfalls = np.rint((np.nanmax(changed, axis=1, keepdims=True) - changed) * scale)
    total = int(shortfalls[:, -1].sum())
    chances = np.zeros(total + 1)  # Of each total shortfall, up to the one seen.
    chances[0] = 1.0
    for row in shortfalls.tolist():
        steps, before, chances = [int(x) for x in row if x >= 0], chances, np.zeros(total + 1)
        for step in steps:
            chances[step:] += before[: max(0, total + 1 - step)]
        chances /= len(steps)
    # Counting ties as half wins back the level that a test of counts leaves unused.
    ties = 0.5 if len(changed) >= _ENOUGH_FOR_MID_P else 1.0
    return float(chances[:-1].sum() + ties * chances[-1])


def _student_p(harm: Floats) -> float:
    error = float(harm.std(ddof=1)) / math.sqrt(len(harm))
    return float(scipy.special.stdtr(len(harm) - 1, -harm.mean() / error)) if error else 0.0
