"""Finds the fallbacks that score well enough to be served without anyone asking for failover."""

from collections.abc import Sequence

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import THIN
from pytest_agentopt.decision.paired import Results, pair
from pytest_agentopt.decision.result import Conclusion


def within_tolerance(conclusion: Conclusion, fallbacks: Sequence[Combo]) -> list[Combo]:
    """Return the fallbacks whose mean paired loss of score is within the tolerance.

    This uses point estimates, with no confidence bound, and a fallback must have run half of the
    reference's datapoints or more. The reference is the current combo or, with none, the best combo
    that is well measured.
    """
    search, current = conclusion.search, conclusion.current
    if not fallbacks:
        return []
    if current and not current.is_gone:
        reference = Results(current.table.trials_of(current.combo), ())
    else:
        most = max(each.datapoints for each in search.combos)
        best = next(each for each in search.combos if each.datapoints >= THIN * most)
        reference = Results(search.table.trials_of(best.combo), ())

    def looks_good(combo: Combo) -> bool:
        paired = pair(reference, Results(search.table.trials_of(combo), ()), search.problem)
        if paired is None or len(paired.ids) < THIN * len(reference.outcomes):
            return False
        return paired.mean_loss <= search.problem.objective.tolerance + ROUNDING

    return list(filter(looks_good, fallbacks))
