"""Tunes a policy's thresholds, with room for the error in their measurement.

This only shapes the policy that is proposed. `decision` says whether it is served.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.core.text import rounded_up

MARGIN_IN_STANDARD_ERRORS = 0.84  # Leaves about four chances in five of keeping the tolerance.
LEAST_SAVING = 0.05  # Less is not worth a second combo in production.
NEGLIGIBLE_SAVING = 0.02


@dataclass(frozen=True)
class Options:
    """Each option against the fixed combo: score lost, its standard error, and cost saved."""

    loss: Floats
    error: Floats
    saving: Floats

    @property
    def loss_bound(self) -> Floats:
        return self.loss + MARGIN_IN_STANDARD_ERRORS * self.error

    def pick(self, tolerance: float) -> int | None:
        """The safest of those that keep the tolerance and save about the most."""
        usable = (self.loss_bound <= tolerance + ROUNDING) & (self.saving >= LEAST_SAVING)
        if not usable.any():
            return None
        near = np.flatnonzero(
            usable & (self.saving >= self.saving[usable].max() - NEGLIGIBLE_SAVING)
        )
        return int(near[np.lexsort((-self.saving[near], self.loss_bound[near].round(9)))[0]])

    def expected_saving(self, tolerance: float) -> Floats:
        """The saving times the chance of keeping the tolerance; 0 if that is under a half.

        For options that lie far apart, where a set margin would give up the only good one.
        """
        room = tolerance + ROUNDING - self.loss
        chance = ndtr(room / np.maximum(self.error, ROUNDING**2))
        return np.where((room >= 0) & (self.saving >= LEAST_SAVING), self.saving * chance, 0.0)

    def data_needed(self, tolerance: float) -> float:
        """How many times as much data would show an option to be safe, if it is as it seems."""
        hopeful = (self.loss < tolerance) & (self.saving >= 2 * LEAST_SAVING)
        room = tolerance - self.loss[hopeful]
        factors = (MARGIN_IN_STANDARD_ERRORS * self.error[hopeful] / room) ** 2
        return float(factors.min(initial=math.inf))


def worth_another_combo(saving: float, before: float) -> bool:
    return saving - before >= LEAST_SAVING * (1 - before)


def standard_error(values: Floats) -> Floats:
    """Of the mean along the last axis."""
    return np.asarray(values.std(axis=-1, ddof=1) / math.sqrt(values.shape[-1]))


def more_data_advice(datapoints: int, factor: float) -> str:
    """Empty where more data would not help, or only an absurd amount."""
    if not 1 < factor < 100:
        return ""
    return f" About {rounded_up(datapoints * factor):,} datapoints could show one to be safe."
