"""Estimates how the scores of different combos vary together from one datapoint to the next.

Some datapoints are hard for all, and some for every combo that has a certain candidate. Modelling
that pairs the comparisons, and keeps ten combos with one solver from counting as ten independent
opinions of it. Datapoints are assumed to be exchangeable. The constants are hand-set priors.
"""

from dataclasses import dataclass

import numpy as np

from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.search.selectors.auto.panel import Panel

_SHARED_BY_ALL = 0.3  # This is the prior correlation of two combos with no candidate in common.
# Sharing every candidate would add this. It is split evenly among the roles.
_SHARED_BY_ROLES = 0.3
# Each `_WEIGHT` is the number of datapoints that a prior guess counts for.
_CORRELATION_WEIGHT = 10
_LEAST_OWN_SHARE = 0.1  # No correlation exceeds 1 less this, so the matrix is positive definite.
_VARIANCE_WEIGHT = 20
_RATE_WEIGHT = 10


@dataclass(frozen=True)
class Noise:
    """The covariance of the combos' scores on one datapoint, as L @ diag(variances) @ L'.

    L is `cholesky`, and `whitening` is its inverse. Whitening turns residuals into independent
    innovations: each is the part of a score that the combos before it do not predict. The panel has
    its longest rows first, so the missing data are monotone, and a combo's innovation needs only
    scores that have been seen.
    """

    cholesky: Floats
    whitening: Floats
    variances: Floats  # These are the variances of the innovations, and are 1 if the model fits.


def fit_noise(panel: Panel, expected: Floats) -> Noise:
    """Estimate the covariance of scores about their `expected` means.

    A combo with the mean p has the quasi-binomial variance dispersion * p * (1 - p). The variance
    of each innovation is then estimated from its own row, and shrunk towards 1.
    """
    # A score near 0 or 1 varies little, but a short row cannot show that it is that near. So one
    # pass and one fail are added, as in Laplace's rule of succession.
    weight = panel.scored + _RATE_WEIGHT
    rate = (np.clip(expected, 0, 1) * weight + 1) / (weight + 2)
    spread = np.sqrt(_dispersion(panel) * rate * (1 - rate))
    residuals = (panel.scores - expected[:, None]) * panel.seen
    correlation = _correlation(panel, residuals / spread[:, None])
    cholesky = np.linalg.cholesky(correlation) * spread[:, None]
    whitening = np.linalg.inv(cholesky)
    innovations = whitening @ residuals * panel.seen
    counts = panel.seen.sum(axis=1)
    squares = (innovations**2).sum(axis=1) - innovations.sum(axis=1) ** 2 / np.maximum(counts, 1)
    variances = (squares + _VARIANCE_WEIGHT) / (np.maximum(panel.scored - 1, 0) + _VARIANCE_WEIGHT)
    return Noise(cholesky, whitening, variances)


def _dispersion(panel: Panel) -> float:
    """Return the pooled variance of scores as a share of the most that their means allow.

    It is 1 for scores that are pass or fail. Adding 1 to both sums makes that the default.
    """
    squares = (((panel.scores - panel.means[:, None]) * panel.seen) ** 2).sum()
    most = (panel.tried * panel.means * (1 - panel.means)).sum()
    return float((squares + 1) / (most + 1))


def _correlation(panel: Panel, residuals: Floats) -> Floats:
    """Return the correlation matrix of the standardised `residuals`, from variance components.

    Two combos correlate by a common part, plus a part for each role in which they have the same
    candidate. The parts are fitted by the method of moments: weighted least squares of each pair's
    sample correlation on the candidates that it shares. They are then shrunk towards their priors,
    and kept at 0 or more.
    """
    size, roles = len(residuals), len(panel.sharing)
    kinds = np.concatenate([np.ones((1, size, size)), panel.sharing]).reshape(roles + 1, -1)
    counts = panel.seen.sum(axis=1)
    shared = np.minimum.outer(counts, counts).astype(float)
    np.fill_diagonal(shared, 0.0)
    sizes = np.sqrt(((residuals**2).sum(axis=1) + 1) / (counts + 1))
    products = residuals @ residuals.T / np.outer(sizes, sizes)
    # Each pair is weighted by the square of its number of shared datapoints, because the long rows
    # belong to the combos that may win.
    weighted = kinds * shared.ravel() ** 2
    usual = np.array([_SHARED_BY_ALL, *[_SHARED_BY_ROLES / max(roles, 1)] * roles])
    # However many pairs there are, they rest on the same few datapoints. So the sample size is
    # taken to be the weighted mean number of datapoints that a pair shares.
    depth = (shared**3).sum() / max((shared**2).sum(), 1)
    gram = weighted @ kinds.T + 1e-6 * np.eye(roles + 1)
    found = np.linalg.solve(gram, kinds @ (products * shared).ravel() + 1e-6 * usual)
    shares = np.maximum(usual + (found - usual) * depth / (depth + _CORRELATION_WEIGHT), 0.0)
    shares *= min((1 - _LEAST_OWN_SHARE) / max(shares.sum(), 1e-9), 1.0)
    correlation: Floats = (shares @ kinds).reshape(size, size)
    np.fill_diagonal(correlation, 1.0)
    return correlation
