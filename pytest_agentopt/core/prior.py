"""Learns from the trials of another task how good and how costly each candidate tends to be.

Such a prior only guides where a search looks first. It never enters a reported figure.
"""

from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from pytest_agentopt.core.problem import Effects, Prior, Problem
from pytest_agentopt.core.readers.trial_table import read_tables
from pytest_agentopt.core.statistics import Floats, Indices
from pytest_agentopt.core.text import count, listed
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.runtime.errors import AgentoptError

_BACKFITTING_PASSES = 20
# These ridge penalties are set by hand. Each is the number of a candidate's trials that count as
# much as the guess that it is average.
_SCORE_RIDGE = 8.0
_COST_RIDGE = 0.5


def prior_sources(given: object) -> list[Any]:
    """Return the user's `prior` as a list. It may have been a list, one source or None."""
    return [*given] if isinstance(given, list | tuple) else [] if given is None else [given]


def read_priors(sources: Iterable[Any], base: Path = Path()) -> Iterator[Prior]:
    """Yield a prior for each eval in each source: a DataFrame, or a path relative to `base`."""
    for source in sources:
        is_a_path = isinstance(source, str | PathLike)
        try:
            tables = read_tables(base / Path(source).expanduser() if is_a_path else source)
        except AgentoptError as error:
            raise AgentoptError(f"prior: {error}") from None
        name = Path(source).name if is_a_path else "a DataFrame"
        yield from (prior_from(name, table) for table in tables)


def prior_from(name: str, table: TrialTable) -> Prior:
    """Fit each candidate's effect on the score, and on the log of the cost, to a trial table."""
    sound = [trial for trial in table if trial.is_evidence]
    scores = [((x.datapoint, *x.combo), x.score or 0.0) for x in sound]
    costs = [((x.datapoint, *x.combo), np.log(x.cost_usd)) for x in sound if x.cost_usd]
    roles = table.roles
    return Prior(name, _effects(roles, scores, _SCORE_RIDGE), _effects(roles, costs, _COST_RIDGE))


def effect_of(effects: Effects, problem: Problem, role: str, label: str) -> float | None:
    """Return a candidate's effect in the prior, or None if the prior does not know it.

    The effect in a role of the same name is used if there is one. Otherwise, a model's effects are
    summed over the prior's roles, and shared equally among this problem's roles.
    """
    for name in filter(None, (label, problem.model_names.get((role, label)))):
        if (key := name.casefold()) in (own := effects.get(role.casefold(), {})):
            return own[key]
        found = [each[key] for each in effects.values() if key in each]
        if found and role not in problem.space.params:
            return fmean(found) * len(found) / len(problem.space.roles)
    return None


def prior_notes(problem: Problem) -> Iterator[str]:
    """Yield the report's sentences on which priors were used, and for how many candidates."""
    space = problem.space
    candidates = [(role, label) for role in space.roles for label in space.candidates[role]]
    known: dict[str, set[tuple[str, str]]] = {each.name: set() for each in problem.priors}
    for each in problem.priors:
        known[each.name] |= {
            pair for pair in candidates if effect_of(each.scores, problem, *pair) is not None
        }
    if unused := [name for name in known if not known[name]]:
        yield f"No candidate's label is in the prior {listed(unused)}, so that was not used."
    if used := [name for name in known if known[name]]:
        yield (
            f"The search started from what {listed(used)} showed of "
            f"{len(set().union(*known.values())):,} of the {count(len(candidates), 'candidate')}. "
            "Every figure is from its own trials."
        )


def _effects(
    roles: Sequence[str], cells: Sequence[tuple[Sequence[str], float]], ridge: float
) -> Effects:
    """Fit an additive main-effects model by backfitting, and return the candidates' effects.

    Each cell is ((datapoint, *labels), value). The model is the mean, plus an effect for the
    datapoint, plus one for each role's candidate. It assumes that roles do not interact. The
    datapoint needs an effect because a search runs most combos on only some datapoints.

    Candidates' effects are shrunk towards zero by the penalty `ridge`, and datapoints' by a penalty
    of 1. That penalty and the fixed number of passes are set by hand.
    """
    if not cells:
        return {}
    residuals: Floats = np.array([value for _, value in cells])
    residuals -= residuals.mean()
    columns = zip(*(key for key, _ in cells), strict=True)
    factors: list[tuple[list[str], Indices, Floats]] = []
    for column in columns:
        names, codes = np.unique(np.array(column, dtype=object), return_inverse=True)
        factors.append((names.tolist(), codes, np.zeros(len(names))))
    for _ in range(_BACKFITTING_PASSES):
        for at, (_, codes, parts) in enumerate(factors):
            residuals += parts[codes]
            parts[:] = np.bincount(codes, residuals) / (np.bincount(codes) + (ridge if at else 1.0))
            residuals -= parts[codes]
    return {
        role.casefold(): dict(zip(map(str.casefold, names), parts.tolist(), strict=True))
        for role, (names, _, parts) in zip(roles, factors[1:], strict=True)
    }
