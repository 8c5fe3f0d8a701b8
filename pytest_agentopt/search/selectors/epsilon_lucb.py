"""Runs the leader against its best challengers until none can beat it by `epsilon`."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from pytest_agentopt.core.objective import Standing
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.search.selectors.base import (
    ROUND_WIDTH,
    Cells,
    Findings,
    Setup,
    StepwiseSelector,
)
from pytest_agentopt.search.selectors.elimination.base import widths
from pytest_agentopt.search.selectors.elimination.race import Race, race_bound
from pytest_agentopt.search.selectors.options import Positive, Probability, Score

# Both of these are set by hand. Each batch is this many times as large as the last.
_GROWTH = 1.3
_CHALLENGED_SHARE = 0.25  # A round takes up this share of the open pairs, so that rounds stay few.


class EpsilonLucb(StepwiseSelector):
    """A batched, paired form of LUCB (lower and upper confidence bounds).

    It samples the leader and the challengers with the highest upper bounds. With `delta` it uses
    betting bounds, and with probability 1 - delta no combo beats the winner by more than `epsilon`
    plus the tolerance. The defaults of `epsilon` and `z` are set by hand.
    """

    max_combos = 5_000

    def __init__(
        self,
        setup: Setup,
        *,
        epsilon: Score = 0.02,
        z: Positive = 1.0,
        delta: Probability | None = None,
    ) -> None:
        super().__init__(setup)
        self._epsilon = epsilon
        self._delta = delta
        self._bound = race_bound(self.problem, len(self.order), delta, z)
        self._widths = widths(len(self.order), growth=_GROWTH)
        self._challengers: Sequence[Combo] | None = None

    def steps(self) -> Iterator[Cells]:
        yield self.evidence.up_to(self.space.combos, self._widths[0])
        while wanted := self._next_round():
            yield self.evidence.next_cells(wanted.items())

    def _next_round(self) -> dict[Combo, int]:
        """Return how many more datapoints each combo needs, for the most hopeful open pairs."""
        standings = self.standings()
        chosen = self.objective.choose(standings)
        leader = chosen.combo if chosen else None
        best = max(self.objective.eligible(standings), key=self.objective.merit, default=None)
        hopes = self._open_questions(leader, best.combo if best else None)
        self._challengers = list(dict.fromkeys(challenger for challenger, _ in hopes))
        wanted: dict[Combo, int] = {}
        for taken, pair in enumerate(sorted(hopes, key=hopes.__getitem__, reverse=True)):
            if taken >= _CHALLENGED_SHARE * len(hopes) and sum(wanted.values()) >= ROUND_WIDTH:
                break
            width = self._widths[bisect_right(self._widths, self._shared_width(*pair))]
            for combo in pair:
                if (lacking := len(self.evidence.up_to([combo], width))) > wanted.get(combo, 0):
                    wanted[combo] = lacking
        return wanted

    def _open_questions(
        self, leader: Combo | None, best: Combo | None
    ) -> dict[tuple[Combo, Combo], float]:
        """Return each unsettled (challenger, holder) pair, with the challenger's upper bound.

        A challenger may beat the leader. With a tolerance, it may also cost less than the leader
        and be close enough to the best.
        """
        hopes = {}
        tolerance = self.objective.tolerance
        for combos, race in self._races(leader):
            is_open = ~race.out
            if leader is not None:
                is_open &= ~race.matched(0, tolerance + self._epsilon)
                is_open[0] = not race.safe[0] and len(self.evidence.row(leader)) <= race.width
            for index in np.flatnonzero(is_open):
                hopes[combos[index], leader or combos[index]] = race.best_cases[index]
        if tolerance and leader and best:
            price = self.evidence.row(leader).cost_usd or 0.0
            for combos, race in self._races(best):
                is_open = ~race.out & (race.costs < price) & ~race.trailing(0, tolerance)
                is_open[0] = False
                for index in np.flatnonzero(is_open):
                    hopes.setdefault((combos[index], best), race.best_cases[index])
        return hopes

    def _races(self, holder: Combo | None) -> Iterator[tuple[list[Combo], Race]]:
        """Yield a race for each group of combos that share equally many datapoints with `holder`.

        The holder has the index 0 in each.
        """
        groups: dict[int, list[Combo]] = defaultdict(list)
        for combo in self.evidence.running(self.space.combos):
            width = self._shared_width(combo, holder or combo)
            if width < len(self.order):
                groups[width] += [] if combo == holder else [combo]
        for width, group in groups.items():
            combos = group if holder is None else [holder, *group]
            yield combos, Race(self.evidence, combos, width, self.objective, self._bound)

    def _shared_width(self, *combos: Combo) -> int:
        return min(self.evidence.row(combo).unbroken() for combo in combos)

    def leader(self) -> Standing | None:
        return self.objective.choose(self.standings())

    def contenders(self) -> Collection[Combo]:
        if self._challengers is None:
            return super().contenders()
        leader = self.leader()
        return list(dict.fromkeys([*self._challengers, *([leader.combo] if leader else [])]))

    def findings(self, chosen: Combo | None) -> Findings:
        if self._delta is None or self._challengers != [] or chosen is None:
            return Findings()
        return Findings(confidence=1 - self._delta)
