"""Tunes a policy's thresholds, with room for the error in their measurement.

Each estimate of a loss is taken to be normal. Nothing here allows for having picked the best of
many options, so the figures are optimistic, and `held_out` measures the result on other datapoints.
This only shapes the policy that is proposed. `decision` says whether it is served.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # Loads `special` on first use, which only fitting a policy gets to.

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.core.text import rounded_up

# This is the normal's 80% quantile, so one option at the margin has about four chances in five of
# keeping the tolerance. The 80% is a judgement, as are the two shares of cost below.
MARGIN_IN_STANDARD_ERRORS = 0.84
LEAST_SAVING = 0.05  # A smaller saving is not worth a second combo in production.
NEGLIGIBLE_SAVING = 0.02  # Savings that differ by less than this count as the same.


@dataclass(frozen=True)
class Options:
    """Ways to set a policy, each compared with the fixed combo. Each array has an item for each."""

    loss: Floats  # The mean score that is lost.
    error: Floats  # The standard error of the loss.
    saving: Floats  # The share of the fixed combo's cost that is saved.

    @property
    def loss_bound(self) -> Floats:
        """Return the one-sided 80% upper confidence bound on each loss."""
        return self.loss + MARGIN_IN_STANDARD_ERRORS * self.error

    def pick(self, tolerance: float) -> int | None:
        """Return the index of the option to use, or None if none is safe and saves enough.

        An option is safe if its `loss_bound` is within the tolerance. Among the safe ones that save
        about the most, the one with the lowest bound wins.
        """
        usable = (self.loss_bound <= tolerance + ROUNDING) & (self.saving >= LEAST_SAVING)
        if not usable.any():
            return None
        near = np.flatnonzero(
            usable & (self.saving >= self.saving[usable].max() - NEGLIGIBLE_SAVING)
        )
        return int(near[np.lexsort((-self.saving[near], self.loss_bound[near].round(9)))[0]])

    def expected_saving(self, tolerance: float) -> Floats:
        """Return each saving times the chance that the option keeps the tolerance.

        The chance is Phi((tolerance - loss) / error), a normal posterior under a flat prior. The
        result is 0 if that is under a half, or if the saving is under `LEAST_SAVING`. This suits
        options that lie far apart, where the fixed margin of `pick` would give up the only good
        one.
        """
        room = tolerance + ROUNDING - self.loss
        chance = scipy.special.ndtr(room / np.maximum(self.error, ROUNDING**2))
        return np.where((room >= 0) & (self.saving >= LEAST_SAVING), self.saving * chance, 0.0)

    def data_needed(self, tolerance: float) -> float:
        """Return how many times as much data would show some option to be safe, or infinity.

        This assumes that each loss stays as measured and that its error falls as 1/sqrt(n). Only an
        option that saves twice `LEAST_SAVING` is judged worth the data.
        """
        worthwhile = (self.loss < tolerance) & (self.saving >= 2 * LEAST_SAVING)
        room = tolerance - self.loss[worthwhile]
        factors = (MARGIN_IN_STANDARD_ERRORS * self.error[worthwhile] / room) ** 2
        return float(factors.min(initial=math.inf))


def worth_another_combo(saving: float, before: float) -> bool:
    """Return whether `saving` cuts the cost that was left after `before` by `LEAST_SAVING`."""
    return saving - before >= LEAST_SAVING * (1 - before)


def standard_error(values: Floats) -> Floats:
    """Return the standard error of the mean along the last axis, for independent values."""
    return np.asarray(values.std(axis=-1, ddof=1) / math.sqrt(values.shape[-1]))


def more_data_advice(datapoints: int, factor: float) -> str:
    """Return a sentence on how many datapoints would help, or "" if none or 100 times as many."""
    if not 1 < factor < 100:
        return ""
    return f" About {rounded_up(datapoints * factor):,} datapoints could show one to be safe."
