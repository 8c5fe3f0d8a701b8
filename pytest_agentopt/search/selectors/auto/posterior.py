"""The posterior in the objective's terms: which combo to pick."""

from dataclasses import dataclass

import numpy as np

from pytest_agentopt.core.objective import ROUNDING, Objective
from pytest_agentopt.core.statistics import Flags, Floats, p95
from pytest_agentopt.search.selectors.auto.amounts import Amounts
from pytest_agentopt.search.selectors.auto.panel import Panel
from pytest_agentopt.search.selectors.auto.scores import Scores

_CAUTION = 0.2  # Standard deviations that an unfinished row gives away to be picked.
_TOLERANCE_CAUTION = 0.65
_FINISHING_RETURN = 0.06  # Score for the whole of what brute force costs.
_SLOW_SHARE = 0.05
CLOSE_ENOUGH = 0.01
_DRAWS = 2000
_MODESTY = 1.15  # The sizes of the effects are fitted too, and the posterior takes them as known.
_SUREST = 0.99  # The model itself may be wrong.


@dataclass
class Posterior:
    panel: Panel
    objective: Objective
    scores: Scores
    score: Floats  # The posterior mean, but exact for a complete row.
    cost: Amounts
    latency: Amounts

    def __post_init__(self) -> None:
        panel, cost, latency = self.panel, self.cost, self.latency
        per_usd, per_second = self.objective.cost_weight, self.objective.latency_weight
        self.merit = self.score - per_usd * cost.mean - per_second * latency.mean
        self.penalty_variance = (per_usd * cost.error) ** 2 + (per_second * latency.error) ** 2
        variance = np.maximum(self.scores.covariance.diagonal(), 0.0)
        self.deviation: Floats = np.sqrt(np.where(panel.complete, 0.0, variance))
        self.ranked_cost: Floats = np.where(cost.unknown, np.inf, cost.mean.round(15))
        self.finishing = self._finishing()
        self.allowed = self._allowed()
        self.feasible = self._feasible()
        self.eligible: Flags = (self.feasible >= 0.5) & (panel.means > 0)
        self.best = self._best_among(self.eligible)
        self.pick = self._pick_among(self.eligible)

    def deviation_from(self, rival: int) -> Floats:
        """Of each merit less the rival's."""
        covariance = self.scores.covariance
        own = covariance.diagonal() + self.penalty_variance
        variance = np.maximum(own + own[rival] - 2 * covariance[rival], 0.0)
        variance[self.panel.complete & self.panel.complete[rival]] = 0.0
        variance[rival] = 0.0
        return np.asarray(np.sqrt(variance))

    def _allowed(self) -> Floats:
        """The chance of meeting `max_cost` and `max_latency`, with nothing needed unknown."""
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
        from scipy.special import betainc  # Slow to load, and the first round needs none of it.

        panel = self.panel
        slow = np.array([(line.latencies > limit).sum() for line in panel.lines])
        timed = np.array([len(line.latencies) for line in panel.lines])
        # Two trials' worth of what the mean and the spread suggest.
        guess = np.clip(_chance_of(self.latency.mean - limit, 1.5 * self.latency.spread), 0.01, 0.9)
        seen = np.minimum(panel.tried / panel.datapoints, 1 - 1e-9)
        left = (_SLOW_SHARE - seen * slow / np.maximum(timed, 1)) / (1 - seen)
        fast = timed - slow + 2 * (1 - guess)
        chance = betainc(slow + 2 * guess, fast, np.clip(left, 0, 1))
        for index in np.flatnonzero(panel.complete & (timed > 0)).tolist():
            chance[index] = p95(panel.lines[index].latencies.tolist()) <= limit * (1 + ROUNDING)
        return np.asarray(chance)

    def _feasible(self) -> Floats:
        """The chance of meeting every constraint."""
        works = ~(self.panel.complete & (self.score <= 0))
        if self.objective.min_score is None:
            return np.asarray(self.allowed * works)
        room = self.score - self.objective.min_score + ROUNDING
        return np.asarray(self.allowed * works * _chance_of(room, self.deviation))

    def unproven_pick(self) -> int | None:
        """A combo that would be the pick, but that has yet to score at all."""
        if not self.panel.means.any():
            return None
        pick = self._pick_among(self.feasible >= 0.5)
        return None if pick is None or self.eligible[pick] else pick

    def _finishing(self) -> Floats:
        """The winner's row has to be completed, and a dear one must promise to repay that."""
        costs, left = self.cost.mean, 1 - self.panel.tried / self.panel.datapoints
        if self.objective.tolerance or not costs.any():  # Then the best only sets the bar.
            return np.zeros(len(costs))
        return np.asarray(_FINISHING_RETURN * left * costs / costs.sum())

    def _best_among(self, eligible: Flags) -> int | None:
        if not eligible.any():
            return None
        cautious = (self.merit - _CAUTION * self.deviation - self.finishing).round(9)
        return int(np.lexsort((self.ranked_cost, -cautious, ~eligible))[0])

    def _pick_among(self, eligible: Flags) -> int | None:
        best = self._best_among(eligible)
        if best is None or not self.objective.tolerance:
            return best
        behind = self.merit[best] - self.merit + _TOLERANCE_CAUTION * self.deviation_from(best)
        close = eligible & (behind <= self.objective.tolerance + ROUNDING) & ~self.cost.unknown
        if not close.any():
            return None
        return int(np.lexsort((-self.merit, self.ranked_cost, ~close))[0])


def chance_of_being_right(posterior: Posterior, chosen: int, rng: np.random.Generator) -> float:
    """That it meets the constraints, and no combo that does beats it by tolerance and a point."""
    objective, shape = posterior.objective, (_DRAWS, len(posterior.merit))
    values, vectors = np.linalg.eigh(posterior.scores.covariance)
    shocks = rng.standard_normal(shape) @ (vectors * np.sqrt(values.clip(0))).T * _MODESTY
    shocks[:, posterior.panel.complete] = 0.0
    scores = _attainable(posterior.score + shocks, posterior.panel)
    feasible = rng.random(shape) < posterior.allowed
    feasible &= scores >= (objective.min_score or 0.0) - ROUNDING
    merits = posterior.merit - posterior.score + scores
    merits += rng.standard_normal(shape) * np.sqrt(posterior.penalty_variance)
    bar = merits[:, chosen] + objective.tolerance + CLOSE_ENOUGH + ROUNDING
    beaten = (feasible & (merits > bar[:, None])).any(axis=1)
    return min(float((feasible[:, chosen] & ~beaten).mean()), _SUREST)


def _attainable(draws: Floats, panel: Panel) -> Floats:
    """A mean of passes and fails moves in steps, and they are large on a small dataset."""
    if (panel.scored == panel.tried).all() and np.isin(panel.scores, (0, 1)).all():
        draws = np.round(draws * panel.datapoints) / panel.datapoints
    return np.where(panel.complete, draws, panel.within_reach(draws))


def _chance_of(room: Floats, error: Floats) -> Floats:
    """That there is room, given its estimate and standard error."""
    from scipy.special import ndtr

    return np.where(error > 0, ndtr(room / np.where(error > 0, error, 1.0)), room >= 0)
