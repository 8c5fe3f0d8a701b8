"""Applies the user's objective to the posterior, to pick a combo and say how sure that is.

A combo's merit is its score less its weighted cost and latency. Scores, costs and latencies are
taken to be independent of each other. The constants are set by hand, except where a comment says
otherwise.
"""

from dataclasses import dataclass

import numpy as np

from pytest_agentopt.core.objective import ROUNDING, Objective
from pytest_agentopt.core.statistics import Flags, Floats, p95
from pytest_agentopt.search.selectors.auto.amounts import Amounts
from pytest_agentopt.search.selectors.auto.panel import Panel
from pytest_agentopt.search.selectors.auto.scores import Scores

_CAUTION = 0.2  # Combos are ranked by their merit less this many standard deviations.
# A cheaper combo must be within the tolerance by this many standard deviations.
_TOLERANCE_CAUTION = 0.65
# Completing a row is charged at this much score for the whole cost of brute force.
_FINISHING_RETURN = 0.06
_SLOW_SHARE = 0.05  # This follows from `max_latency`, which limits the 95th percentile.
CLOSE_ENOUGH = 0.01  # The confidence ignores a rival that is better by no more than this.
_DRAWS = 2000  # The confidence then has a Monte Carlo standard error of at most 0.012.
# The posterior treats its fitted variances as known, so it is too narrow. Its standard deviations
# are widened by this factor for the confidence.
_SD_INFLATION = 1.15
_HIGHEST_CONFIDENCE = 0.99  # No more is claimed, because the model itself may be wrong.


@dataclass
class Posterior:
    """What is believed of each combo on the panel. Arrays and indices follow the panel's order."""

    panel: Panel
    objective: Objective
    scores: Scores
    score: Floats  # This is the posterior mean, clipped to what the row can still reach.
    cost: Amounts
    latency: Amounts

    def __post_init__(self) -> None:
        panel, cost, latency = self.panel, self.cost, self.latency
        per_usd, per_second = self.objective.cost_weight, self.objective.latency_weight
        self.merit = self.score - per_usd * cost.mean - per_second * latency.mean
        # This is the variance of the estimate of the weighted cost and latency.
        self.penalty_variance = (per_usd * cost.error) ** 2 + (per_second * latency.error) ** 2
        variance = np.maximum(self.scores.covariance.diagonal(), 0.0)
        self.deviation: Floats = np.sqrt(np.where(panel.complete, 0.0, variance))
        self.ranked_cost: Floats = np.where(cost.unknown, np.inf, cost.mean.round(15))
        self.finishing = self._finishing()
        self.allowed = self._allowed()
        self.feasible = self._feasible()
        # A combo is eligible if it probably meets the constraints, and has scored above 0.
        self.eligible: Flags = (self.feasible >= 0.5) & (panel.means > 0)
        # `best` has the highest merit, and `pick` is the cheapest within the tolerance of it.
        self.best = self._best_among(self.eligible)
        self.pick = self._pick_among(self.eligible)

    def deviation_from(self, rival: int) -> Floats:
        """Return the standard deviation of the difference between each merit and the rival's."""
        covariance = self.scores.covariance
        own = covariance.diagonal() + self.penalty_variance
        variance = np.maximum(own + own[rival] - 2 * covariance[rival], 0.0)
        variance[self.panel.complete & self.panel.complete[rival]] = 0.0
        variance[rival] = 0.0
        return np.asarray(np.sqrt(variance))

    def _allowed(self) -> Floats:
        """Return each combo's chance of meeting `max_cost` and `max_latency`.

        The mean cost is taken to be normal. The chance is 0 if a limit or a weight applies to an
        amount that is unknown.
        """
        objective, chance = self.objective, np.ones(len(self.score))
        if objective.max_cost is not None:
            room = objective.max_cost * (1 + ROUNDING) - self.cost.mean
            chance *= _chance_of(room, self.cost.error)
        if objective.max_latency is not None:
            chance *= self._fast_enough(objective.max_latency)
        if objective.max_cost is not None or objective.cost_weight:
            chance[self.cost.unknown] = 0.0
        if objective.needs_latency:
            chance[self.latency.unknown] = 0.0
        return chance

    def _fast_enough(self, limit: float) -> Floats:
        """Return the chance that at most 5% of each whole row's trials take over `limit`.

        The rate of slow trials has a beta posterior, and the result is the chance that it is below
        what the unseen trials can afford. Their own binomial noise is ignored. A complete row is
        judged by its 95th percentile.
        """
        from scipy.special import betainc  # Slow to load, and the first round needs none of it.

        panel = self.panel
        slow = np.array([(line.latencies > limit).sum() for line in panel.lines])
        timed = np.array([len(line.latencies) for line in panel.lines])
        # The beta prior is worth two trials. Its mean is the normal chance of a slow trial, with
        # the standard deviation widened by a hand-set factor of 1.5.
        guess = np.clip(_chance_of(self.latency.mean - limit, 1.5 * self.latency.spread), 0.01, 0.9)
        seen = np.minimum(panel.tried / panel.datapoints, 1 - 1e-9)
        left = (_SLOW_SHARE - seen * slow / np.maximum(timed, 1)) / (1 - seen)
        fast = timed - slow + 2 * (1 - guess)
        chance = betainc(slow + 2 * guess, fast, np.clip(left, 0, 1))
        for index in np.flatnonzero(panel.complete & (timed > 0)).tolist():
            chance[index] = p95(panel.lines[index].latencies.tolist()) <= limit * (1 + ROUNDING)
        return np.asarray(chance)

    def _feasible(self) -> Floats:
        """Return each combo's chance of meeting every constraint, `min_score` included."""
        works = ~(self.panel.complete & (self.score <= 0))
        if self.objective.min_score is None:
            return np.asarray(self.allowed * works)
        room = self.score - self.objective.min_score + ROUNDING
        return np.asarray(self.allowed * works * _chance_of(room, self.deviation))

    def unproven_pick(self) -> int | None:
        """Return a combo that would be the pick, but that has yet to score above 0."""
        if not self.panel.means.any():
            return None
        pick = self._pick_among(self.feasible >= 0.5)
        return None if pick is None or self.eligible[pick] else pick

    def _finishing(self) -> Floats:
        """Return the cost of completing each row, in units of score.

        The winner's row has to be completed, and a dear one must promise to repay that.
        """
        costs, left = self.cost.mean, 1 - self.panel.tried / self.panel.datapoints
        if self.objective.tolerance or not costs.any():  # Then the best only sets the bar.
            return np.zeros(len(costs))
        return np.asarray(_FINISHING_RETURN * left * costs / costs.sum())

    def _best_among(self, eligible: Flags) -> int | None:
        """Return the eligible combo with the highest cautious merit. Ties go to the cheaper."""
        if not eligible.any():
            return None
        cautious = (self.merit - _CAUTION * self.deviation - self.finishing).round(9)
        return int(np.lexsort((self.ranked_cost, -cautious, ~eligible))[0])

    def _pick_among(self, eligible: Flags) -> int | None:
        """Return the cheapest eligible combo that is probably within the tolerance of the best."""
        best = self._best_among(eligible)
        if best is None or not self.objective.tolerance:
            return best
        behind = self.merit[best] - self.merit + _TOLERANCE_CAUTION * self.deviation_from(best)
        close = eligible & (behind <= self.objective.tolerance + ROUNDING) & ~self.cost.unknown
        if not close.any():
            return None
        return int(np.lexsort((-self.merit, self.ranked_cost, ~close))[0])


def chance_of_being_right(posterior: Posterior, chosen: int, rng: np.random.Generator) -> float:
    """Return the posterior probability that `chosen` is a right answer, by Monte Carlo.

    It is right if it meets the constraints, and no combo on the panel that meets them has a merit
    higher by more than the tolerance plus `CLOSE_ENOUGH`. The probability holds under the model and
    for this dataset. It is not a frequentist guarantee.
    """
    objective, shape = posterior.objective, (_DRAWS, len(posterior.merit))
    values, vectors = np.linalg.eigh(posterior.scores.covariance)
    shocks = rng.standard_normal(shape) @ (vectors * np.sqrt(values.clip(0))).T * _SD_INFLATION
    shocks[:, posterior.panel.complete] = 0.0
    scores = _attainable(posterior.score + shocks, posterior.panel)
    feasible = rng.random(shape) < posterior.allowed
    feasible &= scores >= (objective.min_score or 0.0) - ROUNDING
    merits = posterior.merit - posterior.score + scores
    merits += rng.standard_normal(shape) * np.sqrt(posterior.penalty_variance)
    bar = merits[:, chosen] + objective.tolerance + CLOSE_ENOUGH + ROUNDING
    beaten = (feasible & (merits > bar[:, None])).any(axis=1)
    return min(float((feasible[:, chosen] & ~beaten).mean()), _HIGHEST_CONFIDENCE)


def _attainable(draws: Floats, panel: Panel) -> Floats:
    """Move drawn means to values that the rows can really end at.

    A mean of passes and fails moves in steps, and they are large on a small dataset.
    """
    if (panel.scored == panel.tried).all() and np.isin(panel.scores, (0, 1)).all():
        draws = np.round(draws * panel.datapoints) / panel.datapoints
    return np.where(panel.complete, draws, panel.within_reach(draws))


def _chance_of(room: Floats, error: Floats) -> Floats:
    """Return the chance that a normal variable is positive, given its mean and deviation."""
    from scipy.special import ndtr

    return np.where(error > 0, ndtr(room / np.where(error > 0, error, 1.0)), room >= 0)
