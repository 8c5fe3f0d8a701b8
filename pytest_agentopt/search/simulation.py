"""Simulates an eval that is like the trials seen so far, for searches to be rehearsed on.

It serves only to estimate what a search will cost. The constants are hand-set assumptions.
"""

from collections.abc import Callable, Iterator, Sequence
from statistics import NormalDist

import numpy as np

from pytest_agentopt.core.problem import Combo, Problem
from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.core.summary import ComboSummary
from pytest_agentopt.core.trial import End, Job, Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.search.selectors.auto.amounts import fit_additive_parts
from pytest_agentopt.search.selectors.auto.panel import Coding

_SCORE_SPREAD = 0.15  # This is the prior standard deviation of mean scores between combos.
_TRIAL_SPREAD = 0.5  # This is the largest standard deviation that one score can have.
_SHARED_DIFFICULTY = 0.75  # A trial's latent variable has this correlation with its datapoint's.


def amounts_of_all(
    problem: Problem, seen: Sequence[ComboSummary], measure: Callable[[ComboSummary], float | None]
) -> Floats | None:
    """Return each combo's mean cost or latency, or None if some candidate has no known one.

    A combo that was not seen gets the sum of its candidates' parts.
    """
    known = {each.combo: value for each in seen if (value := measure(each)) is not None}
    coding, combos = Coding(problem.space), problem.space.combos
    codes = coding.of(list(known))
    if not known or not np.isin(coding.everything, codes).all():
        return None
    means = np.array(list(known.values()))
    parts = fit_additive_parts(coding.indicators(codes), means, coding.roles)
    amounts = np.maximum(parts[coding.everything].sum(axis=1), means.min() / 2)
    return np.array([known.get(*pair) for pair in zip(combos, amounts.tolist(), strict=True)])


class World:
    """An executor that replays the trials that it has, draws the rest, and adds up the time."""

    def __init__(
        self,
        problem: Problem,
        table: TrialTable,
        seen: Sequence[ComboSummary],
        costs: Floats | None,
        latencies: Floats | None,
        concurrency: int,
        rng: np.random.Generator,
    ) -> None:
        self._table = table
        self._costs, self._latencies = costs, latencies
        self._concurrency = concurrency
        self._rng = rng
        self._index: dict[Combo, int] = {combo: at for at, combo in enumerate(problem.space.combos)}
        self._rates = self._draw_rates(problem, seen)
        self._difficulty = {each.id: rng.standard_normal() for each in problem.datapoints}
        self.seconds = 0.0

    def _draw_rates(self, problem: Problem, seen: Sequence[ComboSummary]) -> Floats:
        """Draw every combo's pass rate from the posterior of an additive model.

        This is Bayesian linear regression of the seen means on the candidates, with normal priors
        and known variances. A mean's variance is its sampling variance plus an allowance for
        interactions. Each combo then gets a small random effect of its own.
        """
        coding = Coding(problem.space)
        counts = np.array([each.datapoints for each in seen])
        scores = np.array([each.score for each in seen], dtype=float)
        level = float(np.average(scores, weights=counts))
        lines = coding.indicators(coding.of([each.combo for each in seen]))
        weights = 1 / (_TRIAL_SPREAD**2 / counts + (_SCORE_SPREAD / 3) ** 2)
        prior = np.eye(coding.size) * max(coding.roles, 1) / _SCORE_SPREAD**2
        precision = lines.T * weights @ lines + prior
        effects = np.linalg.solve(precision, lines.T @ (weights * (scores - level)))
        shocks = self._rng.standard_normal(coding.size)
        effects += np.linalg.solve(np.linalg.cholesky(precision).T, shocks)
        rates: Floats = level + effects[coding.everything].sum(axis=1)
        rates += self._rng.normal(0, _SCORE_SPREAD / 5, len(rates))
        return rates.clip(0.01, 0.99)

    def __call__(self, jobs: Iterator[Job], hand_back: Callable[[Job, Trial], None]) -> None:
        total = longest = 0.0
        for job in jobs:
            trial = self._trial(job)
            total += trial.latency_s or 0.0
            longest = max(longest, trial.latency_s or 0.0)
            hand_back(job, trial)
        self.seconds += max(total / self._concurrency, longest)

    def _trial(self, job: Job) -> Trial:
        """Return the recorded result where there is one, and draw what is missing.

        A pass is drawn by a one-factor Gaussian copula. It keeps each combo's pass rate, and makes
        the same datapoints hard for all.
        """
        index = self._index[job.combo]
        score, cost, latency, _ = self._table.outcome(job.combo, job.datapoint)
        if score is None:
            latent = _SHARED_DIFFICULTY * self._difficulty[job.datapoint]
            latent += (1 - _SHARED_DIFFICULTY**2) ** 0.5 * self._rng.standard_normal()
            score = float(NormalDist().cdf(latent) < self._rates[index])
        if cost is None and self._costs is not None:
            cost = float(self._costs[index])
        if latency is None and self._latencies is not None:
            latency = float(self._latencies[index])
        return Trial(*job[:2], End.PASSED, score, cost, latency, cost or 0.0, job.repeat)
