"""Writes the sentences that say why a combo was chosen, or why none was."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pytest_agentopt.core.objective import ROUNDING, Objective, Standing
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import score_change_interval
from pytest_agentopt.core.text import count, decimal, usd
from pytest_agentopt.core.trial import End
from pytest_agentopt.core.trial_table import mean_cost_range
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.search.evidence import Evidence

_WIDE_LEAD = 0.1  # A possible lead of this much score is worth a warning. It is a judgement.
_USUAL_FIX = {
    "cost": "Give the model's price in `prices`, or call trial.add_cost().",
    "latency": "Leave out max_latency and latency_weight, or record latencies.",
}


def why_chosen(chosen: Standing, standings: Sequence[Standing], objective: Objective) -> str:
    eligible = objective.eligible(standings)
    measure = "score net of weighted cost and latency" if objective.weighted else "score"
    among = " among the combos that meet the constraints" if objective.has_constraints else ""
    if len(standings) == 1:
        return "It is the only combo with a score."
    if objective.tolerance:
        points = f"{100 * objective.tolerance:g} points"
        return f"It is the cheapest within {points} of the best {measure}{among}."
    ties = [each for each in eligible if objective.merit(each) > objective.merit(chosen) - ROUNDING]
    if len(ties) < 2:
        return f"It has the best {measure}{among}."
    if any(each.cost_usd is None for each in ties):
        return (
            f"It is one of {len(ties)} tied for the best {measure}{among}, not all of known cost."
        )
    return f"It is the cheapest of {len(ties)} tied for the best {measure}{among}."


def too_small_to_tell(chosen: Combo, evidence: Evidence) -> Iterator[str]:
    """Yield a warning if other combos could be far better than `chosen` on new tasks.

    A selector's confidence is about these datapoints, and this is about others like them. It counts
    the rivals whose paired 95% t interval reaches past `_WIDE_LEAD`. Only those that share half of
    the winner's datapoints, and are not ahead on them, are tested.
    """
    own, leads = evidence.row(chosen).scored, []
    for row in evidence.measured() if evidence.complete(chosen) else ():
        shared = own.keys() & row.scored.keys()
        changes = np.array(
            [(row.scored[at].score or 0.0) - (own[at].score or 0.0) for at in shared]
        )
        if row.combo != chosen and 2 * len(shared) >= len(own) and changes.mean() <= ROUNDING:
            leads.append(score_change_interval(changes)[1])
    if rivals := sum(lead > _WIDE_LEAD for lead in leads):
        yield (
            f"With {count(len(evidence.order), 'datapoint')}, the dataset is too small to "
            f"tell which is best: on new tasks, {count(rivals, 'other combo')} could be over "
            f"{100 * _WIDE_LEAD:g} points better than the chosen one. Add datapoints."
        )


def why_none(
    standings: Sequence[Standing], evidence: Evidence, objective: Objective, rounds: Rounds
) -> tuple[str, Standing | None]:
    """Return why no combo was chosen, and the nearest one if the constraints are the reason."""
    lacking = [each for each in standings if objective.unknowns(each)]
    answered = any(trial.ran_to_its_end for trial in rounds.table)
    if lacking and answered:
        known = [each for each in standings if not objective.unknowns(each)]
        if not known or objective.eligible(standings):
            return unknown_measure(lacking, objective, rounds), None
    nearest = objective.nearest(standings)
    if nearest is None:
        return _nothing_worked(rounds), None
    if objective.unknowns(nearest):
        return unknown_measure([nearest], objective, rounds), None
    misses = describe_breaches(evidence.row(nearest.combo).standing(), objective)
    return (
        f"No combo meets the constraints. The nearest is {rounds.space.describe(nearest.combo)}: "
        f"{misses or 'it has too few scores to show that it meets them'}."
    ), nearest


def describe_breaches(standing: Standing, objective: Objective) -> str:
    """Return a clause that names each constraint that the standing misses, or ""."""
    facts = {
        "min_score": f"score {standing.score:.4g} is under",
        "max_cost": f"cost {_amount(usd, standing.cost_usd)}",
        "max_latency": f"p95 latency {_amount('{:.4g} s'.format, standing.latency_p95_s)}",
    }
    return " and ".join(
        f"its {facts[name]} {name}={decimal(getattr(objective, name))}"
        for name in objective.breaches(standing)
    )


def _amount(form: Callable[[float], str], value: float | None) -> str:
    return "is unknown, so it cannot meet" if value is None else f"{form(value)} is over"


def unknown_measure(lacking: Sequence[Standing], objective: Objective, rounds: Rounds) -> str:
    """Return a sentence that says which cost or latency is unknown, and how to supply it."""
    first = lacking[0]
    measure = objective.unknowns(first)[0]
    trials = (trial for cell in rounds.table.row(first.combo).values() for trial in cell)
    causes = (trial.unknown_cost for trial in trials if trial.score is not None)
    fix = next(filter(None, causes), "") if measure == "cost" else ""
    others = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
    return (
        f"The objective needs {measure}, which is unknown for {rounds.space.describe(first.combo)}"
        f"{others}: {(fix or _USUAL_FIX[measure]).rstrip('.')}."
    )


def why_cost_is_open(combo: Combo, rounds: Rounds) -> str:
    """Return a sentence with the bounds of the combo's cost, and why no more is known."""
    trials = rounds.table.trials_of(combo)
    low, high = mean_cost_range(trials) or (0.0, math.inf)
    amount = f"at least {usd(low)}" if high == math.inf else f"{usd(low)} to {usd(high)}"
    cause = next((trial.unknown_cost for trial in trials if trial.cost_bounds), "")
    return f"{rounds.space.describe(combo)} costs {amount}: {cause.rstrip('.')}."


def _nothing_worked(rounds: Rounds) -> str:
    if not len(rounds.table):
        return "No trial finished."
    trials = [trial for trial in rounds.table if not rounds.stopped(trial.combo)]
    if not trials:
        message = next(iter((rounds.refused or rounds.broken).values()))
        return f"No combo worked: each was refused or broken ({_first_line(message)})."
    if any(trial.ran_to_its_end for trial in trials):
        return "No combo worked: none scored above 0."
    failures = [trial for trial in trials if trial.end is not End.SKIPPED]
    if not failures:
        return "No combo worked: every trial was skipped."
    if all(trial.end is End.UNGRADED for trial in failures):
        return "No trial could be graded."
    cause = Counter(trial.cause or trial.end.value for trial in failures).most_common(1)[0][0]
    return f"No combo worked: every trial ended in an error (most often {_first_line(cause)})."


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]
