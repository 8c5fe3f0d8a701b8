"""Fits a Gaussian posterior over each combo's mean score on the whole dataset.

The prior is a linear mixed model with a logistic link:

    mean = logistic(level + slope * log cost + its candidates' effects + its own effect)

Every term is Gaussian. The link is linearised at the previous estimate, as in an extended Kalman
filter, so the means are jointly Gaussian and the update is Gaussian process regression. The
observed means are taken to be normal, with the covariance that `noise` estimates. The dataset is
finite, so a complete row has no uncertainty left.

The variances of the effects are estimated by empirical Bayes. The constants are hand-set priors,
and each `_SPREAD` is a standard deviation on the scale of scores.
"""

from dataclasses import dataclass

import numpy as np

from pytest_agentopt.core.statistics import Floats, Indices
from pytest_agentopt.search.selectors.auto.hints import Hints
from pytest_agentopt.search.selectors.auto.noise import Noise, fit_noise
from pytest_agentopt.search.selectors.auto.panel import Panel

_LEVEL, _LEVEL_SPREAD = 0.6, 0.3  # This is the prior for the level that all combos share.
# This is the prior for the score gained by a unit of log cost: dearer is, weakly, better.
_SLOPE, _SLOPE_SPREAD = 0.06, 0.03
_CANDIDATES_SPREAD = 0.1  # This is for the sum of the effects of a combo's candidates.
_OWN_SPREAD = 0.06  # This is for a combo's own effect, which is the interaction of its candidates.
_SPREAD_WEIGHT = 10  # The two spreads above count for as much as this many observed effects.
# Once other tasks explain this share of the variance, cost is taken to say nothing more about a
# candidate that they include.
_AMPLE_PRIOR_SHARE = 0.15
# This is added to variances, so that the matrix can be inverted when rows are complete.
_JITTER = 1e-8
_PAD = 0.04  # The logistic curve runs this far past 0 and 1, so that a score can reach them.


@dataclass(frozen=True)
class Scores:
    """The posterior `mean` and `covariance` of the mean scores of the panel's combos."""

    mean: Floats
    covariance: Floats
    noise: Noise
    # These are the posterior means of the level, the slope and each candidate's effect, in that
    # order. They predict combos outside the panel.
    effects: Floats
    effects_covariance: Floats
    prior_share: float  # Other tasks explain this share of the variance between combos.

    def predict(self, effects: Floats, codes: Indices, log_costs: Floats) -> Floats:
        """Return the linear predictor of these combos, before the link, to rank them by."""
        return np.asarray(effects[0] + effects[1] * log_costs + effects[2:][codes].sum(axis=1))


def _linearised_logistic(sums: Floats, near: Floats) -> tuple[Floats, Floats]:
    """Return the link's values at `sums` and its slopes, on its tangent at the scores `near`.

    The link is a logistic curve from -_PAD to 1 + _PAD. It passes through (0.5, 0.5) with a slope
    of 1, so that an effect is in units of score in the middle of the range.
    """
    padded = (near + _PAD) / (1 + 2 * _PAD)
    slopes = 4 * padded * (1 - padded)
    sums_at_near = 0.5 + np.log(padded / (1 - padded)) * (1 + 2 * _PAD) / 4
    return near + slopes * (sums - sums_at_near), slopes


class ScoreModel:
    """Fits the posterior, and refines the variances of the effects from one fit to the next."""

    def __init__(self, roles: int, hints: Hints) -> None:
        self._roles, self._hints = roles, hints
        # With one role, a candidate's effect and a combo's own part are the same thing.
        by_role = [_CANDIDATES_SPREAD**2 / roles] * roles if roles > 1 else []
        self._usual = np.array([*by_role, (_OWN_SPREAD if by_role else _CANDIDATES_SPREAD) ** 2])
        # This scales the prior slope on cost. It falls as other tasks prove to predict this one.
        self._cost_slope_share = 1.0
        self._variances = self._usual  # There is one for each role, and then one for own effects.

    def fit(self, panel: Panel, log_costs: Floats, expected: Floats) -> Scores:
        """Return the posterior, given all of the panel's scores.

        `log_costs` are centred. `expected` is a first guess at the means, at which the link is
        linearised and the noise is estimated. Below, m is `centre`, K is `prior`, y is `readings`,
        H is `contrasts`, and R is the diagonal matrix of `errors`.

            means ~ N(m, K) and y ~ N(H means, R)
            S = H K H' + R
            alpha = H' S^-1 (y - H m)
            precision = H' S^-1 H
            means given y ~ N(m + K alpha, K - K precision K)
        """
        size = len(panel.combos)
        noise = fit_noise(panel, expected)
        features = np.column_stack([np.ones(size), log_costs, panel.indicators])
        usual = np.array([_LEVEL, _SLOPE * self._cost_slope_share, *self._hints.mean])
        effect_variances = np.zeros(features.shape[1])
        effect_variances[:2] = _LEVEL_SPREAD**2, _SLOPE_SPREAD**2 * self._cost_slope_share
        for codes, variance in zip(panel.codes.T, self._variances[:-1], strict=False):
            effect_variances[2 + codes] = variance
        own_variance = float(self._variances[-1])
        centre, slopes = _linearised_logistic(features @ usual, np.clip(expected, 0, 1))
        features = features * slopes[:, None]
        spread = np.diag(effect_variances)
        spread[2:, 2:] += self._hints.covariance
        cross_covariance = features @ spread
        prior = cross_covariance @ features.T + np.diag(own_variance * slopes**2)

        # Whitening makes the rows' errors independent. The mean of each whitened row then measures
        # one linear combination of the combos' means.
        read = panel.scored > 0
        contrasts = noise.whitening[read]
        readings = (contrasts @ panel.scores * panel.seen[read]).sum(axis=1) / panel.tried[read]
        errors = (noise.variances * panel.sampling_variance)[read] + _JITTER
        weighted = np.linalg.solve(contrasts @ prior @ contrasts.T + np.diag(errors), contrasts)
        precision = contrasts.T @ weighted
        alpha = weighted.T @ (readings - contrasts @ centre)

        self._update_variances(panel, precision * np.outer(slopes, slopes), alpha * slopes)
        # Work out how much of the variance between combos the other tasks explain.
        transfer = self._hints.transfer_lower_bound(features[:, 2:], alpha, precision)
        explained = self._roles * transfer**2 * self._hints.variance
        prior_share = explained / (explained + self._variances.sum())
        sufficiency = min(prior_share / _AMPLE_PRIOR_SHARE, 1.0)
        self._cost_slope_share = 1 - self._hints.coverage * sufficiency
        return Scores(
            mean=centre + prior @ alpha,
            covariance=prior - prior @ precision @ prior,
            noise=noise,
            effects=usual + cross_covariance.T @ alpha,
            effects_covariance=spread - cross_covariance.T @ precision @ cross_covariance,
            prior_share=prior_share,
        )

    def _update_variances(self, panel: Panel, precision: Floats, alpha: Floats) -> None:
        """Take one step of MacKay's fixed-point iteration for the maximum marginal likelihood.

        Each variance becomes the sum of its effects' squared posterior means, over the effective
        number of those effects that the data determine. `_SPREAD_WEIGHT` pseudo-effects of the
        usual size are added to both, so that a few trials cannot drive a variance to 0.
        """
        squares = np.append(panel.sharing @ alpha @ alpha, alpha @ alpha) * self._variances**2
        traces = np.append((panel.sharing * precision).sum(axis=(1, 2)), precision.trace())
        determined = traces * self._variances
        self._variances = (squares + _SPREAD_WEIGHT * self._usual) / (determined + _SPREAD_WEIGHT)
