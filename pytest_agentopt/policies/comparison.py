"""Compares a policy's held-out trials with a random mix of fixed combos, and with hindsight.

Sending a random share of queries to a cheaper combo saves money too. A policy has learned something
only if it scores more than such a mix at the same cost.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.core.summary import summarise_combo
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.core.trial_table import cell_means
from pytest_agentopt.policies.result import Point
from pytest_agentopt.policies.tuning import standard_error

Cells = Sequence[Sequence[Trial]]
"""Each datapoint's repeats. Everything that is compared lists the same datapoints in order."""


@dataclass(frozen=True)
class PolicyComparison:
    """The two yardsticks for a policy, and how far it is ahead of the first."""

    mix: Point  # The best random mix of fixed combos at the policy's cost.
    oracle: Point  # For each datapoint, the cheapest of the combos that scored most on it.
    lead: float  # The policy's score less the mix's.
    z_score: float  # The lead divided by its standard error.


def point_of(cells: Cells) -> Point:
    """Return the means and intervals of trials whose scores and costs are all known."""
    summary = summarise_combo((), cells)
    assert summary.score is not None
    assert summary.cost_usd is not None
    return Point(
        summary.score,
        summary.cost_usd,
        summary.score_interval,
        summary.cost_interval,
        summary.latency_s,
        summary.latency_p95_s,
    )


def compare(policy: Cells, fixed: Mapping[Combo, Cells]) -> PolicyComparison:
    """Compare the policy with the best mix of the `fixed` combos at the policy's mean cost.

    The lead is the mean paired difference in score. Its standard error is by the delta method: the
    mix is matched to a measured cost, so each datapoint's difference in cost counts too, at the
    score that the mix gains for a dollar.

    This assumes independent datapoints, and takes the pair of combos in the mix as given. It
    ignores that the folds' policies share training data. The error has a floor of 1e-6 only to
    avoid dividing by zero.
    """
    policy_scores, policy_costs = _datapoint_means(policy)
    scores, costs = np.array([_datapoint_means(cells) for cells in fixed.values()]).transpose(
        1, 0, 2
    )
    shares, score_per_usd = _best_mix(scores.mean(axis=1), costs.mean(axis=1), policy_costs.mean())
    mix_scores, mix_costs = shares @ scores, shares @ costs
    leads = policy_scores - mix_scores - score_per_usd * (policy_costs - mix_costs)
    lead, error = float((policy_scores - mix_scores).mean()), float(standard_error(leads))
    best = scores.max(axis=0)
    return PolicyComparison(
        mix=Point(float(mix_scores.mean()), float(mix_costs.mean())),
        oracle=Point(
            float(best.mean()), float(np.where(scores == best, costs, np.inf).min(axis=0).mean())
        ),
        lead=lead,
        z_score=lead / max(error, 1e-6),
    )


def _datapoint_means(cells: Cells) -> Floats:
    """Return each datapoint's mean over its repeats, as a row of scores and a row of costs."""
    return np.array([cell_means(trials)[:2] for trials in cells], dtype=float).T


def _best_mix(scores: Floats, costs: Floats, budget: float) -> tuple[Floats, float]:
    """Return each combo's share in the best mix within `budget`, and its score for a dollar more.

    This is a linear programme with one constraint beside the shares' sum, so some mix of two combos
    is optimal, and every pair is tried. The second result is the budget's shadow price. If every
    combo is over the budget, the mix is the cheapest combo.
    """
    budget = max(budget, costs.min()) * (1 + 1e-9)
    best_score, best = -math.inf, (0, 0, 0.0, 0.0)
    within = np.flatnonzero(costs <= budget)
    for low, high in product(within[np.argsort(costs[within])], range(len(costs))):
        share = slope = 0.0
        if costs[high] > budget and scores[high] > scores[low]:
            slope = (scores[high] - scores[low]) / (costs[high] - costs[low])
            share = (budget - costs[low]) / (costs[high] - costs[low])
        score = scores[low] + share * (scores[high] - scores[low])
        if score > best_score:
            best_score, best = score, (low, high, share, slope)
    low, high, share, slope = best
    shares = np.zeros(len(costs))
    shares[low] += 1 - share
    shares[high] += share
    return shares, float(slope)
