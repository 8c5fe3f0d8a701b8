"""A Gaussian posterior over each combo's mean score on the whole dataset.

Before any trial, a mean is a common level, plus a slope on log cost, plus an effect for each of
the combo's candidates, plus a part of its own, put through a logistic curve. How large those
effects are is learned as the search goes. The dataset is finite, so a complete row has no
uncertainty left.
"""

from dataclasses import dataclass

import numpy as np

from pytest_agentopt.core.statistics import Floats, Indices
from pytest_agentopt.search.selectors.auto.hints import Hints
from pytest_agentopt.search.selectors.auto.noise import Noise, fit_noise
from pytest_agentopt.search.selectors.auto.panel import Panel

_LEVEL, _LEVEL_SPREAD = 0.6, 0.3
_SLOPE, _SLOPE_SPREAD = 0.06, 0.03  # Score for each e-fold of cost: dearer is, weakly, better.
_CANDIDATES_SPREAD = 0.1  # Of all roles together.
_OWN_SPREAD = 0.06
_SPREAD_WEIGHT = 10  # In effects.
_AMPLE_TRUST = 0.15  # With as much, a price says nothing more of a candidate that a prior knows.
_JITTER = 1e-8
_PAD = 0.04  # The logistic curve runs this far past 0 and 1, so that a score can reach them.


@dataclass(frozen=True)
class Scores:
    mean: Floats
    covariance: Floats
    noise: Noise
    # The level, the slope and each candidate's effect, which predict combos outside the panel.
    effects: Floats
    effects_covariance: Floats
    trust: float  # The share of the differences between combos that priors account for.

    def predict(self, effects: Floats, codes: Indices, dearness: Floats) -> Floats:
        return np.asarray(effects[0] + effects[1] * dearness + effects[2:][codes].sum(axis=1))


def _through_the_curve(sums: Floats, near: Floats) -> tuple[Floats, Floats]:
    """The scores for these sums of effects, and their slopes, on the tangent at `near`."""
    padded = (near + _PAD) / (1 + 2 * _PAD)
    slopes = 4 * padded * (1 - padded)
    sums_at_near = 0.5 + np.log(padded / (1 - padded)) * (1 + 2 * _PAD) / 4
    return near + slopes * (sums - sums_at_near), slopes


class ScoreModel:
    """Keeps the sizes of the effects from one fit to the next, and refines them at each."""

    def __init__(self, roles: int, hints: Hints) -> None:
        self._roles, self._hints = roles, hints
        # With one role, a candidate's effect and a combo's own part are the same thing.
        by_role = [_CANDIDATES_SPREAD**2 / roles] * roles if roles > 1 else []
        self._usual = np.array([*by_role, (_OWN_SPREAD if by_role else _CANDIDATES_SPREAD) ** 2])
        self._untold = 1.0  # How much of the slope on cost the priors leave.
        self._variances = self._usual

    def fit(self, panel: Panel, dearness: Floats, expected: Floats) -> Scores:
        """`expected` is a first guess at the means, which sets how much scores can vary."""
        size = len(panel.combos)
        noise = fit_noise(panel, expected)
        features = np.column_stack([np.ones(size), dearness, panel.indicators])
        usual = np.array([_LEVEL, _SLOPE * self._untold, *self._hints.mean])
        effect_variances = np.zeros(features.shape[1])
        effect_variances[:2] = _LEVEL_SPREAD**2, _SLOPE_SPREAD**2 * self._untold
        for codes, variance in zip(panel.codes.T, self._variances[:-1], strict=False):
            effect_variances[2 + codes] = variance
        own_variance = float(self._variances[-1])
        centre, slopes = _through_the_curve(features @ usual, np.clip(expected, 0, 1))
        features = features * slopes[:, None]
        spread = np.diag(effect_variances)
        spread[2:, 2:] += self._hints.covariance
        links = features @ spread
        prior = links @ features.T + np.diag(own_variance * slopes**2)

        # Each line's mean surprise is an independent reading of one contrast between the means.
        read = panel.scored > 0
        contrasts = noise.unmixing[read]
        readings = (contrasts @ panel.scores * panel.seen[read]).sum(axis=1) / panel.tried[read]
        errors = (noise.variances * panel.sampling_variance)[read] + _JITTER
        weighted = np.linalg.solve(contrasts @ prior @ contrasts.T + np.diag(errors), contrasts)
        precision = contrasts.T @ weighted
        pull = weighted.T @ (readings - contrasts @ centre)

        self._resize_effects(panel, precision * np.outer(slopes, slopes), pull * slopes)
        carried = self._hints.carried(features[:, 2:], pull, precision)
        explained = self._roles * carried**2 * self._hints.variance
        trust = explained / (explained + self._variances.sum())
        self._untold = 1 - self._hints.coverage * min(trust / _AMPLE_TRUST, 1.0)
        return Scores(
            mean=centre + prior @ pull,
            covariance=prior - prior @ precision @ prior,
            noise=noise,
            effects=usual + links.T @ pull,
            effects_covariance=spread - links.T @ precision @ links,
            trust=trust,
        )

    def _resize_effects(self, panel: Panel, precision: Floats, pull: Floats) -> None:
        """One of MacKay's steps towards the variances that make the readings likeliest."""
        squares = np.append(panel.sharing @ pull @ pull, pull @ pull) * self._variances**2
        traces = np.append((panel.sharing * precision).sum(axis=(1, 2)), precision.trace())
        determined = traces * self._variances
        self._variances = (squares + _SPREAD_WEIGHT * self._usual) / (determined + _SPREAD_WEIGHT)
