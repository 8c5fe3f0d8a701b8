"""Finds out which combo production runs today."""

from collections.abc import Sequence

from pytest_agentopt.core.problem import Combo, Problem
from pytest_agentopt.runtime.swap.candidates import Model
from pytest_agentopt.search.group.side import Side


def current_combo(problem: Problem, sides: Sequence[Side]) -> Combo | None:
    """Return the current combo, by the calls seen so far. `problem` is that of all the sides.

    The agent as it stands is one of the combos if it asks for that combo's models alone.
    Otherwise it is the empty combo.
    """
    if problem.current != ():
        return problem.current
    labels = {role: each[0] for role, each in problem.space.candidates.items()}
    asked: dict[str, set[str | None]] = {}
    for side in sides:
        for role in side.problem.swaps:
            asked.setdefault(role, set()).update(_labels_asked_for(side, role))
    for role, own in asked.items():
        if len(own) != 1 or (label := own.pop()) is None:
            return ()
        labels[role] = label
    return problem.space.find(labels) or ()


def cheapest_by_list_price(problem: Problem) -> Combo:
    """Return the combo whose models' list prices have the least sum."""
    prices = problem.list_prices
    return min(problem.space.combos, key=lambda combo: sum(prices.get(x, 0.0) for x in combo))


def _labels_asked_for(side: Side, role: str) -> set[str | None]:
    """Return the labels of the models that the agent itself asked for in this role.

    None stands for a model that is not among the candidates in its plain form.
    """
    candidates = side.problem.swaps[role].candidates
    calls = (call for trial in side.rounds.table for call in trial.agent_calls)
    models = {call.asked.model for call in calls if call.asked and role in call.roles}
    return {
        next((label for label, each in candidates.items() if name and each == Model(name)), None)
        for name in models
    }
