"""Values further trials of each combo by the knowledge gradient.

The knowledge gradient is the expected rise in the value of the decision, if it were made after
seeing those trials. It looks one step ahead, at one combo at a time, and assumes the Gaussian
posterior of `scores`. The constants are set by hand.
"""

import numpy as np

from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.search.selectors.auto.comparisons import Comparisons, about_the_limits
from pytest_agentopt.search.selectors.auto.posterior import Posterior

# One more trial rarely changes a decision where fifty might. So batches of these shares of a row's
# remaining datapoints are all valued.
_SHARES_OF_THE_REST = np.array([0.04, 0.12, 0.35, 1.0])
_MOST_COMPARISONS = 100  # Only the riskiest are valued, to bound the time that a round takes.


def gain_per_trial(
    posterior: Posterior, comparisons: Comparisons, *, separate: bool = False
) -> Floats:
    """Return each combo's knowledge gradient per trial, at the batch size that maximises it.

    Before a batch is run, the change that it will make to a comparison's posterior mean is normal,
    with the preposterior variance. The gain is the stake times the expected amount by which that
    change crosses the gap.

    Comparisons about one decision overlap, so only the greatest gain counts. With `separate` they
    are about different decisions, and their gains add up.
    """
    panel = posterior.panel
    left = np.maximum(panel.datapoints - panel.tried, 1)
    counts = np.ceil(_SHARES_OF_THE_REST[:, None] * left)
    # This is the variance with which a batch, drawn without replacement from the rest of the row,
    # measures the whole row's mean, for scores of variance 1.
    sampling_factor = (1 / counts - 1 / left) * (left / panel.datapoints) ** 2

    contrasts, variances = _next_contrasts(posterior)
    cross_covariance = posterior.scores.covariance @ contrasts.T
    contrast_variances = np.maximum((contrasts * cross_covariance.T).sum(axis=1), 1e-12)
    cross_covariance = np.vstack(
        [cross_covariance, np.zeros(len(cross_covariance))]
    )  # For comparisons with a fixed number.
    first, second, gaps, stakes = _riskiest(posterior, comparisons)
    # The axes are the batch size, the comparison and the combo that is run.
    preposterior_variance = (cross_covariance[first] - cross_covariance[second]) ** 2 / (
        contrast_variances + variances * sampling_factor
    )[:, None, :]

    # This is the share of the uncertainty about a combo's cost and latency that a batch removes.
    resolved_share = 1 / (1 + sampling_factor / np.maximum(panel.sampling_variance, 1e-12))
    if posterior.objective.weighted:
        everyone = np.arange(len(left))
        involved = (first[:, None] == everyone) ^ (second[:, None] == everyone)
        preposterior_variance += (
            involved * (posterior.penalty_variance * resolved_share)[:, None, :]
        )
    gains = stakes[:, None] * _normal_loss(np.abs(gaps)[:, None], np.sqrt(preposterior_variance))
    gain = gains.sum(axis=1) if separate else gains.max(axis=1, initial=0.0)
    if not separate:
        gain += about_the_limits(posterior) * resolved_share
    return np.where(panel.complete, 0.0, (gain / counts).max(axis=0))


def _next_contrasts(posterior: Posterior) -> tuple[Floats, Floats]:
    """Return the contrast that each combo's next scores would measure, and its noise variance.

    The contrast is the combo's mean less its regression on longer rows, which have already seen
    those datapoints. Among rows of one length the best counts as longer. Otherwise each of two
    correlated combos would be worth running only after the other, and neither would be run.
    """
    noise, tried = posterior.scores.noise, posterior.panel.tried
    unseen = tried[None, :] <= tried[:, None]
    first_of_its_length = np.append(True, tried[1:] < tried[:-1])
    unseen[:, first_of_its_length & (tried > 0)] = False
    np.fill_diagonal(unseen, True)
    loadings = noise.cholesky * unseen
    return loadings @ noise.whitening, loadings**2 @ noise.variances


def _riskiest(posterior: Posterior, comparisons: Comparisons) -> Comparisons:
    """Return the comparisons with the greatest expected value of perfect information."""
    first, second, gaps, stakes = comparisons
    covariance = np.pad(posterior.scores.covariance, (0, 1))
    own = covariance.diagonal() + np.append(posterior.penalty_variance, 0.0)
    variance = np.maximum(own[first] + own[second] - 2 * covariance[first, second], 0.0)
    risks = stakes * (first != second) * _normal_loss(np.abs(gaps), np.sqrt(variance))
    kept = np.argsort(-risks, kind="stable")[: min(_MOST_COMPARISONS, (risks > 1e-6).sum())]
    return Comparisons(first[kept], second[kept], gaps[kept], stakes[kept])


def _normal_loss(gap: Floats, deviation: Floats) -> Floats:
    """Return the normal loss integral, E[max(X - gap, 0)] for X ~ N(0, deviation^2)."""
    from scipy.special import ndtr

    distance = np.minimum(gap / np.maximum(deviation, 1e-12), 30.0)
    density = np.exp(-(distance**2) / 2) / np.sqrt(2 * np.pi)
    return np.asarray(deviation * np.maximum(density - distance * ndtr(-distance), 0.0))
