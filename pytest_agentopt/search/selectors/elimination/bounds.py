"""Tests whether a mean over the whole dataset is clearly above a margin, from its first cells.

Each row of `values` is one question. Its columns follow the seeded order, so they are a sample
without replacement, and NaN marks a cell with no value.
"""

from dataclasses import dataclass
from math import log
from statistics import NormalDist

import numpy as np

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.core.statistics import Flags, Floats

# Each bet is one of these shares of the largest stake that cannot lose more than everything. The
# grid is set by hand. Any grid is valid, and the choice affects only power.
_STAKES = (0.04, 0.1, 0.2, 0.35, 0.55, 0.8, 0.97)
_Z_PER_LOG_RIVALS = 0.25  # This is a hand-set allowance for multiple comparisons.


def row_means(values: Floats) -> Floats:
    """Return each row's mean, leaving out NaN. An empty row gives NaN, with no warning."""
    counts = np.isfinite(values).sum(axis=1)
    means: Floats = np.nansum(values, axis=1) / np.where(counts, counts, np.nan)
    return means


def standard_errors(values: Floats, datapoints: int, prior_squares: Floats | float) -> Floats:
    """Return the standard error of each row's mean, as an estimate of its mean on all datapoints.

    The variance has the divisor n and the finite population correction. `prior_squares` is added to
    the sum of squares, so that a few equal values do not give an error of 0.
    """
    counts = np.isfinite(values).sum(axis=1)
    squares = np.nansum((values - row_means(values)[:, None]) ** 2, axis=1) + prior_squares
    unseen = 1 - values.shape[1] / datapoints
    errors: Floats = np.sqrt(squares * unseen) / np.where(counts, counts, np.nan)
    return errors


@dataclass(frozen=True)
class NormalBound:
    """A one-sided z test at each look, which assumes that the sample mean is normal.

    It makes no correction for repeated looks, so it needs few trials but guarantees nothing.
    """

    z: float
    datapoints: int

    def among(self, rivals: int) -> "NormalBound":
        """Return a stricter bound, since the best of so many rivals is ahead partly by luck."""
        return NormalBound(self.z + _Z_PER_LOG_RIVALS * log(max(rivals / 2, 1)), self.datapoints)

    def above(self, values: Floats, margin: float, lowest: float = -1.0) -> Flags:
        """Return which rows have a mean more than `z` standard errors above `margin`."""
        # The added 0.5 is as if half a datapoint had deviated by a whole unit of score.
        errors = standard_errors(values, self.datapoints, prior_squares=0.5)
        return row_means(values) - self.z * errors > margin + ROUNDING


@dataclass(frozen=True)
class BettingBound:
    """A sequential test that errs with a chance of at most `risk` a row, however often it is run.

    A gambler bets that each value will exceed the mean that the unseen values would have if the
    whole mean were `margin`. If it is no more than that, the game is at best fair, and by Ville's
    inequality the capital ever reaches 1 / risk with probability at most risk (Waudby-Smith and
    Ramdas, "Estimating means of bounded random variables by betting"). An empty cell counts as
    `margin`, which makes the claim one about the cells that have a value.
    """

    risk: float
    datapoints: int

    @property
    def z(self) -> float:
        """The normal quantile for a two-sided `risk`, for costs and latencies.

        They have no upper limit, so the betting test and its guarantee do not apply to them.
        """
        return -NormalDist().inv_cdf(self.risk / 2)

    def among(self, rivals: int) -> "BettingBound":
        """Return this bound unchanged, since its risk was shared among all combos at the start."""
        return self

    def above(self, values: Floats, margin: float, lowest: float = -1.0) -> Flags:
        """Return which rows are shown to have a mean above `margin`.

        `lowest` is the least that a value can be, which is -1 for a difference of scores.
        """
        excess = np.nan_to_num(values - margin)
        total = excess.cumsum(axis=1)
        left = self.datapoints - np.arange(values.shape[1])
        # Under the null hypothesis, the unseen values exceed the margin by at most this on average.
        fair = (excess - total) / left
        room = np.maximum(fair - (lowest - margin), ROUNDING)
        gain = np.maximum((excess - fair) / room, -1.0)
        capitals = [np.log1p(stake * gain).cumsum(axis=1) for stake in _STAKES]
        capital = np.logaddexp.reduce(capitals, axis=0) - log(len(_STAKES))
        # The claim also holds if it would with every unseen value at its lowest.
        certain = total[:, -1] + (left[-1] - 1) * min(lowest - margin, 0.0) > ROUNDING
        clear: Flags = certain | (capital.max(axis=1) >= -log(self.risk))
        return clear


Bound = NormalBound | BettingBound


def bound_for(delta: float | None, z: float, *, claims: int, datapoints: int) -> Bound:
    """Return a normal bound at `z`, or a betting bound if `delta` is given.

    `delta` is split evenly among the `claims` (Bonferroni), so that all hold together with a
    probability of at least 1 - delta.
    """
    if delta is None:
        return NormalBound(z, datapoints)
    return BettingBound(delta / max(claims, 1), datapoints)
