"""Holds a run to the marker's own limits on score, cost, latency and metrics."""

import math
from collections.abc import Iterator, Sequence

from pytest_agentopt.core.metrics import breaches, metric_means
from pytest_agentopt.core.problem import Problem
from pytest_agentopt.core.statistics import known_mean, p95
from pytest_agentopt.core.text import count, decimal
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.core.trial_table import mean_cost_range
from pytest_agentopt.gate.limits import GateLimits
from pytest_agentopt.gate.prices import Prices, cost_range_at
from pytest_agentopt.gate.reasons import Reasons
from pytest_agentopt.gate.verdict import Cause, Reason


def broken_hard_limits(
    problem: Problem, limits: GateLimits, trials: Sequence[Trial], old_prices: Prices, why: Reasons
) -> Iterator[Reason]:
    """Yield a reason for each hard limit that the run breaks, with no allowance for noise."""
    objective = problem.objective
    sound = [trial for trial in trials if trial.is_evidence]
    if not sound:
        return
    if objective.min_score is not None:
        total = sum(trial.score or 0.0 for trial in sound)
        scored = sum(trial.score is not None for trial in trials)
        score = total / len(sound)
        if _over(objective.min_score, score):
            text = f"The score of {score:.4g} is under min_score={objective.min_score:g}."
            yield why.hard_limit(text)
        elif _over(objective.min_score, total / scored):
            text = (
                f"The provider failed {count(scored - len(sound), 'trial')}, which leaves the "
                f"score under min_score={objective.min_score:g}. That is no fault of the change."
            )
            yield why.run_again(Cause.OUTAGE, text)
    for name in limits.metric_ranges:
        lost = sum(name in trial.lost_metrics for trial in sound)
        if lost > limits.max_missing * len(sound):
            text = (
                f"The metric {name!r} is NaN in {count(lost, 'trial')}, so its limit may not hold."
            )
            yield why.run_again(Cause.MISSING, text, "When it can be measured, run")
    for breach in breaches(limits.metric_ranges, metric_means(sound)):
        text = f"{breach[0].upper()}{breach[1:]}."
        yield why.hard_limit(text)
    cost, most = mean_cost_range(sound), objective.max_cost
    if most is not None and cost and _over(cost.low, most):
        amount = f"{'' if cost.low == cost.high else 'at least '}${decimal(cost.low, 4)}"
        text = f"The mean cost of {amount} is over max_cost={decimal(most)}."
        ranges = (cost_range_at(old_prices, trial) for trial in sound)
        before = known_mean([each.low if each else None for each in ranges])
        if before is not None and not _over(before, most):
            text += " The new price list did that, not the change."
        yield why.hard_limit(text)
    elif most is not None and cost and _over(cost.high, most) and cost.high < math.inf:
        unknown = next(trial.unknown_cost for trial in sound if trial.cost_bounds).rstrip(".")
        text = (
            f"The mean cost is ${decimal(cost.low, 4)} to ${decimal(cost.high, 4)}, so it may "
            f"be over max_cost={decimal(most)}: {unknown}."
        )
        yield why.run_again(Cause.UNKNOWN_COST, text, "When that is mended, run")
    times = [trial.latency_s for trial in sound if trial.latency_s is not None]
    if objective.max_latency is not None and times:
        slow = p95(times)
        if _over(slow, objective.max_latency):
            text = f"The p95 latency of {slow:.4g}s is over max_latency={objective.max_latency:g}."
            yield why.hard_limit(text)


def _over(value: float, limit: float) -> bool:
    return value > limit and not math.isclose(value, limit)
