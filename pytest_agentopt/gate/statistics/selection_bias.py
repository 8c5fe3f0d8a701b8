"""Allows for the winner's curse in a baseline that won a search.

The best of many near-equal combos won partly by luck, so its next run is worse with nothing
changed. A search records how far behind the winner its rivals were. The gate, which sees how noisy
the agent is from run to run, counts the rivals that noise could have put ahead, and asks how
surprising its result is for the best of that many equals.

The model is that the winner and those rivals have the same true mean, and that their runs have
independent normal errors of the same variance.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import scipy  # Loads `special` on first use, which a search never gets to.

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.core.trial_table import CellMeans
from pytest_agentopt.gate.baseline import Rivals, significant
from pytest_agentopt.gate.statistics.significance import log_rises
from pytest_agentopt.search.result import SearchResult

# A rival is near if it was within this many standard deviations of one run's mean. The number is a
# judgement. With a smaller one, the luckiest winners would seem to have the fewest rivals.
_NEAR_DEVIATIONS = 5.0
_Z_GRID = np.linspace(-8, 10, 361)  # The winner's standardized error is integrated over this grid.
_FIELDS = {"cost": "cost_usd", "latency": "latency_s"}


def rivals_of(result: SearchResult, winner: Combo) -> dict[str, Rivals]:
    """Return how far behind the winner its rivals were, in each quantity that swayed the choice."""
    own = result.table.outcomes(winner)
    gaps: dict[str, list[float]] = {}
    for combo in result.table.combos:
        if combo != winner:
            for name, gap in _gaps(result, own, result.table.outcomes(combo)):
                gaps.setdefault(name, []).append(gap)
    if result.problem.repeats > 1 and all(
        len({trial.score for trial in repeats}) == 1
        for repeats in result.table.row(winner).values()
    ):
        gaps.pop("score", None)  # Its repeats show that it has no noise to be lucky with.
    return {name: _thinned(sorted(gaps[name])) for name in sorted(gaps)}


def near_rivals(rivals: Rivals, harm: Floats) -> int:
    """Return how many rivals were close enough to the winner for noise to have put them ahead.

    `harm` has each datapoint's difference between two runs, so half of its mean square estimates
    the variance of one run. The count is interpolated between the ranks that were recorded.
    """
    if not rivals or not harm.any():
        return 0
    noise = math.sqrt(float((harm**2).mean()) / 2)
    return int(np.interp(_NEAR_DEVIATIONS * noise, list(rivals.values()), list(rivals), left=0))


def allow_for(rivals: int, p: float, share: float = 1.0) -> float:
    """Return the one-sided p-value `p`, corrected for a baseline that was the best of several.

    The baseline's standardized error x is the maximum of `rivals` + 1 standard normals, with
    density proportional to phi(x) * Phi(x)^rivals. `p` is turned into a z-score for the difference
    of two runs. The result is the chance of so large a difference given x, averaged over x. It is
    never less than `p`.

    `share` is the part of the baseline's variance that lies in the tested datapoints. A slice has
    only part of the luck: its error has a correlation of sqrt(share) with x.
    """
    if not rivals or not 0 < p < 0.5:
        return p
    density = np.exp(rivals * scipy.special.log_ndtr(_Z_GRID) - _Z_GRID**2 / 2)
    tail = scipy.special.ndtr(
        (math.sqrt(share) * _Z_GRID + math.sqrt(2) * scipy.special.ndtri(p)) / math.sqrt(2 - share)
    )
    return max(p, float(density @ tail / density.sum()))


def level_after(rivals: int, level: float) -> float:
    """Return the uncorrected p-value that `allow_for` turns into `level`, found by bisection."""
    low, high = level * 1e-9, level
    for _ in range(20 if rivals else 0):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if allow_for(rivals, middle) <= level else (low, middle)
    return high


def _gaps(
    result: SearchResult, own: Mapping[str, CellMeans], other: Mapping[str, CellMeans]
) -> Iterator[tuple[str, float]]:
    """Yield the winner's lead over one rival, in each quantity in which it could have been lucky.

    A lead is the mean difference times the square root of the number of shared datapoints. That
    puts it on the scale of one datapoint's standard deviation, however many the rival ran.
    """
    pairs = [(own[key], other[key]) for key in other if key in own]
    if not pairs:
        return
    objective = result.problem.objective
    leads = np.array([(mine.score or 0.0) - (theirs.score or 0.0) for mine, theirs in pairs])
    tied = math.isclose(leads.sum(), 0, abs_tol=1e-9)
    dearer = sum((theirs.cost_usd or 0.0) - (mine.cost_usd or 0.0) for mine, theirs in pairs) > 0
    # Against a dearer rival, the winner could have scored `tolerance` less and still have won.
    lead = (0.0 if tied else float(leads.mean())) + (objective.tolerance if dearer else 0.0)
    # A rival with the very same scores was no second draw, and one ahead was not beaten on score.
    if leads.any() and lead >= 0:
        yield "score", lead * math.sqrt(len(pairs))
    had_a_say = {
        "cost": tied or objective.tolerance or objective.cost_weight or objective.max_cost,
        "latency": objective.latency_weight or objective.max_latency,
    }
    for name, field in _FIELDS.items():
        if had_a_say[name]:
            both = np.array([[getattr(each, field) for each in pair] for pair in pairs], float)
            known = both[~np.isnan(both).any(axis=1)]
            if len(known) and (rises := log_rises(known[:, 0], known[:, 1])).sum() > 0:
                yield name, float(rises.sum()) / math.sqrt(len(rises))


def _thinned(gaps: list[float]) -> Rivals:
    """Keep the sorted gaps at ranks 1, 2, 4, ... and the last, so that the lockfile stays small."""
    ranks = sorted({2**power for power in range(len(gaps).bit_length())} | {len(gaps)})
    return {rank: significant(gaps[rank - 1], 2) for rank in ranks}
