"""Picks the fixed combo that a policy is held to, and the cheaper ones that it may use."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean

from pytest_agentopt.core.objective import Objective, Standing
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.summary import summarise_combo
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.policies.tuning import LEAST_SAVING

MOST_CANDIDATES = 12  # A fit considers at most this many cheaper combos, to bound its time.


def priority(saving: float, score: float) -> float:
    """Return how early a cheaper combo should be tried, from its saving and its mean score.

    This is a heuristic that only orders candidates. Squaring the score is a judgement, which
    favours a combo that is often right over one that is only cheap.
    """
    return saving * score**2


def standings_on(
    table: TrialTable, combos: Iterable[Combo], datapoints: Collection[str]
) -> list[Standing]:
    """Return each combo's means over those of these datapoints that it has trials on."""
    return [
        summarise_combo(combo, (row[id_] for id_ in datapoints if id_ in row)).standing
        for combo in combos
        for row in [table.row(combo)]
    ]


def strongest(standings: Iterable[Standing], objective: Objective) -> Standing | None:
    """Return the best combo that meets the constraints, and the cheapest of any that tie."""
    return max(
        objective.eligible(standings),
        key=lambda each: (
            round(objective.merit(each), 9),
            each.cost_usd is not None,
            -(each.cost_usd or 0.0),
        ),
        default=None,
    )


def cheaper_than(fixed: Standing, standings: Iterable[Standing]) -> list[Combo]:
    """Return the combos that score above 0 and save `LEAST_SAVING` or more, by `priority`."""
    priorities = {
        each.combo: priority(saving, each.score)
        for each in standings
        if each.score and each.cost_usd is not None and fixed.cost_usd
        for saving in [1 - each.cost_usd / fixed.cost_usd]
        if saving >= LEAST_SAVING
    }
    return sorted(priorities, key=priorities.__getitem__, reverse=True)


def well_measured(scores: Mapping[Combo, Sequence[float]]) -> list[Combo]:
    """Return the combos that have enough scores to be taken for the best one.

    A search drops most combos early, and a short row's lead could be luck. A row counts if it is at
    least half as long as the longest, or if its mean less 1/sqrt(n) beats every such row. Scores
    from 0 to 1 have a standard deviation of at most a half, so for independent datapoints that
    margin is two standard errors or more. It does not allow for the number of rows, or for the long
    rows' own error.
    """
    longest = max(map(len, scores.values()))
    long = [combo for combo, row in scores.items() if 2 * len(row) >= longest]
    to_beat = max(fmean(scores[combo]) for combo in long)
    return long + [
        combo
        for combo, row in scores.items()
        if 0 < 2 * len(row) < longest and fmean(row) - len(row) ** -0.5 > to_beat
    ]
