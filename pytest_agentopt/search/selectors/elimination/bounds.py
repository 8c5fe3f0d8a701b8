"""Whether a mean over the whole dataset is clearly above a margin, judged from its first cells.

Each row of `values` is one question. Its columns follow the seeded order, so they are a sample
without replacement, and NaN marks a cell with no value.
"""

from dataclasses import dataclass
from math import log
from statistics import NormalDist

import numpy as np

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.core.statistics import Flags, Floats

# Shares of the largest stake that cannot lose everything. Averaging over them needs no tuning.
_STAKES = (0.04, 0.1, 0.2, 0.35, 0.55, 0.8, 0.97)
_LUCK = 0.25  # Standard errors added for each e-fold of rivals.


def row_means(values: Floats) -> Floats:
    """NaN for a row with no value, without NumPy's warning."""
    counts = np.isfinite(values).sum(axis=1)
    means: Floats = np.nansum(values, axis=1) / np.where(counts, counts, np.nan)
    return means


def standard_errors(values: Floats, datapoints: int, prior_squares: Floats | float) -> Floats:
    """Of each row's mean as an estimate of its mean over all `datapoints`."""
    counts = np.isfinite(values).sum(axis=1)
    squares = np.nansum((values - row_means(values)[:, None]) ** 2, axis=1) + prior_squares
    unseen = 1 - values.shape[1] / datapoints
    errors: Floats = np.sqrt(squares * unseen) / np.where(counts, counts, np.nan)
    return errors


@dataclass(frozen=True)
class NormalBound:
    """`z` standard errors at each look. Thrifty, and no guarantee."""

    z: float
    datapoints: int

    def among(self, rivals: int) -> "NormalBound":
        return NormalBound(self.z + _LUCK * log(max(rivals / 2, 1)), self.datapoints)

    def above(self, values: Floats, margin: float, lowest: float = -1.0) -> Flags:
        # Without the added squares, a few equal values would pass for certainty.
        errors = standard_errors(values, self.datapoints, prior_squares=0.5)
        return row_means(values) - self.z * errors > margin + ROUNDING


@dataclass(frozen=True)
class BettingBound:
    """Wrong with probability at most `risk` for each row, however often it is consulted.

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
        return -NormalDist().inv_cdf(self.risk / 2)

    def among(self, rivals: int) -> "BettingBound":
        return self  # Its risk is shared among all combos from the start.

    def above(self, values: Floats, margin: float, lowest: float = -1.0) -> Flags:
        excess = np.nan_to_num(values - margin)
        total = excess.cumsum(axis=1)
        left = self.datapoints - np.arange(values.shape[1])
        fair = (excess - total) / left
        room = np.maximum(fair - (lowest - margin), ROUNDING)
        gain = np.maximum((excess - fair) / room, -1.0)
        capitals = [np.log1p(stake * gain).cumsum(axis=1) for stake in _STAKES]
        capital = np.logaddexp.reduce(capitals, axis=0) - log(len(_STAKES))
        certain = total[:, -1] + (left[-1] - 1) * min(lowest - margin, 0.0) > ROUNDING
        clear: Flags = certain | (capital.max(axis=1) >= -log(self.risk))
        return clear


Bound = NormalBound | BettingBound


def bound_for(delta: float | None, z: float, *, claims: int, datapoints: int) -> Bound:
    """With `delta`, a bound under which all of so many `claims` hold together."""
    if delta is None:
        return NormalBound(z, datapoints)
    return BettingBound(delta / max(claims, 1), datapoints)
