"""Estimates each combo's mean cost or latency, also where it has had no trial.

An amount is either of those. The constants are set by hand.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pytest_agentopt.core.statistics import Flags, Floats, Indices
from pytest_agentopt.search.selectors.auto.panel import Amount, Panel

_USUAL_SPREAD = 0.6  # This is the prior coefficient of variation of one trial's amount.
_SPREAD_WEIGHT = 4  # A prior or pooled variance counts for this many trials.
_LOG_SPREAD = 0.7  # This is the assumed standard deviation of the logarithm of one trial's amount.
_LEAST_PRIOR_ERROR = 0.4  # Other tasks predict a log mean with at least this standard error.
_RIDGE = 1e-3  # The ridge penalty is this share of the smallest squared weight.
_LEAST_WEIGHT = 1e-4  # For the penalty, no weight counts as less than this share of the largest.


@dataclass(frozen=True)
class Amounts:
    """The estimated cost or latency of each combo on the panel."""

    mean: Floats  # It is predicted from `parts` where there is no trial, or the amount is unknown.
    spread: Floats  # The standard deviation of one trial.
    error: Floats  # The standard error of `mean`.
    unknown: Flags  # True where a combo has scored trials whose amount is not known.
    parts: Floats  # Each candidate's share of the amount.
    least: float  # No prediction is below this, which is half of the smallest known mean.

    def predict(self, codes: Indices) -> Floats:
        """Return the amounts of any combos, as the sums of their candidates' parts."""
        return np.asarray(np.maximum(self.parts[codes].sum(axis=1), self.least))


def fit_amounts(panel: Panel, amounts: Sequence[Amount], logs: Floats | None = None) -> Amounts:
    """Estimate each combo's mean amount and its standard error.

    A row's squared coefficient of variation is shrunk towards the pooled one, and that is shrunk
    towards `_USUAL_SPREAD` squared. `logs` has what other tasks suggest that each candidate adds to
    the logarithm of the amount.
    """
    means, squares = np.array(amounts).T
    known = np.isfinite(means)
    if logs is not None and logs.any():
        means = _shrunk_towards(np.exp(logs[panel.codes].sum(axis=1)), means, panel)
    parts = fit_additive_parts(panel.indicators[known], means[known], panel.roles)
    least = float(means[known].min()) / 2 if known.any() else 0.0
    mean = np.where(known, means, np.maximum(parts[panel.codes].sum(axis=1), least))
    freedom = np.where(known, np.maximum(panel.scored - 1, 0), 0)
    pooled = (squares.sum() + _SPREAD_WEIGHT * _USUAL_SPREAD**2) / (freedom.sum() + _SPREAD_WEIGHT)
    spread = mean * np.sqrt((squares + _SPREAD_WEIGHT * pooled) / (freedom + _SPREAD_WEIGHT))
    error = np.where(known, spread * np.sqrt(panel.sampling_variance), mean * _USUAL_SPREAD)
    return Amounts(mean, spread, error, ~known & (panel.scored > 0), parts, least)


def _shrunk_towards(expected: Floats, means: Floats, panel: Panel) -> Floats:
    """Shrink the means of short rows towards `expected`, up to a common factor.

    This is normal-normal empirical Bayes on the log scale. The true variance about `expected` is
    estimated by the method of moments, as the mean squared residual less the sampling variance.
    """
    paid = means > 0
    if not paid.any():
        return means
    residuals = np.log(np.where(paid, means, 1.0) / expected)
    residuals -= residuals[paid].mean()
    sampling_variance = _LOG_SPREAD**2 * panel.sampling_variance
    true_variance = max(
        float((residuals**2 - sampling_variance)[paid].mean()), _LEAST_PRIOR_ERROR**2
    )
    return np.asarray(
        means * np.exp(-residuals * sampling_variance / (sampling_variance + true_variance))
    )


def fit_additive_parts(indicators: Floats, means: Floats, roles: int) -> Floats:
    """Return each candidate's part of the `means`, assuming that amounts add up over roles.

    This is weighted ridge regression about the median. Amounts span orders of magnitude, so each is
    weighted by its inverse, which minimises relative errors. The small penalty is there because the
    design is not of full rank.
    """
    if not means.any() or not roles:
        return np.zeros(indicators.shape[1])
    typical = float(np.median(means[means > 0]))
    weights = typical / np.maximum(means, typical / 100)
    lines = indicators * weights[:, None]
    # A smaller penalty would be lost in rounding beside the largest weight.
    lightest = max(weights.min(), weights.max() * _LEAST_WEIGHT)
    ridge = _RIDGE * lightest**2 * np.eye(indicators.shape[1])
    extra = np.linalg.solve(lines.T @ lines + ridge, lines.T @ ((means - typical) * weights))
    return np.asarray(extra + typical / roles)
