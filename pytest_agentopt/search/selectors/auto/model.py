"""Keeps the model in step with the evidence, on a panel of bounded size."""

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

PANEL_SIZE = 240
_NEWCOMERS = 24
_DRAWS = 6
_LENGTH_WORTH = 0.02  # In score, for each e-fold of trials.
_FREE = 1e-3  # A free model counts as costing this share of the mean, to have a logarithm.


class Surrogate:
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
        self._expected: dict[Combo, float] = {}
        self._promise: dict[Combo, float] = {}
        self._posterior: Posterior | None = None

    def update(self, changed: Iterable[Combo]) -> Posterior | None:
        """None until some combo has a score."""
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
        """A combo stays on the panel by having a chance, or by telling of its candidates."""
        row = self._evidence.rows[combo]
        # One that has never been on the panel has only its own mean to go by.
        unseen = 1 - len(row) / len(self._evidence.order)
        hope = row.score + sqrt(unseen / (len(row.scored) + 1)) / 2
        return self._promise.get(combo, hope) + _LENGTH_WORTH * log1p(len(row.scored))

    def _fit(self, combos: Sequence[Combo]) -> Posterior:
        def longest_first(combo: Combo) -> tuple[bool, int, float]:
            line = self._lines.get(combo, UNTRIED)
            return not line.scored, -len(line.scores), -self._expected.get(combo, 0.0)

        combos = sorted(combos, key=longest_first)
        lines = [self._lines.get(combo, UNTRIED) for combo in combos]
        panel = Panel(combos, lines, self.coding, len(self._evidence.order))
        cost = fit_amounts(panel, [line.cost for line in lines], self.hints.log_cost)
        latency = fit_amounts(panel, [line.latency for line in lines])
        overall = panel.scores.sum() / panel.seen.sum()
        guesses = (panel.means * panel.scored + 4 * overall) / (panel.scored + 4)
        expected = [self._expected.get(*pair) for pair in zip(combos, guesses, strict=True)]
        scores = self._model.fit(panel, _dearness(cost.mean, cost), np.array(expected))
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
        score = panel.within_reach(mean)
        thin = np.flatnonzero(panel.complete & (panel.scored < THIN * panel.scored.max()))
        if len(thin):  # They skipped most datapoints, so their own means are not to be trusted.
            cautious = {each.combo: each for each in paired_standings(self._evidence.measured())}
            score[thin] = [cautious[panel.combos[index]].score for index in thin.tolist()]
        return score

    def _newcomers(self, posterior: Posterior) -> list[Combo]:
        """Untried combos that win under effects drawn from the posterior."""
        combos, evidence = self._problem.space.combos, self._evidence
        if len(self._lines) + len(evidence.stopped - self._lines.keys()) == len(combos):
            return []
        objective, scores, codes = self._problem.objective, posterior.scores, self.coding.everything
        cost = posterior.cost.predict(codes)
        handicap = objective.cost_weight * cost
        if objective.needs_latency:
            latency = posterior.latency.predict(codes)
            handicap += objective.latency_weight * latency
            if objective.max_latency is not None:
                handicap += _excess(latency, objective.max_latency / 1.5)
        if objective.max_cost is not None:
            handicap += _excess(cost, objective.max_cost)
        dearness = _dearness(cost, posterior.cost)
        values, vectors = np.linalg.eigh(scores.effects_covariance)
        found: dict[Combo, None] = {}
        for draw in range(_DRAWS):
            shocks = self._rng.standard_normal(len(values)) * np.sqrt(values.clip(0))
            effects = scores.effects + (vectors @ shocks if draw else 0.0)
            appeal = scores.predict(effects, codes, dearness) - handicap
            if self._whole_frontier and draw % 3:
                cap = self._rng.uniform(dearness.min(), dearness.max())
                appeal -= np.maximum(dearness - cap, 0.0)
            elif objective.tolerance and draw % 2 == 0:
                inside = appeal >= appeal.max() - objective.tolerance
                appeal = np.where(inside, 1e3 - dearness, appeal)
            found |= dict.fromkeys(self._top_untried(appeal, _NEWCOMERS // _DRAWS))
        return list(found)

    def _top_untried(self, appeal: Floats, count: int) -> list[Combo]:
        combos, stopped = self._problem.space.combos, self._evidence.stopped
        enough = min(count + len(self._lines) + len(stopped), len(appeal))
        top = np.argpartition(-appeal, enough - 1)[:enough]
        ranked = (combos[index] for index in top[np.lexsort((top, -appeal[top]))])
        untried = (combo for combo in ranked if combo not in self._lines and combo not in stopped)
        return list(islice(untried, count))


def _dearness(costs: Floats, panel_costs: Amounts) -> Floats:
    """Log cost, less its mean over the panel. All 0 where costs are unknown."""
    floor = _FREE * panel_costs.mean.mean() or 1.0
    return np.asarray(np.log(costs + floor) - np.log(panel_costs.mean + floor).mean())


def _excess(amounts: Floats, limit: float) -> Floats:
    return np.asarray(np.maximum(amounts - limit, 0.0) / (amounts + limit + 1e-300))
