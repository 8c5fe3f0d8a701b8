"""Has the one search loop, which serves pytest, `replay` and `ModelSelector`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from pytest_agentopt.core.prior import prior_notes
from pytest_agentopt.core.problem import Combo, Problem
from pytest_agentopt.core.summary import ComboSummary, summarise, summarise_combo
from pytest_agentopt.core.text import count
from pytest_agentopt.core.trial import Cell, Ending, Halt
from pytest_agentopt.metering.stops import BudgetSpent, CacheMiss
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.search import reasons
from pytest_agentopt.search.driver import Driver
from pytest_agentopt.search.plan import SearchPlan, no_client
from pytest_agentopt.search.result import Progress, SearchResult
from pytest_agentopt.search.unmeasured import why_unsupported
from pytest_agentopt.search.winner import Winner, explain, settle

Propose = Callable[[str, str], tuple[str, float]]
"""It takes a model's name and a prompt, and returns the reply and what that cost in USD."""


class _Proposer:
    """Hands a selector the reply, and keeps the spend to itself."""

    def __init__(self, propose: Propose) -> None:
        self._propose = propose
        self.spent_usd = 0.0

    def __call__(self, model: str, prompt: str) -> str:
        try:
            reply, usd = self._propose(model, prompt)
        except BudgetSpent as stop:
            raise Halt(Ending.BUDGET, str(stop)) from stop
        except CacheMiss as stop:
            raise Halt(Ending.UNCACHED, str(stop)) from stop
        self.spent_usd += usd
        return reply


def run_search(
    plan: SearchPlan,
    problem: Problem,
    rounds: Rounds,
    *,
    narrowed: Problem | None = None,
    warm: Sequence[Cell] = (),
    propose: Propose | None = None,
    watch: Callable[[Progress], None] | None = None,
) -> SearchResult:
    """Search, then complete the winner's row. If cut short, give the best combo so far.

    `narrowed` is the problem with a narrower objective, which the selector then gets in its place.
    `warm` has cells to replay from the cache first. `watch` is called as each round begins.
    """
    proposer = _Proposer(propose or no_client)
    held_out = plan.split(problem)[1]
    narrowed = narrowed or problem
    selector = plan.start(narrowed, proposer)
    driver = Driver(selector, rounds, watch)
    choice: Winner | None = None
    halt = Halt(Ending.COMPLETE, "")
    try:
        _warm_up(driver, warm)
        while True:
            known = len(driver.limits.ruled_out)
            driver.search(selector.ask)
            choice = settle(driver)
            if not _was_misled(driver, choice, known):
                break
            # The search starts again, with all that has been paid for and without the combos that
            # were ruled out.
            selector, choice = plan.start(narrowed, proposer), None
            driver = Driver(selector, rounds, watch, driver.limits.ruled_out)
        if choice.chosen is not None and held_out:
            driver.run([Cell(choice.chosen, id_) for id_ in held_out], "holdout", len(held_out))
    except Halt as raised:
        halt = raised
    except KeyboardInterrupt:
        halt = Halt(Ending.INTERRUPTED, "interrupted")
    except AgentoptError as error:
        if not proposer.spent_usd and not len(rounds.table):
            raise
        halt = Halt(Ending.ERROR, str(error))  # What was paid for still has to be reported.
    if choice is None or (choice.chosen is not None and rounds.stopped(choice.chosen)):
        choice = explain(driver, selector.leader())
    if choice.chosen is None and driver.limits.ruled_out and not selector.standings():
        nearest = max(driver.limits.ruled_out, key=lambda x: selector.evidence.row(x).score)
        why = f"With {problem.space.describe(nearest)}, {driver.limits.ruled_out[nearest]}."
        choice = Winner(None, f"No combo meets the limits on metrics. {why}", nearest)
    open_rival = ""
    if (chosen := choice.chosen) is not None and halt.ending is Ending.COMPLETE:
        winner = selector.evidence.row(chosen).standing()
        flaw, open_rival = why_unsupported(narrowed, rounds.table, winner)
        choice = Winner(None, flaw, is_inconclusive=True) if flaw else choice
    is_settled = halt.ending is Ending.COMPLETE and not open_rival
    findings = selector.findings(choice.chosen)
    holdout = _on_holdout(rounds, choice.chosen, held_out)
    return SearchResult(
        problem=problem,
        selector=plan.name,
        seed=plan.seed,
        table=rounds.table,
        rounds=tuple(rounds.history),
        combos=summarise(rounds.table, without=frozenset(held_out), stopped=rounds.stopped),
        chosen=choice.chosen,
        why=choice.why,
        ending=halt.ending,
        ending_message=str(halt),
        nearest=choice.nearest,
        is_inconclusive=choice.is_inconclusive,
        confidence=findings.confidence if is_settled and narrowed is problem else None,
        classes=findings.classes,
        holdout=holdout,
        held_out=frozenset(held_out),
        refused=dict(rounds.refused),
        proposal_spent_usd=proposer.spent_usd,
        notes=(*findings.notes, *_notes(problem, driver, choice, holdout)),
        unmeasured_rival=open_rival,
        ruled_out=dict(driver.limits.ruled_out),
    )


def with_later_trials(result: SearchResult, rounds: Rounds, chosen: Combo | None) -> SearchResult:
    """Return the result with `chosen` as its choice, and with every trial that has run since."""
    return replace(
        result,
        rounds=tuple(rounds.history),
        combos=summarise(rounds.table, without=result.held_out, stopped=rounds.stopped),
        chosen=chosen,
        confidence=result.confidence if chosen == result.chosen else None,
        holdout=_on_holdout(rounds, chosen, sorted(result.held_out)),
        refused=dict(rounds.refused),
    )


def _was_misled(driver: Driver, choice: Winner, known: int) -> bool:
    """Return whether others may have been given up for a combo that a metric then ruled out.

    `known` is the number of combos that were already ruled out when the selector started.
    """
    row = driver.selector.evidence.row
    bar = 0.0 if choice.chosen is None else row(choice.chosen).score
    bar -= driver.selector.objective.tolerance
    return any(row(combo).score >= bar for combo in list(driver.limits.ruled_out)[known:])


def _warm_up(driver: Driver, warm: Sequence[Cell]) -> None:
    """Replay from the cache those of the `warm` cells that belong to this search."""
    places, space = driver.selector.evidence.places, driver.rounds.space
    cells = [cell for cell in set(warm) if cell.datapoint in places and cell.combo in space]
    if cells:
        cells.sort(key=lambda cell: (places[cell.datapoint], cell.combo))
        driver.run(cells, "warm", len(cells))


def _on_holdout(
    rounds: Rounds, chosen: Combo | None, held_out: Sequence[str]
) -> ComboSummary | None:
    """Return the chosen combo's summary on the held-out datapoints, if it has run on any."""
    if chosen is None:
        return None
    row = rounds.of(chosen).table.row(chosen)
    cells = [row[id_] for id_ in held_out if id_ in row]
    return summarise_combo(chosen, cells) if cells else None


def _notes(
    problem: Problem, driver: Driver, choice: Winner, holdout: ComboSummary | None
) -> Iterator[str]:
    """Yield the caveats that the report shows with the result."""
    objective, ruled_out = problem.objective, driver.limits.ruled_out
    is_narrowed = driver.selector.problem is not problem
    if choice.chosen is not None and not (problem.group or is_narrowed):
        yield from reasons.too_small_to_tell(choice.chosen, driver.selector.evidence)
    if driver.selector.uses_priors:
        yield from prior_notes(problem)
    elif problem.priors:
        yield "The prior was not used: only the selectors auto and pareto take one."
    if choice.chosen is not None and ruled_out and not (problem.group and is_narrowed):
        best = max(ruled_out, key=lambda combo: driver.selector.evidence.row(combo).score)
        yield (
            f"Limits on metrics ruled out {count(len(ruled_out), 'combo')}. With "
            f"{driver.rounds.space.describe(best)}, {ruled_out[best]}."
        )
    if choice.chosen is not None and (objective.needs_cost or objective.needs_latency):
        standings = (row.standing() for row in driver.selector.evidence.measured())
        if lacking := [each for each in standings if objective.unknowns(each)]:
            cause = reasons.unknown_measure(lacking, objective, driver.rounds)
            yield f"Some combos could not be chosen. {cause}"
    unseen = holdout.standing if holdout and holdout.score is not None else None
    if unseen and (breaches := reasons.describe_breaches(unseen, objective)):
        yield f"On the held-out datapoints the winner misses a constraint: {breaches}."
