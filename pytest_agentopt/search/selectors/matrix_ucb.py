"""Spends a budget of cells on the combos whose scores could be highest, by UCB-E."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from math import ceil, inf, sqrt

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.search.evidence import Observations
from pytest_agentopt.search.selectors.base import ROUND_WIDTH, Cells, Setup, StepwiseSelector
from pytest_agentopt.search.selectors.options import Count, Positive, Share

# These are set by hand. The default budget is this share of all cells, but at least `_LEAST_EACH`
# for each combo, since a share of a small table is too few.
_USUAL_FRACTION = 0.17
_LEAST_EACH = 20
_STEP = 5  # A combo is given this many cells at a time.
_BREACH_ALLOWANCE = 2.0  # A row may miss a limit by a share of about this over sqrt(trials).


class MatrixUcb(StepwiseSelector):
    """Fixed-budget best-arm identification by upper confidence bounds. It gives no guarantee."""

    max_combos = 5_000

    def __init__(
        self,
        setup: Setup,
        *,
        fraction: Share | None = None,
        cells: Count | None = None,
        exploration: Positive = 0.5,
    ) -> None:
        super().__init__(setup)
        if fraction and cells:
            raise AgentoptError("matrix_ucb takes fraction or cells, not both")
        share = ceil((fraction or _USUAL_FRACTION) * len(self.space) * len(self.order))
        self._budget = cells or (share if fraction else max(share, _LEAST_EACH * len(self.space)))
        if self._budget < len(self.space):
            raise AgentoptError(
                f"matrix_ucb needs a cell for each of the {len(self.space):,} combos, and its "
                f"budget is {self._budget:,}. Raise it, or use the selector auto."
            )
        self._exploration = exploration
        self._cost_to_beat = 0.0

    def steps(self) -> Iterator[Cells]:
        cells: Cells = self.evidence.up_to(
            self.space.combos, min(_STEP, self._budget // len(self.space))
        )
        left = self._budget
        while True:
            yield cells
            left -= len(cells)
            width = min(max(ROUND_WIDTH, (self._budget - left) // 20), left)
            cells = self.evidence.next_cells(self._most_hopeful(width))
            if not cells:
                return

    def _most_hopeful(self, width: int) -> Iterable[tuple[Combo, int]]:
        """Share out `width` cells by the highest bounds, while those beat every complete row."""
        rows = [self.evidence.row(combo) for combo in self.evidence.running(self.space.combos)]
        if self.objective.tolerance and (leader := self.leader()):
            self._cost_to_beat = leader.cost_usd or 0.0
        settled = [self._upper_bound(row) for row in rows if len(row) == len(self.order)]
        bar = max(settled, default=-inf)
        offers = [(-self._upper_bound(row), index) for index, row in enumerate(rows)]
        heapq.heapify(offers)
        bought: Counter[Combo] = Counter()
        while offers and -offers[0][0] > bar and bought.total() < width:
            row = rows[index := heapq.heappop(offers)[1]]
            left = len(self.order) - len(row) - bought[row.combo]
            if count := min(_STEP, left, width - bought.total()):
                bought[row.combo] += count
                heapq.heappush(offers, (-self._upper_bound(row, bought[row.combo]), index))
        return bought.items()

    def _upper_bound(self, row: Observations, pending: int = 0) -> float:
        """Return the row's bound after `pending` more cells, if they leave its mean alone.

        The bound on the score is mean + sqrt(exploration / n), with a finite population correction.
        A row that clearly breaks a constraint gets minus infinity, and one that is cheaper than the
        leader gets the tolerance as a bonus.
        """
        unseen = 1 - (len(row) + pending) / len(self.order)
        if not row.scored:
            return inf if unseen else -inf
        standing, error_scale = row.standing(), sqrt(unseen / (len(row.scored) + pending))
        hopeful = standing._replace(score=standing.score + sqrt(self._exploration) * error_scale)
        misses = self.objective.breaches(hopeful).values()
        if any(miss > _BREACH_ALLOWANCE * error_scale for miss in misses):
            return -inf
        cheaper = standing.cost_usd is not None and standing.cost_usd < self._cost_to_beat
        return self.objective.merit(hopeful) + cheaper * self.objective.tolerance
