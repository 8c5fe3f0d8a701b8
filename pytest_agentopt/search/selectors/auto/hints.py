"""Turns results on other tasks into a Gaussian prior for each candidate's effect on the score.

The user gives P tables of other tasks, which the manual calls priors. Let x[p, c] be the effect of
candidate c in table p, centred within its role and replaced by its normal score. Let lead[c] be the
mean of x[p, c] over the tables that have c. The effect of c on this task is modelled as a
regression with random coefficients:

    effect[c] = b * lead[c] + sum over p of g[p, role of c] * x[p, c] + u[c]

The terms are independent. The transfer coefficient b is N(0.8, 0.4^2), each g is N(0, 0.3^2 / P),
and u is N(0, 0.1^2) for a candidate that no table has and 0 for the others. `scores.ScoreModel`
adds a further independent effect for each candidate, and updates all of these from the trials.
Every constant here is set by hand.
"""

from collections.abc import Sequence

import numpy as np

from pytest_agentopt.core.prior import effect_of
from pytest_agentopt.core.problem import Effects, Problem
from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.search.selectors.auto.panel import Coding

# These are the prior mean and standard deviation of b. A lead of one point on other tasks is
# expected to be a lead of 0.8 points here.
_TRANSFER_MEAN, _TRANSFER_SD = 0.8, 0.4
_ROLE_TRANSFER_SD = 0.3  # This lets one table be right about one role and wrong about another.
# Normal scores are capped here, in standard deviations, because other tasks tell good candidates
# from poor ones but do not tell which of the good ones is best.
_HIGHEST_NORMAL_SCORE = 0.4
_LARGEST_EFFECT_SD = 0.1  # One table's effects within a role are scaled down to this, at most.
_UNKNOWN_CANDIDATE_SD = 0.1  # This is the standard deviation of u.


class Hints:
    """The prior `mean` and `covariance` of the candidates' effects, under the model above.

    Each array has one entry for each candidate, numbered by `Coding`. With no table, all are 0.
    """

    def __init__(self, problem: Problem, coding: Coding) -> None:
        scores = _by_role(problem, coding, [each.scores for each in problem.priors])
        for line in scores.reshape(len(scores) * coding.roles, coding.size):
            line[np.isfinite(line)] = _normal_scores(line[np.isfinite(line)])
        self.lead = _mean_of_known(scores).sum(axis=0)
        # This is what each candidate added to the logarithm of cost on the other tasks.
        self.log_cost = _mean_of_known(
            _by_role(problem, coding, [each.log_costs for each in problem.priors])
        ).sum(axis=0)
        # True where some table has the candidate.
        self.known = np.isfinite(scores).any(axis=(0, 1))
        self.coverage = self.known.sum() / max(coding.size, 1)
        self.variance = self.lead @ self.lead / max(coding.size, 1)
        self.mean = _TRANSFER_MEAN * self.lead
        parts = np.nan_to_num(scores).reshape(len(scores) * coding.roles, coding.size)
        self.covariance = (
            _TRANSFER_SD**2 * np.outer(self.lead, self.lead)
            + _ROLE_TRANSFER_SD**2 * parts.T @ parts / max(len(scores), 1)
            + np.diag(~self.known * self.known.any() * _UNKNOWN_CANDIDATE_SD**2)
        )

    def transfer_lower_bound(self, features: Floats, alpha: Floats, precision: Floats) -> float:
        """Return the posterior mean of b less one posterior standard deviation, and at least 0.

        This is ordinary Gaussian conditioning. Let c be the prior covariance of b with the combos'
        mean scores. Then:

            b given the trials ~ N(0.8 + c' alpha, 0.4^2 - c' precision c)

        `ScoreModel.fit` defines `alpha` and `precision`. `features` has the derivative of each
        combo's mean by each candidate's effect. Taking off one standard deviation is a judgement: a
        larger result ends the search sooner, so it should err on the low side.
        """
        cross_covariance = _TRANSFER_SD**2 * features @ self.lead
        mean = _TRANSFER_MEAN + cross_covariance @ alpha
        variance = float(_TRANSFER_SD**2 - cross_covariance @ precision @ cross_covariance)
        return max(float(mean - np.sqrt(max(variance, 0.0))), 0.0)


def _by_role(problem: Problem, coding: Coding, priors: Sequence[Effects]) -> Floats:
    """Return the tables' effects, centred within each role.

    The axes are table, role and candidate. An entry is NaN where the table lacks the candidate, or
    the candidate belongs to another role.
    """
    found = np.full((len(priors), coding.roles, coding.size), np.nan)
    for lines, effects in zip(found, priors, strict=True):
        for line, (at, numbers) in zip(lines, coding.numbers.items(), strict=True):
            role = problem.space.roles[at]
            for label, number in numbers.items():
                if (effect := effect_of(effects, problem, role, label)) is not None:
                    line[number] = effect
            line -= _mean_of_known(line)
    return found


def _normal_scores(effects: Floats) -> Floats:
    """Return a rank-based inverse normal transform of the effects, at about their own scale.

    An effect of mid-rank r among n becomes the normal quantile of (r - 1/2) / n. The results are
    capped from above, centred, and given the effects' own standard deviation, up to
    `_LARGEST_EFFECT_SD`. The assumption is that an order transfers to another task better than the
    size of an outlier does.
    """
    from scipy.special import ndtri

    if not len(effects):
        return effects
    ahead = np.sign(effects[:, None] - effects).mean(axis=1)
    normal = np.minimum(ndtri((ahead + 1) / 2), _HIGHEST_NORMAL_SCORE)
    scale = min(effects.std(), _LARGEST_EFFECT_SD)
    return np.asarray((normal - normal.mean()) * scale / (normal.std() or 1.0))


def _mean_of_known(values: Floats) -> Floats:
    """Return the mean along the first axis, leaving out NaN. It is 0 where all are NaN."""
    return np.asarray(np.nansum(values, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1))
