"""Puts a policy into words for the report."""

import math

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.runtime.policy.cascade import Stage
from pytest_agentopt.runtime.policy.plan import Plan


def rules_of(plan: Plan) -> list[str]:
    """Return a line for each route or stage of the plan, with the fixed combo last."""
    if plan.router:
        routes = [
            f"{_name(combo)}, where the text says that it will do" for combo in plan.combos[1:]
        ]
        return [*routes, f"{_name(plan.fixed)} otherwise"]
    stages = [f"{_name(stage.combo)}: {_acceptance(stage)}" for stage in plan.earlier]
    return [*stages, f"{_name(plan.fixed)}: accept"]


def points(score: float) -> str:
    """Return the size of a difference in score, where 0.01 is "1.0 points"."""
    return f"{100 * abs(score):.1f} points"


def score_change(change: float) -> str:
    if points(change) == points(0):
        return "scores the same"
    return f"scores {points(change)} {'more' if change > 0 else 'less'}"


def _name(combo: Combo) -> str:
    return " + ".join(combo)


def _acceptance(stage: Stage) -> str:
    steps = ["accept if it agrees with an earlier answer"] if stage.agreement else []
    for tier in stage.tiers:
        if math.isfinite(tier.accept_at):
            steps.append(f"accept if {tier.check} >= {tier.accept_at:.4g}")
        if -math.inf < tier.escalate_below < tier.accept_at:
            steps.append(f"escalate if {tier.check} < {tier.escalate_below:.4g}")
    return ", else ".join(steps) or "keep its answer to compare"
