"""What each combo costs or how long it takes, also where it has had no trial."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pytest_agentopt.core.statistics import Flags, Floats, Indices
from pytest_agentopt.search.selectors.auto.panel import Amount, Panel

_USUAL_SPREAD = 0.6  # Of one trial about its row's mean, relative to that mean.
_SPREAD_WEIGHT = 4  # In trials.
_LOG_SPREAD = 0.7  # Of one trial's logarithm.
_LEAST_MISS = 0.4  # Of a prior's guess at a mean's logarithm.
_RIDGE = 1e-3
_LEAST_WEIGHT = 1e-4


@dataclass(frozen=True)
class Amounts:
    mean: Floats  # A guess where there is no trial, or the amount is unknown.
    spread: Floats  # The standard deviation of one trial.
    error: Floats  # The standard error of `mean`.
    unknown: Flags
    parts: Floats  # Each candidate's share of the amount.
    least: float

    def predict(self, codes: Indices) -> Floats:
        return np.asarray(np.maximum(self.parts[codes].sum(axis=1), self.least))


def fit_amounts(panel: Panel, amounts: Sequence[Amount], logs: Floats | None = None) -> Amounts:
    """`logs` has what priors expect each candidate to add to the amount's logarithm."""
    means, squares = np.array(amounts).T
    known = np.isfinite(means)
    if logs is not None and logs.any():
        means = _towards(np.exp(logs[panel.codes].sum(axis=1)), means, panel)
    parts = share_out(panel.indicators[known], means[known], panel.roles)
    least = float(means[known].min()) / 2 if known.any() else 0.0
    mean = np.where(known, means, np.maximum(parts[panel.codes].sum(axis=1), least))
    freedom = np.where(known, np.maximum(panel.scored - 1, 0), 0)
    pooled = (squares.sum() + _SPREAD_WEIGHT * _USUAL_SPREAD**2) / (freedom.sum() + _SPREAD_WEIGHT)
    spread = mean * np.sqrt((squares + _SPREAD_WEIGHT * pooled) / (freedom + _SPREAD_WEIGHT))
    error = np.where(known, spread * np.sqrt(panel.sampling_variance), mean * _USUAL_SPREAD)
    return Amounts(mean, spread, error, ~known & (panel.scored > 0), parts, least)


def _towards(expected: Floats, means: Floats, panel: Panel) -> Floats:
    """Moves the means of short lines towards what is expected of them, up to a common factor."""
    paid = means > 0
    if not paid.any():
        return means
    misses = np.log(np.where(paid, means, 1.0) / expected)
    misses -= misses[paid].mean()
    luck = _LOG_SPREAD**2 * panel.sampling_variance
    real = max(float((misses**2 - luck)[paid].mean()), _LEAST_MISS**2)
    return np.asarray(means * np.exp(-misses * luck / (luck + real)))


def share_out(indicators: Floats, means: Floats, roles: int) -> Floats:
    """Amounts add up over roles. They span orders of magnitude, so errors count relatively."""
    if not means.any() or not roles:
        return np.zeros(indicators.shape[1])
    typical = float(np.median(means[means > 0]))
    weights = typical / np.maximum(means, typical / 100)
    lines = indicators * weights[:, None]
    # Any smaller, and it would be lost in rounding beside the largest weight.
    lightest = max(weights.min(), weights.max() * _LEAST_WEIGHT)
    ridge = _RIDGE * lightest**2 * np.eye(indicators.shape[1])
    extra = np.linalg.solve(lines.T @ lines + ridge, lines.T @ ((means - typical) * weights))
    return np.asarray(extra + typical / roles)
