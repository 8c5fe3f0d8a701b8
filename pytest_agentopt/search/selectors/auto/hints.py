"""An eval's priors, as what to expect of each candidate before its first trial."""

from collections.abc import Sequence

import numpy as np

from pytest_agentopt.core.prior import effect_of
from pytest_agentopt.core.problem import Effects, Problem
from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.search.selectors.auto.panel import Coding

# A point's lead on other tasks is worth so much here. The trials correct that, for all priors
# together and for each role of each.
_CARRIED, _CARRIED_SPREAD = 0.8, 0.4
_OWN_CARRIED_SPREAD = 0.3
_TOP = 0.4  # In standard deviations. A prior tells the good from the poor, but not the best.
_WIDEST = 0.1  # The most that one prior's candidates are taken to differ by.
_STRANGER_SPREAD = 0.1  # Of a candidate that no prior knows.


class Hints:
    """Each array has a place for each candidate, and is all 0 with no prior."""

    def __init__(self, problem: Problem, coding: Coding) -> None:
        scores = _by_role(problem, coding, [each.scores for each in problem.priors])
        for line in scores.reshape(len(scores) * coding.roles, coding.size):
            line[np.isfinite(line)] = _by_rank(line[np.isfinite(line)])
        self.lead = _mean_of_known(scores).sum(axis=0)
        self.log_cost = _mean_of_known(
            _by_role(problem, coding, [each.log_costs for each in problem.priors])
        ).sum(axis=0)
        self.known = np.isfinite(scores).any(axis=(0, 1))
        self.coverage = self.known.sum() / max(coding.size, 1)
        self.variance = self.lead @ self.lead / max(coding.size, 1)
        self.mean = _CARRIED * self.lead
        parts = np.nan_to_num(scores).reshape(len(scores) * coding.roles, coding.size)
        self.covariance = (
            _CARRIED_SPREAD**2 * np.outer(self.lead, self.lead)
            + _OWN_CARRIED_SPREAD**2 * parts.T @ parts / max(len(scores), 1)
            + np.diag(~self.known * self.known.any() * _STRANGER_SPREAD**2)
        )

    def carried(self, features: Floats, pull: Floats, precision: Floats) -> float:
        """What a point's lead elsewhere is worth here, at the least that the trials make likely."""
        link = _CARRIED_SPREAD**2 * features @ self.lead
        doubt = np.sqrt(max(_CARRIED_SPREAD**2 - link @ precision @ link, 0.0))
        return float(max(_CARRIED + link @ pull - doubt, 0.0))


def _by_role(problem: Problem, coding: Coding, priors: Sequence[Effects]) -> Floats:
    """By prior, role and candidate, about the role's mean. NaN where it says nothing."""
    found = np.full((len(priors), coding.roles, coding.size), np.nan)
    for lines, effects in zip(found, priors, strict=True):
        for line, (at, numbers) in zip(lines, coding.numbers.items(), strict=True):
            role = problem.space.roles[at]
            for label, number in numbers.items():
                if (effect := effect_of(effects, problem, role, label)) is not None:
                    line[number] = effect
            line -= _mean_of_known(line)
    return found


def _by_rank(effects: Floats) -> Floats:
    """As far apart as they were, but bell-shaped: an order carries over better than an outlier."""
    from scipy.special import ndtri

    if not len(effects):
        return effects
    ahead = np.sign(effects[:, None] - effects).mean(axis=1)
    bell = np.minimum(ndtri((ahead + 1) / 2), _TOP)
    return np.asarray((bell - bell.mean()) * min(effects.std(), _WIDEST) / (bell.std() or 1.0))


def _mean_of_known(values: Floats) -> Floats:
    return np.asarray(np.nansum(values, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1))
