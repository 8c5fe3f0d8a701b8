"""The selector `auto` buys the trials that are worth most for their price, until none is.

A trial's worth is its knowledge gradient, and its price is its share of what brute force would
cost. It is bought if their ratio clears a bar that rises with what has been spent. That stopping
rule is a heuristic, and its constants are set by hand.
"""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from math import ceil

import numpy as np

from pytest_agentopt.core.objective import Standing
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.core.trial import Cell
from pytest_agentopt.search.evidence import Observation
from pytest_agentopt.search.sampling import covering_sample
from pytest_agentopt.search.selectors.auto.comparisons import (
    about_the_frontier,
    about_the_pick,
    cheaper_twins,
    frontier_members,
    unbeaten,
)
from pytest_agentopt.search.selectors.auto.expected_gain import gain_per_trial
from pytest_agentopt.search.selectors.auto.model import Surrogate
from pytest_agentopt.search.selectors.auto.posterior import (
    CLOSE_ENOUGH,
    Posterior,
    chance_of_being_right,
)
from pytest_agentopt.search.selectors.base import ROUND_WIDTH, Findings, Selector, Setup
from pytest_agentopt.search.selectors.options import Positive

# Having spent `_USUAL_SPEND` of brute force's cost, trials must gain score at the rate of
# `_USUAL_RETURN` for the whole of that cost. The bar starts far lower, since early on the model
# is at its least reliable and underrates what a trial could reveal.
_USUAL_SPEND = 0.115
_USUAL_RETURN = 0.04
_STEEPNESS = 4  # The bar rises with this power of what has been spent.
_HIGHEST_BAR = 6.0  # Spending raises the bar to at most this many times `_USUAL_RETURN`.
_MOST_COMBOS_PRICED = 200  # A larger space does not make a point of score worth more dollars.
_LEAST_CELLS_PRICED = 2000  # Nor is a small table worth a wrong answer to save on.
_TIME_PRICE = 0.02  # Even a free trial takes time: this share of the mean cost.
# The first round runs about this many combos, on this many datapoints each.
_OPENING_COMBOS = 120
_OPENING_DATAPOINTS = 3
# One step lengthens a row by this share, and by at least `_LEAST_STEP` datapoints.
_GROWTH = 0.3
_LEAST_STEP = 3
_PEERS = 0.5  # A round takes every step whose return is over this share of the best return.
# While steps clear the bar, a round is wide enough to double the trials in this many rounds.
_MOST_ROUNDS_TO_DOUBLE = 20
_LEAST_FILLER = 0.3  # A step with a lower return than this is not bought just to fill a round.
_STAGE = 0.08  # The share of brute force's cost after which a leader is looked at again.
# A prior that proves right makes the model reliable sooner, so the bar starts and stays higher.
# These set the bar's floor and its rise, each in proportion to `Scores.prior_share`.
_TRUSTED_RETURN = 0.4
_TRUSTED_RISE = 28.0


class Auto(Selector):
    """Cost-aware Bayesian ranking and selection. A higher `effort` lowers the bar for a trial."""

    uses_priors = True
    seeks_proof = True

    def __init__(self, setup: Setup, *, effort: Positive = 1.0, pareto: bool = False) -> None:
        super().__init__(setup)
        self._effort = effort
        self._pareto = pareto
        self._seed = setup.seed % 2**64
        self._model = Surrogate(self.problem, self.evidence, self.rng, whole_frontier=pareto)
        self._posterior: Posterior | None = None
        self._opened = False
        self._racing: Collection[Combo] | None = None

    def tell(self, observations: Sequence[Observation]) -> None:
        super().tell(observations)
        self._posterior = self._model.update(dict.fromkeys(seen.combo for seen in observations))

    def drop(self, combos: Collection[Combo]) -> None:
        super().drop(combos)
        self._posterior = self._model.update(())

    def ask(self) -> Iterable[Cell]:
        if (not self._opened or self._posterior is None) and (cells := self._opening()):
            return cells
        if (posterior := self._posterior) is None:
            return ()
        returns = self._returns(posterior)
        if (unproven := posterior.unproven_pick()) is not None:
            returns[unproven] = max(returns.max(), 1.0)
        if returns.max() < 1:
            return self._ties_and_frontier(posterior)
        racing = {*np.flatnonzero(returns >= 1).tolist(), posterior.pick}
        self._racing = [posterior.panel.combos[index] for index in racing if index is not None]
        return self.evidence.next_cells(_next_round(posterior, returns))

    def follow_up(self) -> Iterable[Cell]:
        """Return trials of the pick's rivals that have become worth buying as its row grew."""
        if (posterior := self._posterior) is None:
            return ()
        returns = self._returns(posterior)
        if posterior.pick is not None:
            returns[posterior.pick] = 0.0
        if returns.max() < 1:
            return self._ties_and_frontier(posterior)
        return self.evidence.next_cells(_next_round(posterior, returns))

    def completing(self, combo: Combo) -> int:
        """Return a length that extends the row by about `_STAGE` of brute force's cost."""
        posterior = self._posterior
        if posterior is None or combo not in posterior.panel.combos:
            return len(self.order)
        costs = posterior.cost.mean
        share = costs[posterior.panel.combos.index(combo)] / (costs.sum() or 1.0)
        step = ceil(len(self.order) * _STAGE / max(share, _STAGE))
        return self.evidence.row(combo).unbroken() + max(step, ROUND_WIDTH)

    def _opening(self) -> list[Cell]:
        """Return a first look at every candidate, mainly to learn its cost.

        The look is made longer until some combo has a score.
        """
        self._opened = True
        running = self.evidence.running(self.space.combos)
        count = max([_OPENING_COMBOS, *map(len, self.space.candidates.values())])
        combos = covering_sample(self.space, running, count, self._seed)
        first = 1 if self._model.hints.known.any() else _OPENING_DATAPOINTS
        width = max(first, ceil(ROUND_WIDTH / max(len(combos), 1)))
        while not (cells := list(self.evidence.up_to(combos, width))):
            if self._posterior or width >= len(self.order):
                break
            width *= 2
        return cells

    def _returns(self, posterior: Posterior) -> Floats:
        """Return each combo's gain per trial over its price and the bar. 1 is just worth buying."""
        gains = gain_per_trial(posterior, about_the_pick(posterior))
        if self._pareto:
            gains += gain_per_trial(posterior, about_the_frontier(posterior), separate=True)
        costs = posterior.cost.mean
        relative = costs / costs.mean() if costs.any() else np.ones(len(costs))
        cells = max(
            min(len(self.space), _MOST_COMBOS_PRICED) * len(self.order), _LEAST_CELLS_PRICED
        )
        prices = (relative + _TIME_PRICE) / cells
        spent = max(float(prices @ posterior.panel.scored), 1e-3)
        bar = _USUAL_RETURN * min((spent / _USUAL_SPEND) ** _STEEPNESS / self._effort, _HIGHEST_BAR)
        prior_share = posterior.scores.prior_share
        bar = max(bar * (1 + _TRUSTED_RISE * prior_share), _TRUSTED_RETURN * prior_share)
        return np.asarray(gains / prices / bar * self._effort)

    def _ties_and_frontier(self, posterior: Posterior) -> list[Cell]:
        """Return the trials that are needed although no expected gain in score calls for them.

        They complete the frontier, follow up ties with cheaper combos, or check the prior.
        """
        panel = posterior.panel
        if self._pareto and (members := np.flatnonzero(frontier_members(posterior))).size:
            rows = [panel.combos[index] for index in members.tolist()]
            if cells := list(self.evidence.up_to(rows, len(self.order))):
                return cells
        wanted: list[tuple[Combo, int]] = []
        for index in cheaper_twins(posterior):
            length = int(panel.tried[index])
            wanted.append((panel.combos[index], min(length, panel.datapoints - length)))
            if sum(count for _, count in wanted) >= ROUND_WIDTH:
                break
        return self.evidence.next_cells(wanted or self._second_looks(posterior))

    def _second_looks(self, posterior: Posterior) -> list[tuple[Combo, int]]:
        """Return more trials for combos that the prior ranks low but their own trials do not.

        A prior may be right about all but one, so no combo is given up on its word alone.
        """
        panel = posterior.panel
        expected_to_trail = panel.indicators @ self._model.hints.lead < 0
        return [
            (panel.combos[index], ceil(_GROWTH * panel.tried[index]))
            for index in unbeaten(posterior, expected_to_trail)
        ]

    def contenders(self) -> Collection[Combo]:
        return super().contenders() if self._racing is None else self.evidence.running(self._racing)

    def standings(self) -> list[Standing]:
        """Return the standings with posterior means as their scores. A score of 0 stays 0."""
        if self._posterior is None:
            return super().standings()
        scores = dict(
            zip(self._posterior.panel.combos, self._posterior.score.tolist(), strict=True)
        )
        return [
            each._replace(score=scores.get(each.combo, each.score)) if each.score else each
            for each in super().standings()
        ]

    def leader(self) -> Standing | None:
        posterior = self._posterior
        if posterior is None or posterior.pick is None:
            return None
        row = self.evidence.row(posterior.panel.combos[posterior.pick])
        return row.standing()._replace(score=float(posterior.score[posterior.pick]))

    def overlooked(self) -> None:
        """Return None, as the model already weighs each short row's chance of being the pick."""

    def reconsidered(self) -> Standing | None:
        return self.leader()

    def findings(self, chosen: Combo | None) -> Findings:
        posterior = self._posterior
        if posterior is None or chosen not in posterior.panel.combos:
            return Findings()
        index, rng = posterior.panel.combos.index(chosen), np.random.default_rng(self._seed)
        chance = chance_of_being_right(posterior, index, rng)
        if len(posterior.panel.combos) < len(self.evidence.running(self.space.combos)):
            note = (
                f"{len(self.evidence.rows):,} of the {len(self.space):,} combos were tried. The "
                f"confidence is that none of the likeliest is {100 * CLOSE_ENOUGH:g} point better."
            )
            return Findings(confidence=chance, notes=[note])
        return Findings(confidence=chance)


def _next_round(posterior: Posterior, returns: Floats) -> list[tuple[Combo, int]]:
    """Return how many more datapoints to run for each combo.

    Steps are taken greedily by their return: first the best and its peers, and then the next best
    until the round is wide enough. Each further step of a row is assumed to return `_PEERS` times
    as much as the one before.
    """
    panel = posterior.panel
    peer_bar = max(_PEERS * returns.max(), 1.0)
    offers = [(-each, index) for index, each in enumerate(returns.tolist()) if each > 0]
    heapq.heapify(offers)
    bought: Counter[int] = Counter()
    while offers:
        loss, index = heapq.heappop(offers)
        wanted_width = panel.tried.sum() // _MOST_ROUNDS_TO_DOUBLE if -loss >= 1 else 0
        if -loss < _LEAST_FILLER and bought:
            break
        if -loss <= peer_bar and bought.total() >= max(wanted_width, ROUND_WIDTH):
            break
        length = int(panel.tried[index]) + bought[index]
        if step := min(max(int(_GROWTH * length), _LEAST_STEP), panel.datapoints - length):
            bought[index] += step
            heapq.heappush(offers, (loss * _PEERS, index))
    return [(panel.combos[index], count) for index, count in bought.items()]
