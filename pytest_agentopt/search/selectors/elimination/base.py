"""Implements successive elimination, which several selectors use to decide among combos."""

from collections.abc import Iterator, Sequence
from itertools import compress
from math import ceil

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.search.selectors.base import Cells, Setup, StepwiseSelector
from pytest_agentopt.search.selectors.elimination.bounds import Bound, NormalBound
from pytest_agentopt.search.selectors.elimination.race import Race

# By default the first batch has 8 datapoints and each doubles the last. Both are set by hand.
FIRST_BATCH = 8
GROWTH = 2.0


def widths(datapoints: int, first_batch: int = FIRST_BATCH, growth: float = GROWTH) -> list[int]:
    """Return how many datapoints have been seen after each batch. The last is all of them."""
    seen, batch = [min(first_batch, datapoints)], float(first_batch)
    while seen[-1] < datapoints:
        batch = min(batch * growth, datapoints)
        seen.append(min(seen[-1] + ceil(batch), datapoints))
    return seen


class EliminatingSelector(StepwiseSelector):
    """A selector that races combos. A difference is clear at `z` standard errors."""

    def __init__(self, setup: Setup, z: float) -> None:
        super().__init__(setup)
        self.bound: Bound = NormalBound(z, len(self.order))
        self.alive: Sequence[Combo] | None = None  # It is None until the first race begins.
        self.widths = widths(len(self.order))

    def eliminate(self, combos: Sequence[Combo]) -> Iterator[Cells]:
        """Yield a race's rounds, and leave in `alive` the combos that were never clearly beaten."""
        self.alive = combos
        for width in self.widths:
            yield self.evidence.up_to(self.alive, width)
            self.alive = self.evidence.running(self.alive)
            if len(self.alive) > 1 and width < len(self.order):
                race = Race(self.evidence, self.alive, width, self.objective, self.bound)
                self.alive = list(compress(self.alive, race.survivors()))
            if len(self.alive) <= 1:
                return

    def contenders(self) -> Sequence[Combo]:
        return self.evidence.running(self.space.combos if self.alive is None else self.alive)
