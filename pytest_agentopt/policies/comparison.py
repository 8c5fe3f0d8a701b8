"""A policy's held-out trials beside the fixed combos, a random mix of them, and hindsight."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.core.summary import summarise_combo
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.core.trial_table import outcome_of
from pytest_agentopt.policies.result import Point
from pytest_agentopt.policies.tuning import standard_error

Cells = Sequence[Sequence[Trial]]
"""Each datapoint's repeats. Everything that is compared lists the same datapoints in order."""


@dataclass(frozen=True)
class PolicyComparison:
    mix: Point
    oracle: Point
    lead: float  # The policy's score less the mix's.
    lead_in_errors: float  # The same in standard errors.


def point_of(cells: Cells) -> Point:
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
    policy_scores, policy_costs = _means(policy)
    scores, costs = np.array([_means(cells) for cells in fixed.values()]).transpose(1, 0, 2)
    shares, score_per_usd = _best_mix(scores.mean(axis=1), costs.mean(axis=1), policy_costs.mean())
    mix_scores, mix_costs = shares @ scores, shares @ costs
    # The mix is matched to a measured cost, so the error in that cost counts too.
    leads = policy_scores - mix_scores - score_per_usd * (policy_costs - mix_costs)
    lead, error = float((policy_scores - mix_scores).mean()), float(standard_error(leads))
    best = scores.max(axis=0)
    return PolicyComparison(
        mix=Point(float(mix_scores.mean()), float(mix_costs.mean())),
        oracle=Point(
            float(best.mean()), float(np.where(scores == best, costs, np.inf).min(axis=0).mean())
        ),
        lead=lead,
        lead_in_errors=lead / max(error, 1e-6),
    )


def _means(cells: Cells) -> Floats:
    """A row of scores and a row of costs."""
    return np.array([outcome_of(trials)[:2] for trials in cells], dtype=float).T


def _best_mix(scores: Floats, costs: Floats, budget: float) -> tuple[Floats, float]:
    """Each combo's share in the best mix within the budget, and what more money would buy.

    A mix of two is always among the best. If every combo is over the budget, it is the cheapest.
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
