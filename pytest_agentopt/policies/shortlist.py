"""Which fixed combo a policy is held to, and which cheaper ones it may use."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean

from pytest_agentopt.core.objective import Objective, Standing
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.summary import summarise_combo
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.policies.tuning import LEAST_SAVING

MOST_CANDIDATES = 12


def promise(saving: float, score: float) -> float:
    """A combo is worth trying first if it saves much and is often right."""
    return saving * score**2


def standings_on(
    table: TrialTable, combos: Iterable[Combo], datapoints: Collection[str]
) -> list[Standing]:
    return [
        summarise_combo(combo, (row[id_] for id_ in datapoints if id_ in row)).standing
        for combo in combos
        for row in [table.row(combo)]
    ]


def strongest(standings: Iterable[Standing], objective: Objective) -> Standing | None:
    """The best that meets the constraints; of equals, the cheaper."""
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
    """Those that work and are known to cost less, most promising first."""
    promises = {
        each.combo: promise(saving, each.score)
        for each in standings
        if each.score and each.cost_usd is not None and fixed.cost_usd
        for saving in [1 - each.cost_usd / fixed.cost_usd]
        if saving >= LEAST_SAVING
    }
    return sorted(promises, key=promises.__getitem__, reverse=True)


def well_measured(scores: Mapping[Combo, Sequence[float]]) -> list[Combo]:
    """Leaves out short rows whose lead could be luck: a search drops most combos early."""
    longest = max(map(len, scores.values()))
    long = [combo for combo, row in scores.items() if 2 * len(row) >= longest]
    to_beat = max(fmean(scores[combo]) for combo in long)
    # A score's standard deviation is at most a half, so this is two standard errors or more.
    return long + [
        combo
        for combo, row in scores.items()
        if 0 < 2 * len(row) < longest and fmean(row) - len(row) ** -0.5 > to_beat
    ]
