"""How the scores of different combos move together from one datapoint to the next.

Some datapoints are hard for all, and some for every combo that has a certain candidate. Knowing
that is what pairs the comparisons, and keeps ten combos with one solver from counting as ten
independent opinions of it.
"""

from dataclasses import dataclass

import numpy as np

from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.search.selectors.auto.panel import Panel

_SHARED_BY_ALL = 0.3
_SHARED_BY_ROLES = 0.3
_CORRELATION_WEIGHT = 10  # In datapoints, as are the other weights.
_LEAST_OWN_SHARE = 0.1
_VARIANCE_WEIGHT = 20
_RATE_WEIGHT = 10


@dataclass(frozen=True)
class Noise:
    """A cell is `mixing` times independent surprises, one for it and each longer line."""

    mixing: Floats
    unmixing: Floats
    variances: Floats  # Of the surprises.


def fit_noise(panel: Panel, expected: Floats) -> Noise:
    # A score near 0 or 1 varies little, but a short line cannot show that it is that near.
    trust = panel.scored + _RATE_WEIGHT
    rate = (np.clip(expected, 0, 1) * trust + 1) / (trust + 2)
    spread = np.sqrt(_dispersion(panel) * rate * (1 - rate))
    residuals = (panel.scores - expected[:, None]) * panel.seen
    correlation = _correlation(panel, residuals / spread[:, None])
    mixing = np.linalg.cholesky(correlation) * spread[:, None]
    unmixing = np.linalg.inv(mixing)
    surprises = unmixing @ residuals * panel.seen
    counts = panel.seen.sum(axis=1)
    squares = (surprises**2).sum(axis=1) - surprises.sum(axis=1) ** 2 / np.maximum(counts, 1)
    variances = (squares + _VARIANCE_WEIGHT) / (np.maximum(panel.scored - 1, 0) + _VARIANCE_WEIGHT)
    return Noise(mixing, unmixing, variances)


def _dispersion(panel: Panel) -> float:
    """The variance of scores as a share of the most that their means allow: 1 for pass or fail."""
    squares = (((panel.scores - panel.means[:, None]) * panel.seen) ** 2).sum()
    most = (panel.tried * panel.means * (1 - panel.means)).sum()
    return float((squares + 1) / (most + 1))


def _correlation(panel: Panel, residuals: Floats) -> Floats:
    """Regresses the products of residuals on which candidates two combos share."""
    size, roles = len(residuals), len(panel.sharing)
    kinds = np.concatenate([np.ones((1, size, size)), panel.sharing]).reshape(roles + 1, -1)
    counts = panel.seen.sum(axis=1)
    shared = np.minimum.outer(counts, counts).astype(float)
    np.fill_diagonal(shared, 0.0)
    sizes = np.sqrt(((residuals**2).sum(axis=1) + 1) / (counts + 1))
    products = residuals @ residuals.T / np.outer(sizes, sizes)
    # Each pair is weighted by its squared length, as long lines are the contenders'.
    weighted = kinds * shared.ravel() ** 2
    usual = np.array([_SHARED_BY_ALL, *[_SHARED_BY_ROLES / max(roles, 1)] * roles])
    # However many pairs there are, they rest on the same few datapoints.
    depth = (shared**3).sum() / max((shared**2).sum(), 1)
    gram = weighted @ kinds.T + 1e-6 * np.eye(roles + 1)
    found = np.linalg.solve(gram, kinds @ (products * shared).ravel() + 1e-6 * usual)
    shares = np.maximum(usual + (found - usual) * depth / (depth + _CORRELATION_WEIGHT), 0.0)
    shares *= min((1 - _LEAST_OWN_SHARE) / max(shares.sum(), 1e-9), 1.0)
    correlation: Floats = (shares @ kinds).reshape(size, size)
    np.fill_diagonal(correlation, 1.0)
    return correlation
