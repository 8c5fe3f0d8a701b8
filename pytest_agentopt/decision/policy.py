"""Decides whether a router or a cascade is worth proposing in place of a fixed combo."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pytest_agentopt.core.metrics import breaches, metric_means
from pytest_agentopt.core.objective import ROUNDING, Standing
from pytest_agentopt.core.problem import Problem
from pytest_agentopt.policies.fit import policy_tolerance
from pytest_agentopt.policies.measure import measure_policy
from pytest_agentopt.policies.result import Point, PolicyResult
from pytest_agentopt.policies.tuning import LEAST_SAVING
from pytest_agentopt.policies.wording import points
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.policy.plan import from_document
from pytest_agentopt.search.group.side import Side


def vetted(policy: PolicyResult, problem: Problem, *, has_current: bool = False) -> PolicyResult:
    """Return the policy, marked as not paying if the fixed combo is the better choice.

    This compares point estimates on held-out datapoints. With a current combo and a tolerance, the
    score is left for the switch rule to judge, since the tolerance then counts from that combo.
    """
    if policy.held_out is None or policy.fixed is None:
        return policy
    objective, ours, fixed = problem.objective, _standing(policy.held_out), _standing(policy.fixed)
    loss = policy.best_fixed_score - ours.score
    if loss > policy.tolerance + ROUNDING and not (has_current and objective.tolerance):
        below = f"it scores {points(loss)} below the best fixed combo"
        return rejected(policy, f"{below}, and the tolerance is {points(policy.tolerance)}")
    if policy.held_out.cost_usd >= (1 - LEAST_SAVING) * policy.fixed.cost_usd:
        return rejected(policy, f"it is not {LEAST_SAVING:.0%} cheaper than the chosen combo")
    if missed := objective.breaches(ours):
        return rejected(policy, f"it does not meet {' and '.join(missed)}")
    if objective.weighted and objective.merit(ours) <= objective.merit(fixed):
        return rejected(policy, "it is no better than the chosen combo by the marker's weights")
    why = next(breaches(problem.metric_ranges, metric_means(policy.baseline)), "")
    return rejected(policy, why) if policy.pays and why else policy


def rejected(policy: PolicyResult, why: str) -> PolicyResult:
    """Return the policy marked as not paying, for this reason, and with nothing to lock."""
    why = f"The {policy.kind} does not pay: on held-out datapoints {why}."
    return replace(policy, pays=False, why=why, document=None, baseline=())


def measured_again(document: Mapping[str, Any], side: Side) -> PolicyResult | None:
    """Return the locked policy with this run's trials, or None if the eval can no longer run it.

    This may raise `Halt`.
    """
    problem, kind = side.problem, document["kind"]
    try:
        plan = from_document(document, kind)
        trials = measure_policy(plan, problem.datapoints, side.rounds, "policy")
    except AgentoptError:
        return None
    if len(trials) < len(problem.datapoints) * problem.repeats:
        return None  # One of its combos was refused.
    return PolicyResult(
        kind,
        pays=True,
        why="",
        tolerance=policy_tolerance(problem),
        document=document,
        held_out_trials=trials,
        baseline=trials,
    )


def _standing(point: Point) -> Standing:
    return Standing((), point.score, point.cost_usd, point.latency_s, point.latency_p95_s)
