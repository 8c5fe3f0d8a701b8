"""Picks the measured combos that stand in for the chosen one when its provider fails."""

from pytest_agentopt.core.metrics import breaches
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.summary import ComboSummary
from pytest_agentopt.search.result import SearchResult

# These limits are judgements.
MOST_FALLBACKS = 3
_FEWEST_DATAPOINTS = 10
_LEAST_SHARE_OF_SCORE = 0.5  # A fallback needs this share of the chosen combo's score.


def fallbacks_for(result: SearchResult) -> list[Combo]:
    """Return the fallbacks, in the order in which to try them.

    Each is picked greedily. A combo on other providers than the chosen one comes first, then one on
    other providers than every combo listed so far, then one on other models. Ties go to the higher
    lower end of the score's 95% interval, and then to the lower cost.
    """
    chosen = next((each for each in result.combos if each.combo == result.chosen), None)
    if chosen is None:
        return []
    left = [each for each in result.combos if _can_stand_in(each, chosen, result)]
    providers = {each.combo: _providers(each.combo, result) for each in (chosen, *left)}
    listed = [chosen.combo]

    def rank(summary: ComboSummary) -> tuple[bool, bool, bool, float, float]:
        own = providers[summary.combo]
        models = _models(summary.combo, result)
        return (
            bool(own) and own.isdisjoint(providers[chosen.combo]),
            bool(own) and all(own.isdisjoint(providers[combo]) for combo in listed),
            all(models.isdisjoint(_models(combo, result)) for combo in listed),
            # A search leaves uneven rows: a few lucky trials should not outrank many good ones.
            summary.score_interval[0] if summary.score_interval else summary.score or 0.0,
            -(summary.cost_usd if summary.cost_usd is not None else float("inf")),
        )

    while left and len(listed) <= MOST_FALLBACKS:
        best = max(left, key=rank)
        left.remove(best)
        listed.append(best.combo)
    return listed[1:]


def _can_stand_in(summary: ComboSummary, chosen: ComboSummary, result: SearchResult) -> bool:
    """Return whether a combo is measured enough, good enough and within the constraints."""
    objective = result.problem.objective
    labels = result.problem.space.by_role(summary.combo)
    limits = (
        (summary.cost_usd, objective.max_cost),
        (summary.latency_p95_s, objective.max_latency),
    )
    least_score = max(objective.min_score or 0.0, _LEAST_SHARE_OF_SCORE * (chosen.score or 0.0))
    return (
        not _fails_with(chosen.combo, summary.combo, result)
        and summary.datapoints >= min(_FEWEST_DATAPOINTS, chosen.datapoints)
        and summary.score is not None
        and summary.score > 0
        and not any(breaches(result.problem.metric_ranges, summary.metrics))
        and summary.score >= least_score
        and all(limit is None or (value is not None and value <= limit) for value, limit in limits)
        and not any(pair in result.refused for pair in labels.items())
    )


def _fails_with(chosen: Combo, other: Combo, result: SearchResult) -> bool:
    """Return whether `other` needs every model and provider that the chosen combo needs."""
    return all(needs(chosen, result) <= needs(other, result) for needs in (_models, _providers))


def _models(combo: Combo, result: SearchResult) -> set[str]:
    space, swaps = result.problem.space, result.problem.swaps
    labels = {role: x for role, x in space.by_role(combo).items() if role not in space.params}
    swapped = (swap.candidates[labels.pop(role)] for role, swap in swaps.items())
    return {model.name for each in swapped for model in each.models} | set(labels.values())


def _providers(combo: Combo, result: SearchResult) -> set[str]:
    return {call.provider for trial in result.table.trials_of(combo) for call in trial.agent_calls}
