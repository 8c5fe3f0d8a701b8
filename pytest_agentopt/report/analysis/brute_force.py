"""What running every combo on every datapoint would cost, from the trials that did run."""

from collections.abc import Sequence

import numpy as np

from pytest_agentopt.core.calls import AGENT
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.trial import End, Ending, Trial
from pytest_agentopt.report.analysis.comparison import working
from pytest_agentopt.search.result import SearchResult

_FITTING_PASSES = 30
_PRIOR_TRIALS = 8
_PRIOR_SIZE = 0.1  # The weight of a guess that a datapoint is average, which keeps sizes above 0.


def uncached_usd(trial: Trial) -> float | None:
    """What the trial would be billed with no cache, its judges and checks included."""
    if trial.score is None:
        return trial.cost_usd or 0.0
    if trial.cost_usd is None:
        return None
    return trial.cost_usd + sum(call.cost_usd or 0 for call in trial.calls if call.purpose != AGENT)


def _runnable(result: SearchResult) -> Sequence[Combo]:
    combos = result.problem.space.combos
    return [combo for combo in combos if working(result, combo)] if result.refused else combos


def brute_force_trials(result: SearchResult) -> int:
    return len(_runnable(result)) * len(result.problem.datapoints) * result.problem.repeats


def brute_force_usd(result: SearchResult) -> float | None:
    """Trials that ran count as they are, and the rest are predicted. Unknown if it cannot be."""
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
    # One long trial can swamp a thin combo's mean, so lean on what its candidates cost elsewhere.
    level = (runs * level + _PRIOR_TRIALS * np.array([predicted[combo] for combo in measured])) / (
        runs + _PRIOR_TRIALS
    )
    whole_row = size.sum() * problem.repeats
    to_finish = level @ (whole_row - np.bincount(rows, size[columns]))
    unrun = sum(cost for combo, cost in predicted.items() if combo not in measured)
    return float(costs.sum() + to_finish + unrun * whole_row)


def predicted_cost_usd(result: SearchResult, combo: Combo) -> float | None:
    """The mean cost of a combo that was not run, if each of its candidates was."""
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
    """Fits cost = combo's level x datapoint's size.

    Thin combos all ran on the first few datapoints, which may be unusually long or short.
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
    """Splits each combo's cost into a sum over its candidates, starting from list prices."""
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
        miss = np.divide(level, fitted, out=np.zeros_like(level), where=fitted > 0)
        for share, pick in zip(shares, picks, strict=True):
            seen = np.bincount(pick, trials, len(share))
            share *= np.bincount(pick, trials * miss, len(share)) / np.maximum(seen, 1)
    found: dict[tuple[int, str], float] = {}
    for role, (share, pick, prior) in enumerate(zip(shares, picks, priors, strict=True)):
        ran = np.isin(np.arange(len(share)), pick)
        share[~ran] = prior[~ran] * share[ran].sum() / prior[ran].sum()
        found.update({(role, label): share[index] for label, index in labels[role].items()})
    return found
