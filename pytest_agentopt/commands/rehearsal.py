"""Estimates what a search would take, by simulating it on results like those seen so far."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np

from pytest_agentopt.core.calls import AGENT
from pytest_agentopt.core.problem import Problem, Space
from pytest_agentopt.core.summary import summarise
from pytest_agentopt.core.trial import Cell, Halt, Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.decision.current import current_combo
from pytest_agentopt.decision.procedure import search_and_decide
from pytest_agentopt.decision.searcher import Searcher
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.search.group.side import Side
from pytest_agentopt.search.plan import SearchPlan
from pytest_agentopt.search.result import Estimate
from pytest_agentopt.search.sampling import covering_sample
from pytest_agentopt.search.simulation import World, amounts_of_all

_PILOT_DATAPOINTS = 3
_REHEARSALS = 7  # The most times that a search is simulated.
_ENOUGH_REHEARSED_TRIALS = 15_000  # No further simulation starts after this many trials in all.
_SHORTLIST = 8  # How many combos a simulated proposal has, unless the selector's options say.


class _Rehearsal(NamedTuple):
    """What one simulated search took."""

    trials: int
    usd: float
    seconds: float


def estimate_search(
    plan: SearchPlan,
    problem: Problem,
    rounds: Rounds,
    stored: TrialTable,
    concurrency: int,
    stored_grading_usd: float | None = 0.0,
) -> Estimate:
    """Simulate the search on results like the stored ones, after a pilot if those are too few.

    This is a Monte Carlo estimate. Its figures are means over the simulations, and its ranges are
    their least and greatest, not confidence intervals. Brute force with no holdout needs no
    simulation.

    `stored_grading_usd` is what judges and checks added to a stored trial, if that was kept.
    """
    ids = {datapoint.id for datapoint in problem.datapoints}
    earlier = [each for each in stored if each.combo in problem.space and each.datapoint in ids]
    notes = list(_run_pilot(plan, problem, rounds, earlier))
    if stored_grading_usd is None and not len(rounds.table):
        with suppress(Halt):
            rounds.run((Cell(t.combo, t.datapoint) for t in earlier[-_PILOT_DATAPOINTS:]), "pilot")
    latest = {(each.combo, each.datapoint, each.repeat): each for each in [*earlier, *rounds.table]}
    scored = (each for each in latest.values() if each.score is not None)
    table = TrialTable(
        problem.space.roles, (each for each in scored if not rounds.stopped(each.combo))
    )
    if not len(table):
        cause = rounds.halt or next((each.message for each in rounds.table if each.message), "")
        raise AgentoptError(
            f"cannot estimate {problem.name}: no trial of the pilot had a score. {cause}".strip()
        )
    current = current_combo(problem, [Side(problem, rounds)])
    if current == ():
        notes.append("Measuring the agent as it stands, once on each datapoint, is not included.")
    if problem.group:
        notes.append(f"This is for the eval alone. Its group {problem.group} is searched as one.")
    problem = _without_stopped(problem, rounds)
    problem = replace(problem, current=current if current and current in problem.space else None)
    seen = summarise(table)
    costs = amounts_of_all(problem, seen, lambda each: each.cost_usd)
    latencies = amounts_of_all(problem, seen, lambda each: each.latency_s)
    per_combo = len(problem.datapoints) * problem.repeats
    if plan.name == "brute_force" and not plan.holdout:
        usd, seconds = (
            0.0 if each is None else each.sum() * per_combo for each in (costs, latencies)
        )
        runs = [
            _Rehearsal(len(problem.space) * per_combo, float(usd), float(seconds) / concurrency)
        ]
    else:
        make_world = partial(World, problem, table, seen, costs, latencies, concurrency)
        runs = list(_rehearse(plan, problem, make_world))
    graded = [trial.grading_usd for trial in rounds.table if trial.score is not None]
    grading = fmean(graded) if graded else stored_grading_usd or 0.0
    trials = [run.trials for run in runs]
    dollars = [run.usd + grading * run.trials for run in runs]
    notes += _caveats(plan, rounds, costs is None)
    return Estimate(
        selector=plan.name,
        trials=round(fmean(trials)),
        trials_range=(min(trials), max(trials)),
        cost_usd=None if costs is None else fmean(dollars),
        cost_range=None if costs is None else (min(dollars), max(dollars)),
        seconds=None if latencies is None else fmean(run.seconds for run in runs),
        concurrency=concurrency,
        brute_force_trials=len(problem.space) * per_combo,
        brute_force_usd=None if costs is None else float((costs + grading).sum() * per_combo),
        stored_trials=len(earlier),
        pilot_trials=len(rounds.table),
        pilot_spent_usd=rounds.spent_usd,
        notes=tuple(notes),
    )


def _run_pilot(
    plan: SearchPlan, problem: Problem, rounds: Rounds, earlier: Sequence[Trial]
) -> Iterator[str]:
    """Try each candidate that has no stored cost, and yield a note if that is cut short.

    It uses the datapoints that a search begins with, so that the search can replay these trials.
    """
    space, datapoints = problem.space, plan.split(problem)[0][:_PILOT_DATAPOINTS]
    priced = {each.combo for each in earlier if each.cost_usd is not None}
    while True:
        tried = priced | {combo for combo in rounds.table.combos if not rounds.stopped(combo)}
        running = [combo for combo in space.combos if not rounds.stopped(combo)]
        if not (combos := covering_sample(space, running, int(not tried), plan.seed, tried)):
            return
        try:
            rounds.run((Cell(combo, id_) for id_ in datapoints for combo in combos), "pilot")
        except Halt as halt:
            yield f"The pilot was cut short: {halt}"
            return


def _without_stopped(problem: Problem, rounds: Rounds) -> Problem:
    """Return the problem without the combos that the pilot found to be refused or broken."""
    if not (rounds.refused or rounds.broken):
        return problem
    space = problem.space
    running = [combo for combo in space.combos if not rounds.stopped(combo)]
    return replace(problem, space=Space(space.candidates, params=space.params, only=running))


def _rehearse(
    plan: SearchPlan, problem: Problem, make_world: Callable[[np.random.Generator], World]
) -> Iterator[_Rehearsal]:
    """Run the real search and decision in each of several simulated worlds."""
    rng, space, rehearsed = np.random.default_rng(plan.seed % 2**64), problem.space, 0

    def propose(model: str, prompt: str) -> tuple[str, float]:
        drawn = rng.permutation(len(space))[: plan.options.get("combos", _SHORTLIST)]
        return json.dumps([space.by_role(space.combos[index]) for index in drawn]), 0.0

    for _ in range(_REHEARSALS):
        world = make_world(rng)
        rounds = Rounds(space, world, repeats=problem.repeats)
        search_and_decide(Searcher(plan, [Side(problem, rounds)], propose=propose))
        yield _Rehearsal(len(rounds.table), rounds.spent_usd, world.seconds)
        if (rehearsed := rehearsed + len(rounds.table)) >= _ENOUGH_REHEARSED_TRIALS:
            return


def _caveats(plan: SearchPlan, rounds: Rounds, cost_is_unknown: bool) -> Iterator[str]:
    if cost_is_unknown:
        causes = (trial.unknown_cost for trial in rounds.table if trial.unknown_cost)
        yield f"The cost is unknown: {next(causes, 'some candidates have had no trial')}"
    calls = (call for trial in rounds.table for call in trial.calls if call.purpose != AGENT)
    if any(call.cost_usd is None for call in calls):
        yield "A judge's or check's cost is unknown, and is not included."
    for (role, label), message in rounds.refused.items():
        yield f"{role}={label} is left out, as the provider refused it: {message}"
    if plan.name == "lm_proposal":
        yield "The shortlist is taken to be a random one, and the call for it is not included."
