"""Swaps one role's candidate at a time while that helps, then starts again elsewhere."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.search.selectors.base import Cells, Setup
from pytest_agentopt.search.selectors.elimination.base import EliminatingSelector
from pytest_agentopt.search.selectors.options import Number, Positive, one_of

Restarts = Annotated[int, Number("a whole number of 0 or more", 0, whole=True)]
Neighbours = Annotated[str, one_of("price", "given")]


class HillClimbing(EliminatingSelector):
    """Local search with random restarts. Each step is a race among a combo and its neighbours."""

    def __init__(
        self,
        setup: Setup,
        *,
        restarts: Restarts = 2,
        neighbours: Neighbours = "price",
        z: Positive = 1.2,
    ) -> None:
        super().__init__(setup, z)
        self._restarts = restarts
        prices = self.problem.list_prices if neighbours == "price" else {}
        # A ladder has one role's candidates in order, so that neighbours are next to each other.
        self._ladders = [
            sorted(labels, key=prices.__getitem__) if prices.keys() >= set(labels) else list(labels)
            for labels in self.space.candidates.values()
        ]
        self._stood_on: set[Combo] = set()

    def steps(self) -> Iterator[Cells]:
        peaks: list[Combo] = []
        for index in self.rng.permutation(len(self.space)):
            start = self.space.combos[index]
            if start not in self._stood_on and start not in self.evidence.stopped:
                yield from self._climb(start, peaks)
            if len(peaks) > self._restarts:
                break
        yield from self.eliminate(list(dict.fromkeys(peaks)))

    def _climb(self, here: Combo, peaks: list[Combo]) -> Iterator[Cells]:
        """Climb from `here`, and add the peak to `peaks` unless the path joins an earlier one."""
        while here not in self._stood_on:
            self._stood_on.add(here)
            # Price is a rough guide to quality, so a peak has to beat the far swaps as well.
            for reach in (1, max(map(len, self._ladders), default=1)):
                rivals = [here, *self._swaps(here, reach)]
                yield from self.eliminate(rivals)
                if (best := self._best(self.contenders() or rivals)) not in (here, None):
                    break
            if best is None:
                return
            here = best
        peaks.append(here)

    def _swaps(self, combo: Combo, reach: int) -> Iterator[Combo]:
        """Yield the combos that differ in one role, by at most `reach` places on its ladder."""
        for role, ladder in enumerate(self._ladders):
            rung = ladder.index(combo[role])
            for label in ladder[max(rung - reach, 0) : rung + reach + 1]:
                swapped = (*combo[:role], label, *combo[role + 1 :])
                if swapped != combo and swapped in self.space:
                    yield swapped

    def _best(self, combos: Sequence[Combo]) -> Combo | None:
        """Return the best combo or, if none meets the constraints, the nearest to meeting them."""
        rows = map(self.evidence.row, self.evidence.running(combos))
        standings = [row.standing() for row in rows if row.scored]
        best = self.objective.choose(standings) or self.objective.nearest(standings)
        return best.combo if best else next((each.combo for each in standings), None)
