"""The combo in production today: which it is, its trials, and what a tolerance makes of it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from pytest_agentopt.core.metrics import breaches, metric_means
from pytest_agentopt.core.objective import Objective, Standing
from pytest_agentopt.core.problem import Combo, Problem
from pytest_agentopt.core.statistics import known_mean
from pytest_agentopt.core.summary import summarise_combo
from pytest_agentopt.core.trial import Cell, End, Ending, Halt
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.swap.candidates import Model
from pytest_agentopt.search.incumbent import least_lead
from pytest_agentopt.search.result import Current

_PILOT_DATAPOINTS = 3
_MOST_LOST = 0.1  # Of its trials, as a gate allows by default.


class Side(NamedTuple):
    """One eval of a search. A group has several."""

    problem: Problem
    rounds: Rounds

    def part(self, combo: Combo, roles: Sequence[str]) -> Combo:
        """Its own roles' labels, from a combo of `roles`."""
        return combo and tuple(combo[roles.index(role)] for role in self.problem.space.roles)

    def standing(self, combo: Combo) -> Standing | None:
        """Without the trials that an outage or a judge spoilt. None if those are too many."""
        table = self.rounds.of(combo).table
        tried = [trial for trial in table.trials_of(combo) if trial.end is not End.SKIPPED]
        sound = [[trial] for trial in tried if trial.is_evidence]
        if not sound or len(tried) - len(sound) > _MOST_LOST * len(tried):
            return None
        return summarise_combo(combo, sound).standing


class Today:
    def __init__(
        self, problem: Problem, rounds: Rounds, order: Sequence[str], sides: Sequence[Side] = ()
    ) -> None:
        self._problem, self._rounds, self._order = problem, rounds, order
        self._sides = sides or [Side(problem, rounds)]

    @property
    def combo(self) -> Combo | None:
        """The agent as it stands is one of the combos if it asks for that one's models alone."""
        if self._problem.current != ():
            return self._problem.current
        space = self._problem.space
        labels = {role: each[0] for role, each in space.candidates.items()}
        asked: dict[str, set[str | None]] = {}
        for side in self._sides:
            for role in side.problem.swaps:
                asked.setdefault(role, set()).update(_labels_asked_for(side, role))
        for role, own in asked.items():
            if len(own) != 1 or (label := own.pop()) is None:
                return ()
            labels[role] = label
        return space.find(labels) or ()

    def aim(self) -> Objective:
        """What the search is to look for. A tolerance needs the current combo measured first."""
        if self._problem.objective.tolerance and self._problem.current is not None:
            with suppress(Halt):  # The search's first round raises it again.
                if not self._problem.current:
                    self._run(self._cheapest(), self._order[:_PILOT_DATAPOINTS], "search")
                self.measure()
        return self._counted_from_here()

    def measure(self) -> None:
        if (combo := self.combo) is None:
            return
        try:
            self._run(combo, self._order, "current")
        except Halt as halt:
            if combo or halt.ending in (Ending.INTERRUPTED, Ending.OVERLAP):
                self._rounds.halt = halt
                raise

    def against(self, chosen: Combo | None, is_answered: bool) -> Current | None:
        """If the search `is_answered` with no combo chosen, none met the aim."""
        if (combo := self.combo) is None:
            return None
        aim, ours = self._counted_from_here(), self._standing(combo)
        stays = chosen == combo
        if ours and not stays and self._meets_every_limit(combo):
            theirs = self._standing(chosen) if chosen else None
            stays = not aim.unknowns(ours) and not (theirs and self._gains(aim, theirs, ours))
        return Current(combo, self._rounds.of(combo).table, ours is not None, stays and is_answered)

    def _gains(self, aim: Objective, chosen: Standing, ours: Standing) -> bool:
        """A dearer combo has to be ahead by more than luck."""
        if aim.choose([ours, chosen]) is ours:
            return False
        if chosen.cost_usd is not None and chosen.cost_usd <= (ours.cost_usd or 0.0):
            return True
        new, old = (self._rounds.of(x.combo).table.sound_outcomes(x.combo) for x in (chosen, ours))
        merits = [
            [aim.utility(x.score or 0.0, x.cost_usd, x.latency_s) for x in (new[key], old[key])]
            for key in new.keys() & old.keys()
        ]
        return least_lead([a - b for a, b in merits if a is not None and b is not None]) > 0

    def _counted_from_here(self) -> Objective:
        """The cheapest of all that score nearly what the current combo does, or more."""
        objective, combo = self._problem.objective, self.combo
        if combo is None or not objective.tolerance or not (ours := self._standing(combo)):
            return objective
        least = max(ours.score - objective.tolerance, objective.min_score or 0.0)
        return replace(objective, min_score=least, tolerance=1.0)

    def _standing(self, combo: Combo) -> Standing | None:
        parts = [side.standing(self._part(side, combo)) for side in self._sides]
        known = [each for each in parts if each]
        ran = len(self._rounds.of(combo).table.row(combo))
        if len(known) < len(parts) or ran < len(self._order):
            return None
        return Standing(
            combo,
            fmean(each.score for each in known),
            known_mean([each.cost_usd for each in known]),
            known_mean([each.latency_s for each in known]),
            known_mean([each.latency_p95_s for each in known]),
        )

    def _meets_every_limit(self, combo: Combo) -> bool:
        for side in self._sides:
            part = self._part(side, combo)
            means = metric_means(side.rounds.of(part).table.trials_of(part))
            standing = side.standing(part)
            if not standing or side.problem.objective.breaches(standing):
                return False
            if any(breaches(side.problem.metric_ranges, means)):
                return False
        return True

    def _part(self, side: Side, combo: Combo) -> Combo:
        return side.part(combo, self._problem.space.roles)

    def _cheapest(self) -> Combo:
        prices = self._problem.list_prices
        return min(self._problem.space.combos, key=lambda x: sum(prices.get(y, 0.0) for y in x))

    def _run(self, combo: Combo, datapoints: Sequence[str], phase: str) -> None:
        self._rounds.of(combo).run((Cell(combo, each) for each in datapoints), phase)


def _labels_asked_for(side: Side, role: str) -> set[str | None]:
    """None stands for a model that is no candidate as it is."""
    candidates = side.problem.swaps[role].candidates
    calls = (call for trial in side.rounds.table for call in trial.agent_calls)
    models = {call.asked.model for call in calls if call.asked and role in call.roles}
    return {
        next((label for label, each in candidates.items() if name and each == Model(name)), None)
        for name in models
    }
