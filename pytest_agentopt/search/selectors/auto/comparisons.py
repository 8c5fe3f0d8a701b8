"""Lists the comparisons that could go the other way, and how much hangs on each.

Together they are the loss function for `expected_gain`. If a comparison proves wrong by some amount
of score, the loss is that amount times its stake. Missing the best combo has a stake of 1. The
other stakes and the thresholds are judgements.
"""

from typing import NamedTuple

import numpy as np

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.core.statistics import Flags, Floats, Indices
from pytest_agentopt.search.selectors.auto.posterior import Posterior

FIXED = -1
"""This index stands in for the second combo, in a comparison with a fixed number."""

_LIMIT_STAKE = 3.0  # This is the stake of being on the wrong side of `min_score`.
_TOLERANCE_STAKE = 50.0  # A tolerance is a promise, and it decides a cost that recurs for ever.
# The stake of overlooking a cheaper combo is multiplied by the logarithm of the ratio of the costs,
# clipped to this range.
_SAVING_STAKES = (0.1, 2.0)
_ONLY_OPTION_STAKE = 0.1  # This score hangs on whether the only eligible combo meets the limits.
# A tie is followed up if the combo costs under `_MUCH_CHEAPER` times the pick's cost. `_CHEAPER` is
# enough if the pick is complete, and its scores are all equal or the combo has at most `_FEW_CELLS`
# left to run.
_MUCH_CHEAPER = 0.6
_CHEAPER = 0.99
_FEW_CELLS = 40


class Comparisons(NamedTuple):
    """Pairs of combos, as indices into the panel, with one entry for each comparison."""

    first: Indices
    second: Indices
    gaps: Floats  # The posterior mean of each difference, measured from where the decision flips.
    stakes: Floats


def _against(rival: int, gaps: Floats, stakes: Floats) -> Comparisons:
    """Return the comparisons of every combo with one rival."""
    return Comparisons(np.arange(len(gaps)), np.full(len(gaps), rival), gaps, stakes)


def about_the_pick(posterior: Posterior) -> Comparisons:
    """Return the comparisons that could change the pick.

    Another combo may beat the pick by more than the tolerance, a cheaper one may be within the
    tolerance of the best, or a combo may be on the other side of `min_score`.
    """
    objective, best = posterior.objective, posterior.best
    merit = posterior.merit - posterior.finishing
    above_least = posterior.score - (objective.min_score or 0.0)
    if best is None:
        return _against(FIXED, above_least, _LIMIT_STAKE * posterior.allowed)
    held = best if posterior.pick is None else posterior.pick
    # Without weights, a combo that overtakes the pick meets `min_score` whenever the pick does.
    stakes = posterior.feasible if objective.weighted else posterior.allowed
    if objective.tolerance:
        stakes = stakes * _TOLERANCE_STAKE
    parts = [_against(held, merit - merit[held] - objective.tolerance, stakes)]
    preferred = merit >= merit[held]
    if objective.tolerance:
        preferred = posterior.ranked_cost <= posterior.ranked_cost[held]
        saving = np.log((posterior.cost.mean[held] + 1e-12) / (posterior.cost.mean + 1e-12))
        worth = stakes * preferred * np.clip(saving, *_SAVING_STAKES)
        parts.append(_against(best, merit - merit[best] + objective.tolerance, worth))
    if objective.min_score is not None:
        parts.append(_against(FIXED, above_least, _LIMIT_STAKE * posterior.allowed * preferred))
    return Comparisons(*(np.concatenate(field) for field in zip(*parts, strict=True)))


def about_the_limits(posterior: Posterior) -> Floats:
    """Return the value of knowing for sure whether each combo meets the cost and time limits.

    This approximates the expected value of perfect information, as the chance of being wrong times
    the merit that hangs on it.
    """
    chance_of_error, best = np.minimum(posterior.allowed, 1 - posterior.allowed), posterior.best
    if best is None:
        return np.asarray(chance_of_error * posterior.score)
    gain = np.maximum(posterior.merit - posterior.merit[best], 0.0)
    others = np.delete(posterior.merit, best)[np.delete(posterior.eligible, best)]
    gain[best] = max(posterior.merit[best] - others.max(), 0) if len(others) else _ONLY_OPTION_STAKE
    return np.asarray(chance_of_error * gain)


def _frontier_rivals(posterior: Posterior) -> Indices:
    """Return for each combo the best scorer that is no dearer and no slower, or else itself."""
    cost = posterior.ranked_cost
    latency = np.where(posterior.latency.unknown, np.inf, posterior.latency.mean)
    undercuts = (cost[None, :] <= cost[:, None]) & (latency[None, :] <= latency[:, None])
    np.fill_diagonal(undercuts, False)
    rivals = np.where(undercuts, posterior.score, -np.inf).argmax(axis=1)
    return np.where(undercuts.any(axis=1), rivals, np.arange(len(cost)))


def about_the_frontier(posterior: Posterior) -> Comparisons:
    """Return the comparisons that decide whether each combo is on the Pareto frontier."""
    rivals = _frontier_rivals(posterior)
    gaps = posterior.score - posterior.score[rivals]
    return Comparisons(np.arange(len(rivals)), rivals, gaps, np.ones(len(rivals)))


def frontier_members(posterior: Posterior) -> Flags:
    """Return which combos are on the Pareto frontier, going by their estimated means."""
    rivals = _frontier_rivals(posterior)
    return np.asarray(
        (posterior.score > posterior.score[rivals]) | (rivals == np.arange(len(rivals)))
    )


def cheaper_twins(posterior: Posterior) -> list[int]:
    """Return the unfinished combos that may tie with the pick and cost less, cheapest first.

    They have not scored less than the pick on any datapoint. Ties go to the cheaper and are common
    on an easy eval, but a Gaussian posterior gives them no probability.
    """
    pick, panel, cost = posterior.pick, posterior.panel, posterior.ranked_cost
    if pick is None or posterior.objective.weighted:
        return []
    cheaper = cost < _MUCH_CHEAPER * cost[pick]
    if panel.complete[pick]:
        likely_or_cheap_to_check = (np.ptp(panel.scores[pick]) == 0) | (
            panel.datapoints - panel.tried <= _FEW_CELLS
        )
        cheaper |= (cost < _CHEAPER * cost[pick]) & likely_or_cheap_to_check
    behind = ((panel.scores < panel.scores[pick]) & panel.seen).any(axis=1)
    twins = (posterior.allowed >= 0.5) & (panel.scored > 0) & cheaper & ~behind & ~panel.complete
    # A twin that has run as far as the pick has nothing more to be compared with.
    twins &= panel.tried < panel.tried[pick]
    return sorted(np.flatnonzero(twins).tolist(), key=lambda index: cost[index])


def unbeaten(posterior: Posterior, expected_to_trail: Flags) -> list[int]:
    """Return the combos that were expected to trail, but have so far kept level with the best."""
    best, panel = posterior.best, posterior.panel
    if best is None or (panel.means[best] >= 1 and not posterior.objective.weighted):
        return []
    lead = ((panel.scores - panel.scores[best]) * panel.seen).sum(axis=1)
    penalty = posterior.score - posterior.merit
    level = lead >= (penalty - penalty[best]) * panel.tried - ROUNDING
    unfinished = (panel.scored > 0) & (panel.tried < panel.tried[best])
    return np.flatnonzero(
        expected_to_trail & level & unfinished & (posterior.allowed >= 0.5)
    ).tolist()
