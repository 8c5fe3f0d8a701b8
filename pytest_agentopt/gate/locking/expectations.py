"""Works out what a lock entry expects of production, from a search's or a rebase's trials."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from math import isclose

import numpy as np

from pytest_agentopt.core.problem import Problem
from pytest_agentopt.core.statistics import known_mean
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.decision.bounds import RISK, unbounded_upper_bound
from pytest_agentopt.decision.result import Conclusion
from pytest_agentopt.gate.baseline import significant
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.prices import prices_used
from pytest_agentopt.production.expected import Expected, Searched
from pytest_agentopt.runtime.served_task import labels

_RAISED = (End.AGENT_ERROR, End.PROVIDER_ERROR)
_SAME_COST = 0.05  # Figures with one score and a cost this close are kept, so the file is steady.


def after_search(
    entry: LockEntry, previous: LockEntry | None, conclusion: Conclusion, trials: Sequence[Trial]
) -> LockEntry:
    """Return the entry with what is expected of it. `trials` are those of what it serves."""
    search, current = conclusion.search, conclusion.current
    problem, old = search.problem, previous.expected if previous else Expected()
    figures = [_figures(entry.combo, entry.policy.kind if entry.policy else "", trials)]
    if entry.challenger is not None and (combo := problem.combo_of(entry.challenger)):
        figures.append(_figures(entry.challenger, "", search.table.trials_of(combo)))
    own = problem.labels_of(current.combo) if current else None
    if current and own is not None:
        figures.append(_figures(own, "", current.table.trials_of(current.combo)))
    expected = replace(old, current=own)
    was = (previous.combo, bool(previous.policy)) if previous else (own, False)
    if was[0] is not None and was != (entry.combo, bool(entry.policy)):
        # There is nothing to go back to from what the search has just found wanting.
        is_sound = not (conclusion.decision and conclusion.decision.withdrawn)
        is_there = previous or not (current and current.is_gone)
        before = {role: problem.values.get((role, x), x) for role, x in was[0].items()}
        expected = replace(expected, previous=before if is_sound and is_there else None)
        expected = replace(expected, accepted=None)
    every = [*search.table.trials, *(current.table.trials if current else ())]
    return _with_figures(replace(entry, expected=expected), problem, figures, every)


def after_rebase(
    entry: LockEntry, problem: Problem, trials: Sequence[Trial], *, is_as_before: bool
) -> LockEntry:
    """Return the entry with the trials' figures, unless its baseline `is_as_before`."""
    policy = entry.policy.kind if entry.policy else ""
    is_known = is_as_before and entry.expected.figures_of(entry.combo, policy)
    figures = [] if is_known else [_figures(entry.combo, policy, trials)]
    return _with_figures(entry, problem, figures, trials)


def _with_figures(
    entry: LockEntry, problem: Problem, new: Iterable[Searched], trials: Sequence[Trial]
) -> LockEntry:
    if not problem.space.roles:  # An eval with nothing to choose is not served.
        return entry
    old = entry.expected
    by_choice: dict[object, Searched] = {}
    for each in (*(_steady(x, old) for x in new if x.trials), *old.searched):
        by_choice.setdefault((tuple(sorted(each.combo.items())), each.policy), each)
    previous = None if old.previous is None else labels(old.previous)
    wanted = (entry.combo, entry.challenger, old.current, previous)
    searched = tuple(x for _, x in sorted(by_choice.items(), key=str) if x.combo in wanted)
    # The price list is there when `status` runs, but the marker and the ini file are not.
    used = prices_used(trials)
    own_prices = {
        model: {name: x for name, x in asdict(rates).items() if name != "entry" and x is not None}
        for model, every in used.items()
        for rates in every
        if rates.entry.startswith(("prices[", "a plugin's"))
    }
    prices = {model: x for model, x in old.prices.items() if model not in used} | own_prices
    expected = replace(old, searched=searched, prices=dict(sorted(prices.items())))
    return replace(entry, expected=replace(expected, tolerance=problem.objective.tolerance))


def _figures(combo: Mapping[str, str], policy: str, trials: Sequence[Trial]) -> Searched:
    def mean(values: Sequence[float | None], digits: int = 4) -> float | None:
        found = known_mean(values)
        return found and significant(found, digits)

    trials = [each for each in trials if each.is_evidence]
    cost = mean(costs := [each.cost_usd for each in trials])
    return Searched(
        dict(combo),
        policy,
        len(trials),
        mean([each.score for each in trials]),
        cost,
        cost and significant(unbounded_upper_bound(np.array(costs), RISK / 10), 4),
        mean([each.latency_s for each in trials if each.latency_s is not None], 2),
        mean([len(list(each.agent_calls)) for each in trials]),
        sum(each.end in _RAISED for each in trials),
    )


def _steady(new: Searched, expected: Expected) -> Searched:
    """Return the figures that are already kept, if the new ones differ only by noise."""
    old = expected.figures_of(new.combo, new.policy)
    if old is None or (old.trials, old.score, old.errors) != (new.trials, new.score, new.errors):
        return new
    return old if isclose(old.cost_usd or -1, new.cost_usd or -1, rel_tol=_SAME_COST) else new
