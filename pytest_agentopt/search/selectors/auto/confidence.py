"""How sure the model is of a choice."""

import numpy as np

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.search.selectors.auto.posterior import Posterior

CLOSE_ENOUGH = 0.01
_DRAWS = 2000
_SUREST = 0.99  # The model itself may be wrong.


def chance_of_being_right(posterior: Posterior, chosen: int, rng: np.random.Generator) -> float:
    """That it meets the constraints, and no combo that does beats it by tolerance and a point."""
    objective, shape = posterior.objective, (_DRAWS, len(posterior.merit))
    values, vectors = np.linalg.eigh(posterior.scores.covariance)
    shocks = rng.standard_normal(shape) @ (vectors * np.sqrt(values.clip(0))).T
    shocks[:, posterior.panel.complete] = 0.0
    scores = np.clip(posterior.score + shocks, 0, 1)
    feasible = rng.random(shape) < posterior.allowed
    feasible &= scores >= (objective.min_score or 0.0) - ROUNDING
    merits = posterior.merit - posterior.score + scores
    merits += rng.standard_normal(shape) * np.sqrt(posterior.penalty_variance)
    bar = merits[:, chosen] + objective.tolerance + CLOSE_ENOUGH + ROUNDING
    beaten = (feasible & (merits > bar[:, None])).any(axis=1)
    return min(float((feasible[:, chosen] & ~beaten).mean()), _SUREST)
