"""Draws some of the combos at random, and eliminates among those."""

from collections.abc import Iterator
from math import ceil

from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.search.selectors.base import Cells, Setup
from pytest_agentopt.search.selectors.elimination.base import EliminatingSelector
from pytest_agentopt.search.selectors.options import Count, Positive, Share

# By default this share of the combos is drawn, up to `_USUAL_MOST`. Both are set by hand.
_USUAL_FRACTION = 0.5
_USUAL_MOST = 200


class RandomSearch(EliminatingSelector):
    def __init__(
        self,
        setup: Setup,
        *,
        fraction: Share | None = None,
        combos: Count | None = None,
        z: Positive = 1.0,
    ) -> None:
        super().__init__(setup, z)
        if fraction and combos:
            raise AgentoptError("random_search takes fraction or combos, not both")
        share = ceil((fraction or _USUAL_FRACTION) * len(self.space))
        self._count = combos or (share if fraction else min(max(share, 2), _USUAL_MOST))

    def steps(self) -> Iterator[Cells]:
        shuffled = self.rng.permutation(len(self.space))
        for start in range(0, len(shuffled), self._count):
            drawn = shuffled[start : start + self._count]
            yield from self.eliminate([self.space.combos[index] for index in drawn])
            if self.evidence.measured():  # If not, all were refused, broken or skipped.
                return
