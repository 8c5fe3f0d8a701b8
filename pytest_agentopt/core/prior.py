"""What the trials of another task say of each candidate. It guides a search, and scores nothing."""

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

_PASSES = 20
# So many trials of a candidate count as much as the guess that it is average.
_SCORE_DOUBT = 8.0
_COST_DOUBT = 0.5


def prior_sources(given: object) -> list[Any]:
    """What a user gave as `prior`: a list, or one alone."""
    return [*given] if isinstance(given, list | tuple) else [] if given is None else [given]


def read_priors(sources: Iterable[Any], base: Path = Path()) -> Iterator[Prior]:
    """From paths, relative to `base`, and DataFrames."""
    for source in sources:
        is_a_path = isinstance(source, str | PathLike)
        try:
            tables = read_tables(base / Path(source).expanduser() if is_a_path else source)
        except AgentoptError as error:
            raise AgentoptError(f"prior: {error}") from None
        name = Path(source).name if is_a_path else "a DataFrame"
        yield from (prior_from(name, table) for table in tables)


def prior_from(name: str, table: TrialTable) -> Prior:
    sound = [trial for trial in table if trial.is_evidence]
    scores = [((x.datapoint, *x.combo), x.score or 0.0) for x in sound]
    costs = [((x.datapoint, *x.combo), np.log(x.cost_usd)) for x in sound if x.cost_usd]
    roles = table.roles
    return Prior(name, _effects(roles, scores, _SCORE_DOUBT), _effects(roles, costs, _COST_DOUBT))


def effect_of(effects: Effects, problem: Problem, role: str, label: str) -> float | None:
    """In a role of that name. Failing that, a model's part of what it does in all roles."""
    for name in filter(None, (label, problem.model_names.get((role, label)))):
        if (key := name.casefold()) in (own := effects.get(role.casefold(), {})):
            return own[key]
        found = [each[key] for each in effects.values() if key in each]
        if found and role not in problem.space.params:
            return fmean(found) * len(found) / len(problem.space.roles)
    return None


def prior_notes(problem: Problem) -> Iterator[str]:
    space = problem.space
    candidates = [(role, label) for role in space.roles for label in space.candidates[role]]
    known: dict[str, set[tuple[str, str]]] = {each.name: set() for each in problem.priors}
    for each in problem.priors:
        known[each.name] |= {
            pair for pair in candidates if effect_of(each.scores, problem, *pair) is not None
        }
    if idle := [name for name in known if not known[name]]:
        yield f"No candidate's label is in the prior {listed(idle)}, so that was not used."
    if used := [name for name in known if known[name]]:
        yield (
            f"The search started from what {listed(used)} showed of "
            f"{len(set().union(*known.values())):,} of the {count(len(candidates), 'candidate')}. "
            "Every figure is from its own trials."
        )


def _effects(
    roles: Sequence[str], cells: Sequence[tuple[Sequence[str], float]], doubt: float
) -> Effects:
    """Fits a sum of parts. One is the datapoint's, since a search gives few combos all of them."""
    if not cells:
        return {}
    left: Floats = np.array([value for _, value in cells])
    left -= left.mean()
    columns = zip(*(key for key, _ in cells), strict=True)
    factors: list[tuple[list[str], Indices, Floats]] = []
    for column in columns:
        names, codes = np.unique(np.array(column, dtype=object), return_inverse=True)
        factors.append((names.tolist(), codes, np.zeros(len(names))))
    for _ in range(_PASSES):
        for at, (_, codes, parts) in enumerate(factors):
            left += parts[codes]
            parts[:] = np.bincount(codes, left) / (np.bincount(codes) + (doubt if at else 1.0))
            left -= parts[codes]
    return {
        role.casefold(): dict(zip(map(str.casefold, names), parts.tolist(), strict=True))
        for role, (names, _, parts) in zip(roles, factors[1:], strict=True)
    }
