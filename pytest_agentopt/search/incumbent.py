"""Keeps the locked combo unless another is really better, so that the lockfile does not flap."""

from collections.abc import Callable, Sequence

from pytest_agentopt.core.objective import ROUNDING, Objective, Standing
from pytest_agentopt.core.statistics import mean_and_error, t_quantile
from pytest_agentopt.search.evidence import Evidence, Observation, Row

_FALSE_SWITCHES = 0.05
_SAVING_WORTH_A_SWITCH = 0.05


def successor(
    incumbent: Standing,
    winner: Standing,
    standings: Sequence[Standing],
    evidence: Evidence,
    objective: Objective,
) -> Standing | None:
    """The combo that should replace the locked one, if any. It is `winner` where that will do."""
    if not objective.eligible([incumbent]) or objective.unknowns(incumbent):
        return winner
    eligible = [each for each in objective.eligible(standings) if each.combo != incumbent.combo]
    held = objective.merit(incumbent)
    # The best of many equal combos is ahead by luck, so the risk is shared among all that are.
    risk = _FALSE_SWITCHES / max(sum(objective.merit(each) >= held for each in eligible), 1)
    bar = min(held, max(map(objective.merit, eligible), default=held) - objective.tolerance)
    locked = evidence.row(incumbent.combo)

    def merit(seen: Observation) -> float | None:
        return objective.utility(seen.score or 0.0, seen.cost_usd, seen.latency_s)

    better = []
    for rival in eligible:
        if objective.merit(rival) < bar - ROUNDING or not evidence.complete(rival.combo):
            continue
        row = evidence.row(rival.combo)
        lead = _lead_over(row, locked, merit, risk)
        if objective.tolerance and lead > objective.tolerance + ROUNDING:
            return winner
        worth_it = not objective.tolerance or _no_dearer(rival, incumbent)
        if (lead > ROUNDING and worth_it) or _clearly_cheaper(row, locked, risk):
            better.append(rival)
    return winner if winner in better else objective.choose(better)


def _no_dearer(rival: Standing, incumbent: Standing) -> bool:
    if rival.cost_usd is None or incumbent.cost_usd is None:
        return False
    return rival.cost_usd <= incumbent.cost_usd * (1 + _SAVING_WORTH_A_SWITCH)


def _clearly_cheaper(row: Row, locked: Row, risk: float) -> bool:
    if row.cost_usd is None or locked.cost_usd is None:
        return False
    if row.cost_usd >= locked.cost_usd * (1 - _SAVING_WORTH_A_SWITCH):
        return False
    return _lead_over(locked, row, lambda seen: seen.cost_usd, risk) > 0


def _lead_over(
    row: Row, other: Row, measure: Callable[[Observation], float | None], risk: float
) -> float:
    """A lower bound on the mean of `row` less `other`, over the datapoints that both scored."""
    pairs = (
        (measure(seen), measure(other.scored[place]))
        for place, seen in row.scored.items()
        if place in other.scored
    )
    return least_lead([a - b for a, b in pairs if a is not None and b is not None], risk)


def least_lead(gaps: Sequence[float], risk: float = _FALSE_SWITCHES) -> float:
    if len(gaps) < 2:
        return sum(gaps)  # One datapoint has no spread to judge by, and is all that there is.
    mean, error = mean_and_error(gaps)
    return mean - t_quantile(len(gaps) - 1, 1 - risk) * error
