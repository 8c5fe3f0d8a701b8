"""Runs a selector against a recorded trial table, through the loop that a live run uses."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from pytest_agentopt.core.objective import OBJECTIVE_FIELDS, Objective
from pytest_agentopt.core.prior import prior_sources, read_priors
from pytest_agentopt.core.problem import Datapoint, Problem, Space
from pytest_agentopt.core.readers.trial_table import TableSource, read_table
from pytest_agentopt.core.trial import End, Ending, Job, Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.search.loop import Propose, run_search
from pytest_agentopt.search.plan import find_selector, plan_search
from pytest_agentopt.search.result import SearchResult
from pytest_agentopt.search.selectors.base import Selector
from pytest_agentopt.search.selectors.options import declared_options


@dataclass(frozen=True)
class Replay:
    """What a replayed search chose and spent.

    Dollars are `None` where a trial's cost is unknown. A trial that the table lacks is free.
    """

    chosen: dict[str, str] | None
    trials: int  # This counts all trials but those that only completed the winner's row.
    spent_usd: float | None
    baseline_trials: int  # These completed the winner's row, held-out datapoints included.
    baseline_usd: float | None
    confidence: float | None
    why: str
    result: SearchResult = field(repr=False, compare=False)


def replay(
    table: TableSource,
    selector: str | type[Selector] = "auto",
    seed: int = 0,
    *,
    options: Mapping[str, object] | None = None,
    eval_name: str | None = None,
    propose: Propose | None = None,
    prior: "Sequence[TableSource] | TableSource | None" = None,
    **settings: Any,
) -> Replay:
    """Search `table`, a path or DataFrame, showing the selector only the trials it pays for.

    Further keywords are the objective (`tolerance=0.05`) or the selector's options (`delta=0.05`).
    `propose` is the client for `lm_proposal`. `prior` has trial tables of other tasks.
    """
    objective = Objective.taken_from(settings)
    extra = {selector.__name__: selector} if isinstance(selector, type) else {}
    name = selector.__name__ if isinstance(selector, type) else selector
    options = {**(options or {}), **settings}
    # Here a misspelt keyword may have been meant for the objective as well as the selector.
    valid = [*OBJECTIVE_FIELDS, *declared_options(find_selector(name, extra)), "holdout", "prior"]
    for key in options:
        if key not in valid and key != "delta":
            raise AgentoptError(f"replay with {name}: {unknown_name('argument', key, valid)}")
    plan = plan_search(name, options, seed, extra)
    recorded = read_table(table, eval_name)
    priors = tuple(read_priors(prior_sources(prior)))
    problem = replace(problem_of(recorded, objective), priors=priors)

    def execute(jobs: Iterator[Job], hand_back: Callable[[Job, Trial], None]) -> None:
        for job in jobs:
            hand_back(job, _recorded_trial(recorded, job))

    rounds = Rounds(problem.space, execute, repeats=problem.repeats)
    result = run_search(plan, problem, rounds, propose=propose)
    if result.ending is Ending.INTERRUPTED:
        raise KeyboardInterrupt
    if result.ending is Ending.ERROR:
        raise AgentoptError(result.ending_message)
    return account(result)


def problem_of(table: TrialTable, objective: Objective) -> Problem:
    """Return the problem that a table records, sorted so that its row order changes nothing."""
    combos = sorted(table.combos)
    labels = [sorted(set(column)) for column in zip(*combos, strict=True)]
    whole = len(combos) == prod(map(len, labels))
    space = Space(dict(zip(table.roles, labels, strict=True)), only=None if whole else combos)
    ids: set[str] = set()
    repeats = 1
    for row in map(table.row, combos):
        ids.update(row)
        repeats = max(repeats, *map(len, row.values()))
    return Problem("the table", space, tuple(map(Datapoint, sorted(ids))), objective, repeats)


def account(result: SearchResult) -> Replay:
    """Split a search's trials and dollars into searching and completing the winner's row.

    Completing the row of a combo that then lost counts as searching.
    """
    closing = {each.number for each in result.rounds if each.phase in ("baseline", "holdout")}
    search: list[Trial] = []
    baseline: list[Trial] = []
    for trial in result.table:
        if trial.score is not None or trial.spent_usd:
            completes = trial.round in closing and trial.combo == result.chosen
            (baseline if completes else search).append(trial)
    return Replay(
        chosen=result.problem.space.by_role(result.chosen) if result.chosen else None,
        trials=len(search),
        spent_usd=_total(search, result.proposal_spent_usd),
        baseline_trials=len(baseline),
        baseline_usd=_total(baseline),
        confidence=result.confidence,
        why=result.why,
        result=result,
    )


def _total(trials: list[Trial], besides: float = 0.0) -> float | None:
    if any(trial.cost_usd is None for trial in trials):
        return None
    return besides + sum(trial.spent_usd for trial in trials)


def _recorded_trial(table: TrialTable, job: Job) -> Trial:
    """Return the table's trial for this job as if it had just run, or a skip if it has none."""
    repeats = table.row(job.combo).get(job.datapoint, ())
    if job.repeat >= len(repeats):
        return Trial(job.combo, job.datapoint, End.SKIPPED, repeat=job.repeat)
    was = repeats[job.repeat]
    return Trial(
        job.combo,
        job.datapoint,
        # A recorded failure is final: trying again would find it again, and pay again.
        End.AGENT_ERROR if was.end is End.PROVIDER_ERROR else was.end,
        was.score,
        was.cost_usd,
        was.latency_s,
        spent_usd=was.cost_usd or 0.0,
        repeat=job.repeat,
        unknown_cost=was.unknown_cost,
        cost_bounds=was.cost_bounds,
    )
