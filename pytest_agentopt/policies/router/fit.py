"""Fits a router: first predictions from the text, then the routes and price that they allow.

A route is a cheaper combo that queries may be sent to. Ridge regression predicts each query's size,
which is its cost on the fixed combo relative to the mean, and the score that each route would lose
on it. The query goes to the route with the greatest `price * size * saving - loss`, if that is
above 0. The price is thus a Lagrange multiplier that trades score for cost, and it is tuned on
out-of-fold predictions to keep the loss within the tolerance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.policies.router.regression import Features, Regression, folds_of
from pytest_agentopt.policies.router.training_data import TrainingData
from pytest_agentopt.policies.shortlist import MOST_CANDIDATES, priority
from pytest_agentopt.policies.tuning import (
    LEAST_SAVING,
    NEGLIGIBLE_SAVING,
    Options,
    more_data_advice,
    worth_another_combo,
)
from pytest_agentopt.policies.wording import score_change
from pytest_agentopt.runtime.policy.plan import Plan
from pytest_agentopt.runtime.policy.router import Router, text_key

# These constants are set by hand.
FEWEST_TRIALS = 20  # A combo needs this many scored datapoints for any query to be sent to it.
_MOST_ROUTES = 3
_PRICES_TRIED = 80  # For each route, this many prices are spread evenly over the queries' ranks.
_GAPS_TRIED = 5  # So many more are tried, in the widest gaps between queries.
_FALSE_SIGNAL_RATE = 0.03  # The level of the test in `_is_predictive`, for the first candidate.
_INNER_FOLDS = 8
_FAINT_SIGNAL = 1000  # The number of datapoints that a message suggests. It decides nothing.


@dataclass(frozen=True)
class _OperatingPoint:
    """A set of routes and a price, with the score that they lose and the share of cost saved."""

    routes: tuple[int, ...]
    price: float
    loss: float
    saving: float


def fit_routes(data: TrainingData, fixed: int, tolerance: float) -> tuple[Plan, str]:
    """Return a plan within `tolerance` of the combo in column `fixed`, and why it is that plan.

    The plan is a single combo if routing is not safe, or saves hardly more than that combo would.
    """
    fallback = Plan(data.roles, data.combos[fixed])
    candidates, savings = _candidates(data, fixed)
    if not candidates:
        return fallback, (
            f"No combo that is {LEAST_SAVING:.0%} cheaper has the {FEWEST_TRIALS} trials of "
            "known cost that a route needs."
        )
    search = _RouteSearch(data, fixed, candidates, savings, tolerance)
    routed = search.best_routes()
    single = search.best_single_combo()
    if single and (not routed or routed.saving < single.saving + NEGLIGIBLE_SAVING):
        plan = Plan(data.roles, data.combos[candidates[single.routes[0]]])
        return plan, f"One combo keeps the tolerance alone, and costs {single.saving:.0%} less."
    if routed:
        return replace(fallback, router=search.router(routed)), (
            f"On the datapoints that it was tuned on, it costs {routed.saving:.0%} less than the "
            f"best fixed combo and {score_change(-routed.loss)}."
        )
    if not search.predictable:
        count = len(data.texts)
        return fallback, (
            f"On {count:,} datapoints, the text does not predict where a cheaper combo will do."
            + (f" A faint signal takes {_FAINT_SIGNAL:,} or more." if count < _FAINT_SIGNAL else "")
        )
    advice = more_data_advice(len(data.texts), search.data_needed)
    return fallback, f"No route to a cheaper combo is safely within the tolerance.{advice}"


def _candidates(data: TrainingData, fixed: int) -> tuple[list[int], Floats]:
    """Return the columns worth routing to, by `priority`, and the share of cost that each saves.

    A saving is one less the ratio of mean costs. The means are over the datapoints that both combos
    have, or over each combo's own if they share under `FEWEST_TRIALS`.
    """
    found: dict[int, tuple[float, float]] = {}
    scores, costs = data.scores, data.costs
    for column in range(len(data.combos)):
        measured = np.isfinite(scores[:, column]) & data.from_table
        if column == fixed or measured.sum() < FEWEST_TRIALS:
            continue
        shared = measured & np.isfinite(costs[:, fixed])
        if shared.sum() < FEWEST_TRIALS:
            shared = np.isfinite(costs[:, fixed])
            cost = costs[measured, column].mean()
        else:
            cost = costs[shared, column].mean()
        if not np.isfinite(costs[measured, column]).all() or not costs[shared, fixed].any():
            continue
        saving = 1 - cost / costs[shared, fixed].mean()
        if saving >= LEAST_SAVING:
            found[column] = (priority(saving, float(np.nanmean(scores[:, column]))), saving)
    columns = sorted(found, key=found.__getitem__, reverse=True)[:MOST_CANDIDATES]
    return columns, np.array([found[column][1] for column in columns])


class _RouteSearch:
    """A search for the routes and the price, which uses only out-of-fold predictions.

    A route is an index into `candidates`. `predictable` lists the routes whose loss the text
    predicts. `data_needed` is the least `Options.data_needed` of the routes that were not safe.
    """

    def __init__(
        self,
        data: TrainingData,
        fixed: int,
        candidates: Sequence[int],
        savings: Floats,
        tolerance: float,
    ) -> None:
        self._data = data
        self._combos = [data.combos[column] for column in candidates]
        self._savings = savings
        self._tolerance = tolerance
        self._fixed_scores = data.scores[:, fixed]
        self._scores = data.scores[:, candidates]
        self._weights = [data.weights(fixed, column) for column in candidates]
        self.data_needed = math.inf

        self._features = Features(data.texts)
        folds = folds_of(data.texts, _INNER_FOLDS)
        sizes = data.costs[:, fixed] / np.nanmean(data.costs[:, fixed])
        self._sizes = np.nan_to_num(sizes, nan=1.0)
        reference = self._fixed_scores
        # Where the fixed combo has no score, its out-of-fold prediction is imputed. That only
        # trains the regression: `_measure` uses measured scores.
        if np.isnan(reference).any():
            guessed = Regression(self._features, reference[:, None], folds).out_of_fold[:, 0]
            reference = np.where(np.isnan(reference), guessed, reference)
        losses = reference[:, None] - self._scores
        targets = np.column_stack([np.log(np.maximum(sizes, 0.01)), losses])
        self._regression = Regression(self._features, targets, folds)
        self._predicted_sizes = np.exp(self._regression.out_of_fold[:, 0])
        self._predicted_losses = self._regression.out_of_fold[:, 1:]
        self.predictable = [
            route
            for route in range(len(candidates))
            if _is_predictive(self._predicted_losses[:, route], losses[:, route], rank=route + 1)
        ]

        # A text is routed only if its share of known words is at least half the 2nd percentile of
        # the training texts' shares. Both numbers are judgements.
        familiarity = self._features.familiarity
        self._least_familiar = round(float(np.quantile(familiarity, 0.02)) / 2, 3)
        self._is_familiar = (familiarity > 0) & (familiarity >= self._least_familiar)

    def best_single_combo(self) -> _OperatingPoint | None:
        """Return the candidate to send every query to, if one is safe."""
        routes = range(len(self._combos))
        everywhere = np.repeat(np.arange(1, len(routes) + 1)[:, None], len(self._sizes), axis=1)
        options = self._measure(routes, everywhere)
        best = options.pick(self._tolerance)
        if best is None:
            return None
        return _OperatingPoint((best,), math.inf, options.loss[best], options.saving[best])

    def best_routes(self) -> _OperatingPoint | None:
        """Return the best routes by greedy forward selection, which stops when one adds little."""
        best = None
        for _ in range(_MOST_ROUTES):
            taken = best.routes if best else ()
            tried = [
                self._tune_price((*taken, each)) for each in self.predictable if each not in taken
            ]
            better = max(filter(None, tried), key=lambda each: each.saving, default=None)
            if not better or (best and not worth_another_combo(better.saving, best.saving)):
                break
            best = better
        return best

    def router(self, choice: _OperatingPoint) -> Router:
        """Return the router for production, with weights that are fitted on all the rows.

        It also records the out-of-fold route of each training prompt, where that differs. The gate
        takes those routes, so that its baseline holds no memorised luck.
        """
        features = self._features
        columns = [0, *(1 + route for route in choice.routes)]
        weights = self._regression.weights[:, columns]
        idf = features.idf[:, None]
        rows = np.hstack([idf**2, idf * weights[:-1]]).round(5).tolist()
        router = Router(
            cheaper=tuple(self._combos[route] for route in choice.routes),
            savings=_rounded(self._savings[list(choice.routes)]),
            price=round(choice.price, 8),
            intercept=_rounded(self._regression.intercept[columns]),
            per_log_length=_rounded(weights[-1] * features.length_scale),
            log_length_range=(
                round(float(features.log_lengths.min()), 8),
                round(float(features.log_lengths.max()), 8),
            ),
            weights=dict(zip(features.vocabulary, map(tuple, rows), strict=True)),
            least_familiar=self._least_familiar,
        )
        out_of_fold = self._choices(choice.routes, np.array([choice.price]))[0].tolist()
        fitted = zip(self._data.texts, out_of_fold, self._data.from_table, strict=True)
        differing = {
            text_key(text): place
            for text, place, in_table in fitted
            if in_table and router.choose(text) != place
        }
        return replace(router, unfitted_choices=differing)

    def _tune_price(self, routes: tuple[int, ...]) -> _OperatingPoint | None:
        """Return the price that `Options.pick` takes for these routes, or None if none is safe.

        Each price that is tried lies midway between two at which some query's route breaks even.
        """
        saved = self._predicted_sizes[:, None] * self._savings[list(routes)]
        breaks = np.unique((self._predicted_losses[:, routes] / saved).round(7))
        if len(breaks) < 2:
            return None
        # A price in a wide gap between queries keeps their routes when the predictions shift.
        evenly = np.linspace(0, len(breaks) - 2, _PRICES_TRIED * len(routes)).astype(int)
        places = np.union1d(evenly, np.argsort(np.diff(breaks))[-_GAPS_TRIED:])
        prices = (breaks[places] + breaks[places + 1]) / 2
        options = self._measure(routes, self._choices(routes, prices))
        best = options.pick(self._tolerance)
        if best is None:
            self.data_needed = min(self.data_needed, options.data_needed(self._tolerance))
            return None
        return _OperatingPoint(
            routes, float(prices[best]), options.loss[best], options.saving[best]
        )

    def _choices(self, routes: Sequence[int], prices: Floats) -> NDArray[np.intp]:
        """Return what `Router.choose` would give, with a row for each price, from held-out fits.

        In it, 0 is the fixed combo, and n is the nth of `routes`.
        """
        worth = prices[:, None] * self._predicted_sizes
        gains = [worth * self._savings[each] - self._predicted_losses[:, each] for each in routes]
        return np.asarray(np.argmax([np.zeros_like(worth), *gains], axis=0) * self._is_familiar)

    def _measure(self, routes: Sequence[int], choices: NDArray[np.intp]) -> Options:
        """Estimate the loss, its standard error and the saving for each row of `choices`.

        The loss is a stratified estimate. For each route, the share of queries sent there
        multiplies the difference between the fixed combo's and the route's mean score on them. The
        means are weighted by `TrainingData.weights`. A route with no score for its queries is taken
        to lose 1 on each.

        The variance is by Taylor linearisation: n times the sample variance of each query's
        influence on the estimate. It assumes independent queries, and takes the choices and weights
        as given. A hand-made term is added where scores are missing, since a few scores can agree
        by luck. It is the square of the share of queries that were sent but not scored, over the
        number scored. That is what the unscored ones would add to the loss if one scored query
        differed by 1.

        The saving assumes that a route saves the same share of every query's cost.
        """
        loss, saving, imputation_variance = np.zeros((3, len(choices)))
        influence = np.zeros(choices.shape)
        for place, route in enumerate(routes, start=1):
            sent = choices == place
            share = sent.mean(axis=1)
            saving += self._savings[route] * (sent @ self._sizes) / self._sizes.sum()
            fixed_weights, weights = self._weights[route]
            fixed_mean, fixed_part = _weighted_mean(self._fixed_scores, sent * fixed_weights)
            mean, part = _weighted_mean(self._scores[:, route], sent * weights)
            lost = np.nan_to_num(fixed_mean - mean, nan=1.0)
            loss += share * lost
            influence += share[:, None] * (fixed_part - part) + sent * lost[:, None] / sent.shape[1]
            seen = np.minimum(*((sent & (each > 0)).sum(axis=1) for each in self._weights[route]))
            imputation_variance += ((share - seen / sent.shape[1]) / np.maximum(seen, 1)) ** 2
        variance = influence.var(axis=1, ddof=1) * choices.shape[1]
        return Options(loss, np.sqrt(variance + imputation_variance), saving)


def _weighted_mean(scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the weighted mean for each row of `weights`, and each score's influence on it.

    This is the Hajek (self-normalised) estimator, which is NaN where the weights are all 0. A
    score's influence is its normalised weight times its residual.
    """
    totals = weights.sum(axis=1, keepdims=True)
    shares = np.divide(weights, totals, out=np.zeros_like(weights), where=totals > 0)
    known = np.nan_to_num(scores)
    means = shares @ known
    return np.where(totals[:, 0] > 0, means, np.nan), shares * (known - means[:, None])


def _is_predictive(predicted: Floats, actual: Floats, rank: int) -> bool:
    """Return whether out-of-fold predictions correlate with the actual losses beyond luck.

    This is a one-sided z-test on Pearson's r. With no signal, r's variance is taken to be 2/n and
    not 1/n, because each pair of rows predicts each other. That factor is an approximation.

    The candidate of a given `rank` is tested at `_FALSE_SIGNAL_RATE` / rank**2. This is a weighted
    Bonferroni correction, and the levels add up to less than 0.03 * pi**2 / 6, which is under 5%.
    """
    known = np.isfinite(actual)
    predicted, actual = predicted[known], actual[known]
    if predicted.std() < 1e-9 or actual.std() < 1e-9:
        return False
    z = np.corrcoef(predicted, actual)[0, 1] * math.sqrt(len(actual) / 2)
    return bool(z > NormalDist().inv_cdf(1 - _FALSE_SIGNAL_RATE / rank**2))


def _rounded(values: Floats) -> tuple[float, ...]:
    return tuple(values.round(8).tolist())
