"""Runs all combos on a small batch, drops those that clearly trail, and doubles the batch."""

from collections.abc import Iterator
from typing import Annotated

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.search.selectors.base import Cells, Findings, Setup
from pytest_agentopt.search.selectors.elimination.base import (
    FIRST_BATCH,
    GROWTH,
    EliminatingSelector,
    widths,
)
from pytest_agentopt.search.selectors.elimination.race import race_bound
from pytest_agentopt.search.selectors.options import Count, Number, Positive, Probability

Growth = Annotated[float, Number("a number of 1 or more", 1)]


class ArmElimination(EliminatingSelector):
    """Successive elimination among all combos.

    With `delta` it uses betting bounds, and a comparison of scores makes it miss the right answer
    with at most that probability. Otherwise it uses `z` standard errors, whose default is set by
    hand.
    """

    max_combos = 20_000

    def __init__(
        self,
        setup: Setup,
        *,
        first_batch: Count = FIRST_BATCH,
        growth: Growth = GROWTH,
        z: Positive = 0.9,
        delta: Probability | None = None,
    ) -> None:
        super().__init__(setup, z)
        self.widths = widths(len(self.order), first_batch, growth)
        self._delta = delta
        self.bound = race_bound(self.problem, len(self.order), delta, z)
        self._finished = False

    def steps(self) -> Iterator[Cells]:
        yield from self.eliminate(self.space.combos)
        self._finished = True

    def findings(self, chosen: Combo | None) -> Findings:
        if self._delta is None or not self._finished or chosen not in self.contenders():
            return Findings()
        return Findings(confidence=1 - self._delta)
