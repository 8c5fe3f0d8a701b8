"""Runs the missing trials of the combos that a policy may use.

A combo's row is its trials on every datapoint. A search leaves most rows short.
"""

from collections.abc import Sequence

from pytest_agentopt.core.objective import Standing
from pytest_agentopt.core.problem import Combo, Datapoint
from pytest_agentopt.core.text import decimal
from pytest_agentopt.core.trial import Cell, End, Ending, Halt, Trial
from pytest_agentopt.policies.cascade.attempts import answers_come_too_late
from pytest_agentopt.policies.measure import answer_of
from pytest_agentopt.policies.shortlist import cheaper_than, standings_on, strongest
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.search.evidence import seeded_order
from pytest_agentopt.search.result import SearchResult

# The numbers here are judgements.
_PROMISING_ROWS_BOUGHT = 3
_FAILURES_TO_RULE_OUT = 20
_ENDINGS_THAT_LEAVE_SOUND_TRIALS = (Ending.BUDGET, Ending.UNCACHED)
_LEAST_COVERAGE = 0.9  # A row with more gaps would take too many datapoints from the others.


def complete_rows(
    kind: str, result: SearchResult, chosen: Combo, rounds: Rounds, fewest: int, notes: list[str]
) -> tuple[list[Combo], list[Datapoint]]:
    """Run the missing trials, and return the combos and the datapoints to fit a policy on.

    Each combo has a score and a cost in every repeat of each of those datapoints. The combos are
    the chosen one, the strongest one, and others whose rows are nearly complete. This raises
    `AgentoptError` if there are under `fewest` datapoints, and adds to `notes` what was left out.
    """
    problem, table = result.problem, rounds.table
    ids = seeded_order((each.id for each in problem.datapoints), result.seed)
    working = [combo for combo in table.combos if not rounds.stopped(combo)]
    standings = {each.combo: each for each in standings_on(table, working, ids)}
    covered = {combo: _covered(combo, ids, rounds) for combo in working}
    _check_costs(chosen, rounds)
    long = [standings[each] for each in working if 2 * len(covered[each]) >= len(covered[chosen])]
    priced = [each for each in long if each.cost_usd is not None]
    strong = strongest(priced, problem.objective) or standings[chosen]
    if unpriced := sum(bool(each.score) and each.cost_usd is None for each in standings.values()):
        notes.append(f"Combos left out of the {kind} as their cost is unknown: {unpriced}.")
    cheaper = cheaper_than(
        strong, (_smoothed(standings[each], len(covered[each])) for each in working)
    )
    if not cheaper:
        raise AgentoptError("no working combo is known to cost less than the best one.")
    if kind == "cascade":
        _check_signals([trial for combo in cheaper for trial in table.trials_of(combo)], notes)

    required = list(dict.fromkeys([chosen, strong.combo]))
    # The cheapest combo is always completed. It costs least to measure, it is a cascade's cheapest
    # second opinion, and a search judges its score on very few trials.
    cheapest = min(cheaper, key=lambda combo: standings[combo].cost_usd or 0.0)
    wanted = list(dict.fromkeys([*required, *cheaper[:_PROMISING_ROWS_BOUGHT], cheapest]))
    # The trials run a datapoint at a time, so that whatever the budget allows is of use.
    cells = [Cell(combo, id_) for id_ in ids for combo in wanted]
    remedy = "Add datapoints, or skip fewer."
    try:
        if _missing(cells, rounds):
            rounds.run(cells, "policy")
    except Halt as error:
        missing = _missing(cells, rounds)
        cost = sum(standings[cell.combo].cost_usd or 0.0 for cell in missing)
        remedy = f"The {len(missing):,} missing trials would cost about ${decimal(cost, 3)}."
        notes.append(f"{len(missing):,} trials for the {kind} did not run: {error}")
        if error.ending not in _ENDINGS_THAT_LEAVE_SOUND_TRIALS:
            raise AgentoptError(f"its trials did not finish: {error}") from error

    covered |= {combo: _covered(combo, ids, rounds) for combo in wanted}
    _check_costs(strong.combo, rounds)
    # Other long rows are free, and make the mix and the oracle harder to beat.
    optional = [
        combo
        for combo in dict.fromkeys([*cheaper, *(each.combo for each in priced)])
        if combo not in required and not rounds.stopped(combo) and not _unknown_cost(combo, rounds)
    ]
    shared = covered[chosen] & covered[strong.combo]
    reach = max((len(shared & covered[each]) for each in optional if each in cheaper), default=0)
    combos, floor = list(required), _LEAST_COVERAGE * (reach or len(shared))
    for combo in optional:
        if len(shared & covered[combo]) >= floor:
            combos.append(combo)
            shared &= covered[combo]
    if len(shared) < fewest:
        raise AgentoptError(
            f"it needs {fewest} datapoints that its combos all have a score on, and has "
            f"{len(shared)}. {remedy}"
        )
    return combos, [each for each in problem.datapoints if each.id in shared]


def _smoothed(standing: Standing, datapoints: int) -> Standing:
    """Return the standing with one success and one failure added to its score.

    This is Laplace's rule of succession, the posterior mean under a uniform prior. It keeps a few
    trials from deciding which rows are bought. A combo that scored 0 on `_FAILURES_TO_RULE_OUT`
    datapoints keeps its 0.
    """
    if not standing.score and datapoints >= _FAILURES_TO_RULE_OUT:
        return standing
    return standing._replace(score=(standing.score * datapoints + 1) / (datapoints + 2))


def _covered(combo: Combo, ids: Sequence[str], rounds: Rounds) -> set[str]:
    """Return the datapoints on which the combo has a score in every repeat."""
    row = rounds.table.row(combo)
    return {
        id_
        for id_ in ids
        if len(trials := row.get(id_, ())) == rounds.repeats
        and all(trial.score is not None for trial in trials)
    }


def _missing(cells: Sequence[Cell], rounds: Rounds) -> list[Cell]:
    """Return a cell for each trial that has yet to run."""
    return [
        cell
        for cell in cells
        if not rounds.stopped(cell.combo)
        for _ in range(rounds.repeats - len(rounds.table.row(cell.combo).get(cell.datapoint, ())))
    ]


def _unknown_cost(combo: Combo, rounds: Rounds) -> Trial | None:
    """Return a scored trial of the combo whose cost is unknown, if there is one."""
    scored = (trial for trial in rounds.table.trials_of(combo) if trial.score is not None)
    return next((trial for trial in scored if trial.cost_usd is None), None)


def _check_costs(combo: Combo, rounds: Rounds) -> None:
    if trial := _unknown_cost(combo, rounds):
        raise AgentoptError(
            f"the cost of {rounds.space.describe(combo)} is unknown, so no saving can be shown. "
            f"{trial.unknown_cost}".strip()
        )


def _check_signals(trials: Sequence[Trial], notes: list[str]) -> None:
    """Refuse a cascade that has no way to accept an answer, and note each way that is unusable."""
    names = {name for trial in trials for name in trial.checks}
    answers = any(map(answer_of, trials))
    if not names and not answers:
        raise AgentoptError(
            "it needs a way to accept an answer. Before the assert, report a check with "
            "trial.check(name, value), or the answer with trial.answer(text) for agreement."
        )
    if answers and answers_come_too_late(trials):
        notes.append("Agreement is not used: call trial.answer before the assert, not after it.")
    wrong = [trial for trial in trials if trial.end is End.WRONG]
    for name in sorted(names):
        if wrong and not any(name in trial.checks for trial in wrong):
            notes.append(
                f"No wrong answer reported the check {name!r}: call trial.check before the assert."
            )
        if any(trial.checks[name].cost_usd is None for trial in trials if name in trial.checks):
            notes.append(f"The check {name!r} is not used: its model needs an entry in `prices`.")
