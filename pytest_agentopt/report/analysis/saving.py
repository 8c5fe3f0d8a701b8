"""The choice against what is in production: in score, dollars a month and days to pay back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil, hypot, sqrt
from statistics import fmean

import numpy as np

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import Interval, known_mean
from pytest_agentopt.core.text import cost_change, count, described, percent, points, usd
from pytest_agentopt.core.trial import Ending
from pytest_agentopt.report.analysis.comparison import compare, in_the_running, rows_of
from pytest_agentopt.search.result import SearchResult

_ALPHA = 0.05
_DAYS_A_MONTH = 30


@dataclass(frozen=True)
class Saving:
    """The chosen combo less the current one, on the datapoints that both ran."""

    current: Mapping[str, str]  # Empty for the agent as it stands.
    chosen: Mapping[str, str]  # The current one, if no candidate will do.
    switch: bool
    datapoints: int
    current_score: float
    score_change: float
    score_interval: Interval
    rivals: int  # How many combos could have won by luck, the chosen one among them.
    current_cost_usd: float | None
    cost_usd: float | None
    monthly_volume: float | None
    monthly_saving_usd: float | None
    current_monthly_usd: float | None
    spent_usd: float | None = None  # On the search, if that is known.
    changes: Mapping[str, float] = field(default_factory=dict, repr=False)  # By datapoint.

    @property
    def cost_change(self) -> float | None:
        if self.chosen == self.current:
            return 0.0
        ours, theirs = self.cost_usd, self.current_cost_usd
        return ours / theirs - 1 if ours is not None and theirs else None

    @property
    def payback_days(self) -> float | None:
        saved = self.monthly_saving_usd
        if not self.switch or self.spent_usd is None or saved is None or saved <= 0:
            return None
        return _DAYS_A_MONTH * self.spent_usd / saved


def saving_of(search: SearchResult, spent_usd: float | None) -> Saving | None:
    """None unless the search has an answer, and the current combo was measured."""
    current, space = search.current, search.problem.space
    if not current or not current.is_measured or (search.chosen is None and not current.stays):
        return None
    if search.ending is not Ending.COMPLETE or search.unmeasured_rival:
        return None
    chosen = current.combo if search.chosen is None else search.chosen
    rows = {
        current.combo: current.table.sound_outcomes(current.combo),
        chosen: (search.table if chosen else current.table).sound_outcomes(chosen),
    }
    # The best of many was probably lucky, so they share the risk of a lower end that is too high.
    rivals = _rivals(search.group or search)
    plain = compare(rows, chosen, current.combo)
    wary = compare(rows, chosen, current.combo, _ALPHA / rivals)
    if plain is None or wary is None:
        return None
    is_same, volume = chosen == current.combo, search.problem.monthly_volume
    ours, theirs = (
        None if cost is None or volume is None else cost * volume
        for cost in (plain.cost_usd, plain.other_cost_usd)
    )
    saved = None if ours is None or theirs is None else theirs - ours
    new, old = rows[chosen], rows[current.combo]
    shared = [each for each in new if each in old]
    return Saving(
        current=space.by_role(current.combo),
        chosen=space.by_role(chosen),
        switch=not current.stays,
        datapoints=plain.datapoints,
        current_score=fmean(old[each].score or 0.0 for each in shared),
        score_change=plain.score_change,
        score_interval=(0.0, 0.0) if is_same else (wary.score_interval[0], plain.score_interval[1]),
        rivals=rivals,
        current_cost_usd=plain.other_cost_usd,
        cost_usd=plain.cost_usd,
        monthly_volume=volume,
        monthly_saving_usd=0.0 if is_same and volume else saved,
        current_monthly_usd=theirs,
        spent_usd=spent_usd,
        changes={each: (new[each].score or 0.0) - (old[each].score or 0.0) for each in shared},
    )


def joint_saving(sides: Sequence[Saving], spent_usd: float | None) -> Saving:
    """Each eval counts equally in the score and the cost. Their monthly bills add up."""
    change = fmean(each.score_change for each in sides)
    likeness = np.array([[_correlation(a.changes, b.changes) for a in sides] for b in sides])
    reaches = np.array([np.subtract(each.score_interval, each.score_change) for each in sides])
    below, above = (sqrt(each @ likeness @ each) / len(sides) for each in np.abs(reaches).T)
    billed = [each for each in sides if each.monthly_volume]

    def total(amounts: Sequence[float | None]) -> float | None:
        return sum(filter(None, amounts), 0.0) if amounts and None not in amounts else None

    return Saving(
        current={role: label for each in sides for role, label in each.current.items()},
        chosen={role: label for each in sides for role, label in each.chosen.items()},
        switch=sides[0].switch,
        datapoints=sum(each.datapoints for each in sides),
        current_score=fmean(each.current_score for each in sides),
        score_change=change,
        score_interval=(change - below, change + above),
        rivals=sides[0].rivals,
        current_cost_usd=known_mean([each.current_cost_usd for each in sides]),
        cost_usd=known_mean([each.cost_usd for each in sides]),
        monthly_volume=total([each.monthly_volume for each in billed]),
        monthly_saving_usd=total([each.monthly_saving_usd for each in billed]),
        current_monthly_usd=total([each.current_monthly_usd for each in billed]),
        spent_usd=spent_usd,
    )


def _correlation(first: Mapping[str, float], second: Mapping[str, float]) -> float:
    """Evals that run the same datapoints share their luck, so it does not average out."""
    shared = [each for each in first if each in second]
    means = fmean(first.values()), fmean(second.values())
    ours = {each: change - means[0] for each, change in first.items()}
    theirs = {each: change - means[1] for each, change in second.items()}
    if (size := hypot(*ours.values()) * hypot(*theirs.values())) < ROUNDING:
        return len(shared) / sqrt(len(first) * len(second))
    return max(sum(ours[each] * theirs[each] for each in shared) / size, 0.0)


def _rivals(search: SearchResult) -> int:
    """The chosen combo, and the others that its trials do not clearly beat."""
    if (chosen := search.chosen) is None or search.current is None:
        return 1
    rows, apart = rows_of(search.table), (chosen, search.current.combo)
    others: Iterator[Combo] = (x for x in rows if x not in apart and in_the_running(search, x))
    found = (compare(rows, combo, chosen) for combo in others)
    return 1 + sum(each.score_interval[1] >= 0 for each in found if each)


def advice(saving: Saving) -> str:
    if not saving.switch:
        return f"Keep what you have: {described(saving.current)}."
    differing = [role for role in saving.chosen if saving.current.get(role) != saving.chosen[role]]
    if not differing:
        return f"No change for this eval: {described(saving.current)}."
    before = {role: saving.current[role] for role in differing if role in saving.current}
    after = {role: saving.chosen[role] for role in differing}
    return f"Switch from {described(before)} to {described(after)}."


def saving_sentences(saving: Saving) -> Iterator[str]:
    tasks = f"a month at {saving.monthly_volume or 0:,.0f} tasks"
    if not saving.switch or saving.chosen == saving.current:
        cost, bill = saving.current_cost_usd, saving.current_monthly_usd
        price = "an unknown cost" if cost is None else f"{usd(cost)} a task"
        monthly = "" if bill is None else f", about {usd(bill)} {tasks}"
        yield f"It scores {percent(saving.current_score)} at {price}{monthly}."
        if saving.chosen != saving.current:
            yield f"The chosen combo is no clear gain on it: {_changes(saving)}."
        return
    yield f"That is {_changes(saving)}."
    if (saved := saving.monthly_saving_usd) is None:
        if saving.monthly_volume is None and (saving.cost_change or 0.0) < 0:
            yield "For the saving in dollars a month, add monthly_volume= to the marker."
    elif saved < 0:
        yield f"It costs about {usd(-saved)} more {tasks}."
    elif (days := saving.payback_days) is None:
        yield f"It saves about {usd(saved)} {tasks}."
    else:
        time = "under a day" if days < 1 else count(ceil(round(days, 6)), "day")
        yield (
            f"It saves about {usd(saved)} {tasks}, and the search pays for itself in {time}. "
            f"Finding out cost {usd(saving.spent_usd)}."
        )


def _changes(saving: Saving) -> str:
    low, high = map(points, saving.score_interval)
    luck = f", allowing for luck among {saving.rivals:,} close combos" * (saving.rivals > 1)
    ours, theirs = saving.cost_usd, saving.current_cost_usd
    cost = "an unknown change in cost"
    if ours is not None and theirs is not None:
        amounts = f" ({usd(ours)} against {usd(theirs)} a task)" * bool(ours and theirs)
        cost = cost_change(ours, theirs) + amounts
    return (
        f"{points(saving.score_change)} points from {percent(saving.current_score)} "
        f"(95% interval: {low} to {high}{luck}), and {cost}"
    )
