"""Estimates what running every combo on every datapoint would cost, from the trials that ran.

The estimate is only reported, and no decision rests on it. The constants are set by hand.
benchmarks/report_claims.py measures its error on complete tables.
"""

from collections.abc import Sequence

import numpy as np

from pytest_agentopt.core.calls import AGENT
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.trial import End, Ending, Trial
from pytest_agentopt.report.analysis.comparison import working
from pytest_agentopt.search.result import SearchResult

_FITTING_PASSES = 30  # Both fits make this many passes, with no test of convergence.
_PRIOR_TRIALS = 8  # A combo's predicted cost weighs as much as this many of its own trials.
# A guess that a datapoint is of average size weighs as much as this many trials. It keeps every
# size above 0, and gives a size to a datapoint that never ran.
_PRIOR_SIZE = 0.1


def uncached_usd(trial: Trial) -> float | None:
    """Return what a trial would be billed with no cache, its judges and checks included.

    A trial without a score counts only its own known cost, or else nothing.
    """
    if trial.score is None:
        return trial.cost_usd or 0.0
    if trial.cost_usd is None:
        return None
    return trial.cost_usd + sum(call.cost_usd or 0 for call in trial.calls if call.purpose != AGENT)


def _runnable(result: SearchResult) -> Sequence[Combo]:
    """Return the combos that have no candidate which the provider refused."""
    combos = result.problem.space.combos
    return [combo for combo in combos if working(result, combo)] if result.refused else combos


def brute_force_trials(result: SearchResult) -> int:
    return len(_runnable(result)) * len(result.problem.datapoints) * result.problem.repeats


def brute_force_usd(result: SearchResult) -> float | None:
    """Estimate the cost of brute force, or return None if too little is known.

    Trials that ran count at their own cost. The others are predicted as a combo's level times a
    datapoint's size. A combo's level is its fitted one, shrunk towards the sum of its candidates'
    costs, or that sum alone if it never ran. This assumes that a long datapoint is long for every
    combo, and that a candidate costs the same beside any partner. It needs a known cost for 95% of
    the trials, and for at least one trial of each combo that ran.
    """
    problem = result.problem
    trials = [trial for trial in result.table if working(result, trial.combo)]
    costs = np.array([uncached_usd(trial) for trial in trials], dtype=float)
    measured = {combo: row for row, combo in enumerate(dict.fromkeys(t.combo for t in trials))}
    datapoints = {each.id: column for column, each in enumerate(problem.datapoints)}
    # A failed call is not billed, and says nothing of what an answered one would cost.
    answered = any(t.score is not None and t.end is not End.PROVIDER_ERROR for t in trials)
    if not answered or result.ending is Ending.OUTAGE:
        return None
    rows = np.array([measured[trial.combo] for trial in trials])
    columns = np.array([datapoints[trial.datapoint] for trial in trials])
    known = ~np.isnan(costs)
    if len(set(rows[known])) < len(measured) or known.mean() < 0.95:
        return None
    rows, columns, costs = rows[known], columns[known], costs[known]

    level, size = _levels_and_sizes(rows, columns, costs, len(datapoints))
    runs = np.bincount(rows)
    shares = _role_shares(result, list(measured), level, runs)
    predicted = {
        combo: sum(shares[pair] for pair in enumerate(combo)) for combo in _runnable(result)
    }
    # One long trial can swamp a mean of few, so each level is shrunk towards the additive model.
    level = (runs * level + _PRIOR_TRIALS * np.array([predicted[combo] for combo in measured])) / (
        runs + _PRIOR_TRIALS
    )
    whole_row = size.sum() * problem.repeats
    to_finish = level @ (whole_row - np.bincount(rows, size[columns]))
    unrun = sum(cost for combo, cost in predicted.items() if combo not in measured)
    return float(costs.sum() + to_finish + unrun * whole_row)


def predicted_cost_usd(result: SearchResult, combo: Combo) -> float | None:
    """Predict the mean cost of a combo that was not run, as the sum of its candidates' costs.

    Return None unless each candidate is in some combo of known cost.
    """
    known = [each for each in result.combos if each.cost_usd is not None]
    if not all(
        any(each.combo[role] == label for each in known) for role, label in enumerate(combo)
    ):
        return None
    costs, trials = np.array([(each.cost_usd, each.trials) for each in known]).T
    shares = _role_shares(result, [each.combo for each in known], costs, trials)
    return float(sum(shares[pair] for pair in enumerate(combo)))


def _levels_and_sizes(
    rows: np.ndarray, columns: np.ndarray, costs: np.ndarray, datapoints: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the multiplicative model cost = combo's level x datapoint's size, and return both.

    The fit alternates. A size is the mean ratio of its costs to their levels, scaled so that sizes
    average 1, and a level is its total cost over its total size. Plain means would not do: the
    combos that were dropped early all ran on the first few datapoints, which may be unusually long
    or short. `rows` and `columns` give each cost's combo and datapoint.
    """
    size = np.ones(datapoints)
    level = np.bincount(rows, costs) / np.bincount(rows)
    for _ in range(_FITTING_PASSES):
        paid = level[rows] > 0
        relative = costs[paid] / level[rows][paid]
        size = (np.bincount(columns[paid], relative, datapoints) + _PRIOR_SIZE) / (
            np.bincount(columns[paid], minlength=datapoints) + _PRIOR_SIZE
        )
        size /= size.mean()
        level = np.bincount(rows, costs) / np.bincount(rows, size[columns])
    return level, size


def _role_shares(
    result: SearchResult, combos: list[Combo], level: np.ndarray, trials: np.ndarray
) -> dict[tuple[int, str], float]:
    """Fit the additive model level = sum of a combo's candidates' costs, and return those costs.

    The keys are a role's index and a label. The fit uses multiplicative updates, as Richardson-Lucy
    deconvolution does, so no cost goes below 0. Each combo is weighted by its trials. It starts
    from list prices where a role has them all, and otherwise from equal costs. A candidate that
    never ran keeps its starting ratio to those that did.
    """
    candidates = result.problem.space.candidates.values()
    prices = result.problem.list_prices
    labels = [{label: index for index, label in enumerate(each)} for each in candidates]
    picks = [np.array([of[combo[role]] for combo in combos]) for role, of in enumerate(labels)]
    priors = [
        np.array([prices[label] for label in of])
        if all(prices.get(label) for label in of)
        else np.ones(len(of))
        for of in labels
    ]
    shares = [prior / prior.mean() for prior in priors]
    for _ in range(_FITTING_PASSES):
        fitted = np.sum([share[pick] for share, pick in zip(shares, picks, strict=True)], axis=0)
        ratio = np.divide(level, fitted, out=np.zeros_like(level), where=fitted > 0)
        for share, pick in zip(shares, picks, strict=True):
            seen = np.bincount(pick, trials, len(share))
            share *= np.bincount(pick, trials * ratio, len(share)) / np.maximum(seen, 1)
    found: dict[tuple[int, str], float] = {}
    for role, (share, pick, prior) in enumerate(zip(shares, picks, priors, strict=True)):
        ran = np.isin(np.arange(len(share)), pick)
        share[~ran] = prior[~ran] * share[ran].sum() / prior[ran].sum()
        found.update({(role, label): share[index] for label, index in labels[role].items()})
    return found
