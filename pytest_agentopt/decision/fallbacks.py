"""Finds the fallbacks that score well enough to be served without anyone asking for failover."""

from collections.abc import Sequence
from statistics import fmean

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import THIN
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
        reference = current.table.sound_outcomes(current.combo)
    else:
        most = max(each.datapoints for each in search.combos)
        best = next(each for each in search.combos if each.datapoints >= THIN * most)
        reference = search.table.sound_outcomes(best.combo)

    def looks_good(combo: Combo) -> bool:
        own = search.table.sound_outcomes(combo)
        shared = own.keys() & reference.keys()
        losses = [(reference[id_].score or 0.0) - (own[id_].score or 0.0) for id_ in shared]
        is_measured = bool(losses) and len(losses) >= THIN * len(reference)
        return is_measured and fmean(losses) <= search.problem.objective.tolerance + ROUNDING

    return list(filter(looks_good, fallbacks))
