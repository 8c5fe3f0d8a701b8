"""Narrows a search to the combos that could take another's place."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_agentopt.core.problem import Problem

_ANY_SCORE = 1.0  # With this tolerance, the cheapest combo that meets the constraints wins.


class Target(NamedTuple):
    """What a combo has to reach. Selectors see it as constraints, so they need not know of it."""

    least_scores: Sequence[float]  # There is one for each eval.
    wants_cheapest: bool  # If not, the best score is wanted.
    most_cost_usd: float | None = None

    def narrowed(self, problem: Problem, least_score: float) -> Problem:
        """Return the problem with this target's limits added to its objective."""
        objective = problem.objective
        caps = [each for each in (objective.max_cost, self.most_cost_usd) if each is not None]
        objective = replace(
            objective,
            tolerance=_ANY_SCORE if self.wants_cheapest else 0.0,
            min_score=min(max(least_score, objective.min_score or 0.0), 1.0),
            max_cost=min(caps, default=None),
        )
        return replace(problem, objective=objective)
