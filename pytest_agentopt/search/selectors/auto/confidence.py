"""How sure the model is of a choice."""

import numpy as np

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.search.selectors.auto.posterior import Outlook

CLOSE_ENOUGH = 0.01
_DRAWS = 2000
_SUREST = 0.99  # The model itself may be wrong.


def chance_of_being_right(outlook: Outlook, chosen: int, rng: np.random.Generator) -> float:
    """That it meets the constraints, and no combo that does beats it by tolerance and a point."""
    objective, shape = outlook.objective, (_DRAWS, len(outlook.merit))
    values, vectors = np.linalg.eigh(outlook.scores.covariance)
    shocks = rng.standard_normal(shape) @ (vectors * np.sqrt(values.clip(0))).T
    shocks[:, outlook.panel.complete] = 0.0
    scores = np.clip(outlook.score + shocks, 0, 1)
    feasible = rng.random(shape) < outlook.allowed
    feasible &= scores >= (objective.min_score or 0.0) - ROUNDING
    merits = outlook.merit - outlook.score + scores
    merits += rng.standard_normal(shape) * np.sqrt(outlook.penalty_variance)
    bar = merits[:, chosen] + objective.tolerance + CLOSE_ENOUGH + ROUNDING
    beaten = (feasible & (merits > bar[:, None])).any(axis=1)
    return min(float((feasible[:, chosen] & ~beaten).mean()), _SUREST)
