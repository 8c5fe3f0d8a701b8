"""Refits the model after each round, on a panel of bounded size.

Fitting takes time in the cube of the number of combos. So in a large space the panel keeps the most
promising of those that were tried, and Thompson sampling brings in untried ones. The constants are
set by hand.
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from math import log1p, sqrt

import numpy as np

from pytest_agentopt.core.problem import Combo, Problem
from pytest_agentopt.core.statistics import THIN, Floats
from pytest_agentopt.search.evidence import Evidence, paired_standings
from pytest_agentopt.search.selectors.auto.amounts import Amounts, fit_amounts
from pytest_agentopt.search.selectors.auto.comparisons import frontier_members
from pytest_agentopt.search.selectors.auto.hints import Hints
from pytest_agentopt.search.selectors.auto.panel import UNTRIED, Coding, Panel, UnbrokenRun, line_of
from pytest_agentopt.search.selectors.auto.posterior import Posterior
from pytest_agentopt.search.selectors.auto.scores import ScoreModel

PANEL_SIZE = 240  # The panel has at most this many combos that have been tried.
_NEWCOMERS = 24  # At most this many untried combos join them in each fit.
_DRAWS = 6  # The newcomers are found under this many sets of effects.
_LENGTH_WORTH = 0.02  # A row's priority rises by this much score for each unit of log trials.
_FREE = 1e-3  # A free model counts as costing this share of the mean, to have a logarithm.


class Surrogate:
    """The model of every combo's score, cost and latency, with what it keeps between fits."""

    def __init__(
        self,
        problem: Problem,
        evidence: Evidence,
        rng: np.random.Generator,
        *,
        whole_frontier: bool,
    ) -> None:
        self._whole_frontier = whole_frontier
        self.coding = Coding(problem.space)
        self._problem = problem
        self._evidence = evidence
        self._rng = rng
        self.hints = Hints(problem, self.coding)
        self._model = ScoreModel(self.coding.roles, self.hints)
        self._lines: dict[Combo, UnbrokenRun] = {}
        self._expected: dict[Combo, float] = {}  # Each combo's posterior mean in its last fit.
        # An optimistic merit, which ranks combos for the panel.
        self._promise: dict[Combo, float] = {}
        self._posterior: Posterior | None = None

    def update(self, changed: Iterable[Combo]) -> Posterior | None:
        """Refit after the rows of `changed` have grown. Return None until a combo has a score."""
        evidence = self._evidence
        self._lines |= {combo: line_of(evidence.rows[combo]) for combo in changed}
        members = [
            combo
            for combo in evidence.running(self._lines)
            if self._lines[combo].scored or not evidence.complete(combo)
        ]
        if not any(self._lines[combo].scored for combo in members):
            return None
        if len(members) > PANEL_SIZE:
            members = sorted(members, key=self._priority, reverse=True)[:PANEL_SIZE]
        if self._posterior is None:
            self._posterior = self._fit(members)
        self._posterior = self._fit([*members, *self._newcomers(self._posterior)])
        return self._posterior

    def _priority(self, combo: Combo) -> float:
        """Return a combo's claim to stay on the panel.

        It stays by having a chance to win, or by having a long row, which says much about its
        candidates.
        """
        row = self._evidence.rows[combo]
        # A combo that has never been on the panel gets its own mean plus about one standard error,
        # taking 1/2 as the largest standard deviation that a score can have.
        unseen = 1 - len(row) / len(self._evidence.order)
        hope = row.score + sqrt(unseen / (len(row.scored) + 1)) / 2
        return self._promise.get(combo, hope) + _LENGTH_WORTH * log1p(len(row.scored))

    def _fit(self, combos: Sequence[Combo]) -> Posterior:
        """Return the posterior for a panel of these combos."""

        def longest_first(combo: Combo) -> tuple[bool, int, float]:
            line = self._lines.get(combo, UNTRIED)
            return not line.scored, -len(line.scores), -self._expected.get(combo, 0.0)

        combos = sorted(combos, key=longest_first)
        lines = [self._lines.get(combo, UNTRIED) for combo in combos]
        panel = Panel(combos, lines, self.coding, len(self._evidence.order))
        cost = fit_amounts(panel, [line.cost for line in lines], self.hints.log_cost)
        latency = fit_amounts(panel, [line.latency for line in lines])
        overall = panel.scores.sum() / panel.seen.sum()
        # A combo that is new to the model starts at its mean, shrunk by four trials of the overall
        # mean.
        guesses = (panel.means * panel.scored + 4 * overall) / (panel.scored + 4)
        expected = [self._expected.get(*pair) for pair in zip(combos, guesses, strict=True)]
        scores = self._model.fit(panel, _centred_log_costs(cost.mean, cost), np.array(expected))
        score = self._with_exact_rows(panel, scores.mean)
        posterior = Posterior(panel, self._problem.objective, scores, score, cost, latency)
        self._expected.update(zip(combos, scores.mean.tolist(), strict=True))
        if len(self._lines) > PANEL_SIZE - _NEWCOMERS:
            promise = posterior.merit + posterior.deviation - (1 - posterior.allowed) / 5
            if self._whole_frontier:
                promise[frontier_members(posterior)] = promise.max()
            if posterior.pick is not None:
                promise[posterior.pick] = np.inf
            self._promise.update(zip(combos, promise.tolist(), strict=True))
        return posterior

    def _with_exact_rows(self, panel: Panel, mean: Floats) -> Floats:
        """Return the posterior means, clipped so that a complete row has exactly its own mean."""
        score = panel.within_reach(mean)
        thin = np.flatnonzero(panel.complete & (panel.scored < THIN * panel.scored.max()))
        if len(thin):  # They skipped most datapoints, so their own means are not to be trusted.
            cautious = {each.combo: each for each in paired_standings(self._evidence.measured())}
            score[thin] = [cautious[panel.combos[index]].score for index in thin.tolist()]
        return score

    def _newcomers(self, posterior: Posterior) -> list[Combo]:
        """Return untried combos that rank highest under effects drawn from the posterior.

        This is Thompson sampling, except that the first draw is the posterior mean. For the
        frontier, some draws get a random cap on cost. With a tolerance, some prefer the cheapest
        combos that are within it.
        """
        combos, evidence = self._problem.space.combos, self._evidence
        if len(self._lines) + len(evidence.stopped - self._lines.keys()) == len(combos):
            return []
        objective, scores, codes = self._problem.objective, posterior.scores, self.coding.everything
        cost = posterior.cost.predict(codes)
        handicap = objective.cost_weight * cost
        if objective.needs_latency:
            latency = posterior.latency.predict(codes)
            handicap += objective.latency_weight * latency
            # The limit is on the 95th percentile, which is guessed to be 1.5 times the mean.
            if objective.max_latency is not None:
                handicap += _excess(latency, objective.max_latency / 1.5)
        if objective.max_cost is not None:
            handicap += _excess(cost, objective.max_cost)
        log_costs = _centred_log_costs(cost, posterior.cost)
        values, vectors = np.linalg.eigh(scores.effects_covariance)
        found: dict[Combo, None] = {}
        for draw in range(_DRAWS):
            shocks = self._rng.standard_normal(len(values)) * np.sqrt(values.clip(0))
            effects = scores.effects + (vectors @ shocks if draw else 0.0)
            appeal = scores.predict(effects, codes, log_costs) - handicap
            if self._whole_frontier and draw % 3:
                cap = self._rng.uniform(log_costs.min(), log_costs.max())
                appeal -= np.maximum(log_costs - cap, 0.0)
            elif objective.tolerance and draw % 2 == 0:
                inside = appeal >= appeal.max() - objective.tolerance
                appeal = np.where(inside, 1e3 - log_costs, appeal)
            found |= dict.fromkeys(self._top_untried(appeal, _NEWCOMERS // _DRAWS))
        return list(found)

    def _top_untried(self, appeal: Floats, count: int) -> list[Combo]:
        """Return the `count` untried combos with the highest `appeal`."""
        combos, stopped = self._problem.space.combos, self._evidence.stopped
        enough = min(count + len(self._lines) + len(stopped), len(appeal))
        top = np.argpartition(-appeal, enough - 1)[:enough]
        ranked = (combos[index] for index in top[np.lexsort((top, -appeal[top]))])
        untried = (combo for combo in ranked if combo not in self._lines and combo not in stopped)
        return list(islice(untried, count))


def _centred_log_costs(costs: Floats, panel_costs: Amounts) -> Floats:
    """Return log cost, less its mean over the panel. All are 0 if no cost is known."""
    floor = _FREE * panel_costs.mean.mean() or 1.0
    return np.asarray(np.log(costs + floor) - np.log(panel_costs.mean + floor).mean())


def _excess(amounts: Floats, limit: float) -> Floats:
    """Return a penalty from 0 to 1 for how far each amount is over `limit`."""
    return np.asarray(np.maximum(amounts - limit, 0.0) / (amounts + limit + 1e-300))
