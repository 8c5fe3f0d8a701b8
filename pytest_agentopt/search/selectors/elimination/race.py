"""Compares combos that have seen the same datapoints, pair by pair, under the objective."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pytest_agentopt.core.objective import ROUNDING, Objective
from pytest_agentopt.core.problem import Combo, Problem
from pytest_agentopt.core.statistics import THIN, Flags, Floats
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.search.evidence import Evidence
from pytest_agentopt.search.selectors.elimination import bounds

_SLOW_SHARE = 0.05  # `max_latency` limits the 95th percentile.


def race_bound(problem: Problem, datapoints: int, delta: float | None, z: float) -> bounds.Bound:
    """Return the bound for a race among all of the problem's combos."""
    objective = problem.objective
    if delta is not None and objective.weighted:
        raise AgentoptError(
            "delta cannot be guaranteed with cost_weight or latency_weight, as costs and latencies "
            "have no upper limit. Leave out delta, or use tolerance, max_cost or max_latency."
        )
    # Only a false claim about the right answer, or about the best scorer, can do harm. That is one
    # claim for each other combo, or three with a tolerance, and one more for `min_score`.
    kinds = 3 if objective.tolerance else 1
    claims = kinds * (len(problem.space) - 1) + (objective.min_score is not None)
    return bounds.bound_for(delta, z, claims=claims, datapoints=datapoints)


class Race:
    """Paired tests among `combos` on the first `width` datapoints.

    Each array has one entry for each combo. Merit is the score less the weighted cost and latency.
    Merits are tested by `bound`, and limits on cost and latency by a normal approximation.
    """

    def __init__(
        self,
        evidence: Evidence,
        combos: Sequence[Combo],
        width: int,
        objective: Objective,
        bound: bounds.Bound,
    ) -> None:
        self.width = width
        self._objective = objective
        self._bound = bound.among(len(combos))
        self._datapoints = len(evidence.order)
        self._score, self._cost, latency = evidence.block(combos, width)
        self._merit = self._score.copy()
        if objective.cost_weight:
            self._merit -= objective.cost_weight * self._cost
        if objective.latency_weight:
            self._merit -= objective.latency_weight * latency
        self.merits = np.nan_to_num(bounds.row_means(self._merit), nan=-np.inf)
        self.costs = np.nan_to_num(bounds.row_means(self._cost), nan=np.inf)
        scored = np.isfinite(self._score)
        # A combo is `out` if it clearly breaks a constraint. It is `safe` if it clearly breaks none
        # and has enough scores, and only then can it eliminate others.
        self.out = np.zeros(len(combos), dtype=bool)
        self.safe = scored.sum(axis=1) >= max(THIN * scored.sum(axis=1).max(), 1)
        if objective.max_cost is not None or objective.cost_weight:
            self.out |= (scored & np.isnan(self._cost)).any(axis=1)
        if objective.needs_latency:
            self.out |= (scored & np.isnan(latency)).any(axis=1)
        self.costs[(scored & np.isnan(self._cost)).any(axis=1)] = np.inf
        self._apply_constraints(latency, evidence)
        self.safe &= ~self.out

    def _misses(self, min_score: float, evidence: Evidence) -> Flags:
        """Return which combos clearly score under `min_score`.

        The first datapoints may be hard ones. A whole row, such as the current combo's, shows
        that, so a combo must then fall short in a paired comparison with it too.
        """
        misses = self._bound.above(-self._score, -min_score)
        if whole := [row for row in evidence.measured() if evidence.complete(row.combo)]:
            known = min(whole, key=lambda row: abs(row.score - min_score))
            gaps = evidence.block([known.combo], self.width)[0] - self._score
            misses &= self._bound.above(gaps, known.score - min_score)
        return misses

    def _apply_constraints(self, latency: Floats, evidence: Evidence) -> None:
        """Update `out` and `safe` for each constraint of the objective."""
        objective = self._objective
        if objective.min_score is not None:
            self.out |= self._misses(objective.min_score, evidence)
            # With neither, a combo that trails one that misses `min_score` misses it too.
            if objective.weighted or objective.tolerance:
                self.safe &= self._bound.above(self._score, objective.min_score - 1e-6, lowest=0)
        if objective.max_cost is not None:
            # The sum of squares starts with one deviation of half the mean, which is a judgement.
            margin = self._margin_of_error(self._cost, (self.costs / 2) ** 2)
            self.out |= self.costs > objective.max_cost * (1 + ROUNDING) + margin
            self.safe &= self.costs + margin <= objective.max_cost * (1 + ROUNDING)
        if objective.max_latency is not None:
            # A limit on the 95th percentile is tested as a limit on the share of slow datapoints.
            slow = np.where(np.isnan(latency), np.nan, latency > objective.max_latency)
            margin = self._margin_of_error(slow, 0.5)
            self.out |= bounds.row_means(slow) - margin > _SLOW_SHARE + 1 / self._datapoints
            self.safe &= bounds.row_means(slow) + margin <= _SLOW_SHARE

    def _margin_of_error(self, values: Floats, prior_squares: Floats | float) -> Floats:
        """Return the bound's `z` standard errors of each mean, and at least a hand-set 2."""
        prior_squares = np.nan_to_num(prior_squares, posinf=0.0)
        return max(self._bound.z, 2.0) * bounds.standard_errors(
            values, self._datapoints, prior_squares
        )

    @cached_property
    def best_cases(self) -> Floats:
        """The upper confidence bound of each combo's merit, by the normal approximation."""
        errors = bounds.standard_errors(self._merit, self._datapoints, prior_squares=0.5)
        return np.nan_to_num(self.merits + self._bound.z * errors, nan=np.inf)

    def trailing(self, rival: int, margin: float = 0.0) -> Flags:
        """Return which combos are clearly more than `margin` below `rival`."""
        return self._bound.above(self._merit[rival] - self._merit, margin)

    def matched(self, rival: int, margin: float) -> Flags:
        """Return which combos are clearly less than `margin` above `rival`."""
        return self._bound.above(self._merit[rival] - self._merit, -margin)

    def dearer(self, rival: int) -> Flags:
        """Return which combos clearly cost more than `rival`, or have an unknown cost."""
        if np.isinf(self.costs[rival]):
            return np.zeros(len(self.costs), dtype=bool)
        extra = self._cost - self._cost[rival]
        gaps = bounds.row_means(extra)
        clear: Flags = (gaps > self._margin_of_error(extra, gaps**2)) | np.isinf(self.costs)
        return clear

    def survivors(self) -> Flags:
        """Return which combos may yet be the answer, or may yet show that another is not."""
        tolerance = self._objective.tolerance
        alive = ~self.out
        if not self.safe.any():
            return alive
        # The leader is the best of those that clearly meet the constraints, ties to the cheaper.
        leader = int(np.lexsort((self.costs, -self.merits.round(9), ~self.safe))[0])
        alive &= ~self.trailing(leader, tolerance)
        if tolerance:
            alive &= ~(self.trailing(leader) & self.dearer(leader))
            cheapest = int(np.where(alive, self.costs, np.inf).argmin())
            undecided = alive & ~(self.matched(cheapest, tolerance) & self.dearer(cheapest))
            # The others set the bar for the cheapest, so they can only leave all at once.
            if self.safe[cheapest] and np.flatnonzero(undecided).tolist() == [cheapest]:
                return undecided
        return alive
