"""What more trials of each combo are worth: the score that acting on them is expected to gain."""

import numpy as np

from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.search.selectors.auto.comparisons import Comparisons, about_the_limits
from pytest_agentopt.search.selectors.auto.posterior import Posterior

# One more trial rarely changes a decision where fifty might, so several amounts are weighed.
_SHARES_OF_THE_REST = np.array([0.04, 0.12, 0.35, 1.0])
_MOST_COMPARISONS = 100


def gain_per_trial(
    posterior: Posterior, comparisons: Comparisons, *, separate: bool = False
) -> Floats:
    """The knowledge gradient of each combo, at the number of trials that makes it steepest.

    Comparisons about one decision overlap, and the greatest counts. `separate` ones add up.
    """
    panel = posterior.panel
    left = np.maximum(panel.datapoints - panel.tried, 1)
    counts = np.ceil(_SHARES_OF_THE_REST[:, None] * left)
    unread = (1 / counts - 1 / left) * (left / panel.datapoints) ** 2

    contrasts, variances = _next_readings(posterior)
    links = posterior.scores.covariance @ contrasts.T
    uncertain = np.maximum((contrasts * links.T).sum(axis=1), 1e-12)
    links = np.vstack([links, np.zeros(len(links))])  # For comparisons with a fixed number.
    first, second, gaps, stakes = _riskiest(posterior, comparisons)
    moves = (links[first] - links[second]) ** 2 / (uncertain + variances * unread)[:, None, :]

    settled = 1 / (1 + unread / np.maximum(panel.sampling_variance, 1e-12))
    if posterior.objective.weighted:
        everyone = np.arange(len(left))
        involved = (first[:, None] == everyone) ^ (second[:, None] == everyone)
        moves += involved * (posterior.penalty_variance * settled)[:, None, :]
    gains = stakes[:, None] * _expected_overshoot(np.abs(gaps)[:, None], np.sqrt(moves))
    gain = gains.sum(axis=1) if separate else gains.max(axis=1, initial=0.0)
    if not separate:
        gain += about_the_limits(posterior) * settled
    return np.where(panel.complete, 0.0, (gain / counts).max(axis=0))


def _next_readings(posterior: Posterior) -> tuple[Floats, Floats]:
    """The contrast between means that a combo's next cells would read, and their variance.

    It is the combo less what longer lines predict of it. Among lines of one length the best counts
    as longer, or a pair that moves together would wait for each other for ever.
    """
    noise, tried = posterior.scores.noise, posterior.panel.tried
    unseen = tried[None, :] <= tried[:, None]
    first_of_its_length = np.append(True, tried[1:] < tried[:-1])
    unseen[:, first_of_its_length & (tried > 0)] = False
    np.fill_diagonal(unseen, True)
    mixing = noise.mixing * unseen
    return mixing @ noise.unmixing, mixing**2 @ noise.variances


def _riskiest(posterior: Posterior, comparisons: Comparisons) -> Comparisons:
    first, second, gaps, stakes = comparisons
    covariance = np.pad(posterior.scores.covariance, (0, 1))
    own = covariance.diagonal() + np.append(posterior.penalty_variance, 0.0)
    variance = np.maximum(own[first] + own[second] - 2 * covariance[first, second], 0.0)
    risks = stakes * (first != second) * _expected_overshoot(np.abs(gaps), np.sqrt(variance))
    kept = np.argsort(-risks, kind="stable")[: min(_MOST_COMPARISONS, (risks > 1e-6).sum())]
    return Comparisons(first[kept], second[kept], gaps[kept], stakes[kept])


def _expected_overshoot(gap: Floats, deviation: Floats) -> Floats:
    """The mean amount by which a centred normal variable exceeds `gap`."""
    from scipy.special import ndtr

    distance = np.minimum(gap / np.maximum(deviation, 1e-12), 30.0)
    density = np.exp(-(distance**2) / 2) / np.sqrt(2 * np.pi)
    return np.asarray(deviation * np.maximum(density - distance * ndtr(-distance), 0.0))
