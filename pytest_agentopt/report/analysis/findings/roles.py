"""Which role matters, and whether the best combo is more than its parts.

An adaptive search runs combos on different datapoints, and candidates with different partners, so
plain averages would show effects that are not there. Two candidates are only ever compared on the
same datapoint, with every other role the same.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from math import comb

import numpy as np

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import score_change_interval
from pytest_agentopt.core.text import cost_change
from pytest_agentopt.report.analysis.comparison import ComboComparison, Rows, compare
from pytest_agentopt.report.analysis.findings.finding import Finding
from pytest_agentopt.search.result import SearchResult

_FALSE_FINDINGS = 0.02  # Shared among all the comparisons that could have been picked.
_ONE_SIDED = 0.1  # Each end of a 90% interval is a 95% bound.
_LEAST_EFFECT = 0.05
_ALIKE_SEEN = 0.04
_ALIKE_AT_MOST = 0.08
_GOOD_PARTNERS = 0.15
_FEWEST_DATAPOINTS = 8


@dataclass(frozen=True)
class _CandidateGap:
    """A candidate's score minus the chosen candidate's."""

    change: float
    by_datapoint: np.ndarray  # Has `change` as its mean. A datapoint's trials are not independent.

    def bound(self) -> float:
        return max(map(abs, score_change_interval(self.by_datapoint, _ONE_SIDED)))

    def is_real(self, alpha: float) -> bool:
        low, high = score_change_interval(self.by_datapoint, alpha)
        return low > 0 or high < 0


def role_findings(
    result: SearchResult, rows: Rows, chosen: Combo, *, has_advice: bool = False
) -> Iterator[Finding]:
    candidates = list(result.problem.space.candidates.values())
    varied = [role for role, labels in enumerate(candidates) if len(labels) > 1]
    if len(varied) < 2 or not any(each.score for each in rows.get(chosen, {}).values()):
        return
    pooled = {role: _contrasts(rows, chosen, role, list(rows)) for role in varied}
    effects, alike = [], []
    tolerance = result.problem.objective.tolerance
    # Where the user has said what loss matters, no finding may call a larger one nothing.
    most = tolerance if tolerance or has_advice else 1.0
    for role in varied:
        alpha = _FALSE_FINDINGS / len(varied) / comb(len(candidates[role]), 2)
        if found := _any_will_do(result, _reaching(result, rows, role), chosen, role, most):
            alike.append(found)
        elif effect := _effect(pooled[role], alpha):
            effects.append((role, *effect))
    for role, label, change in sorted(effects, key=lambda effect: -abs(effect[2])):
        name = result.table.roles[role]
        better, worse = (label, chosen[role]) if change > 0 else (chosen[role], label)
        yield Finding(
            "role_matters",
            f"The {name} role matters: all else equal, {better} scores {abs(change) * 100:.0f} "
            f"points above {worse}.",
            {"role": name, "better": better, "worse": worse, "score_change": abs(change)},
        )
    yield from alike
    if found := _beats_its_parts(result, rows, chosen, pooled):
        yield found
    leading = [role for role, *_ in effects if all(c.change <= 0 for c in pooled[role].values())]
    if found := _differs_by_role(result, rows, chosen, leading):
        yield found


def _swap(combo: Combo, role: int, label: str) -> Combo:
    return (*combo[:role], label, *combo[role + 1 :])


def _contrasts(
    rows: Rows, chosen: Combo, role: int, combos: list[Combo]
) -> dict[str, _CandidateGap]:
    changes: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for combo in combos:
        if combo[role] != chosen[role]:
            theirs = rows.get(_swap(combo, role, chosen[role]), {})
            for id_, ours in rows[combo].items():
                if id_ in theirs:
                    changes[combo[role]][id_].append((ours.score or 0) - (theirs[id_].score or 0))
    contrasts = {}
    for label, by_datapoint in changes.items():
        if len(by_datapoint) >= _FEWEST_DATAPOINTS:
            sums = np.array([sum(each) for each in by_datapoint.values()])
            sizes = np.array([len(each) for each in by_datapoint.values()])
            change = float(sums.sum() / sizes.sum())
            contrasts[label] = _CandidateGap(
                change, change + (sums - change * sizes) / sizes.mean()
            )
    return contrasts


def _effect(contrasts: dict[str, _CandidateGap], alpha: float) -> tuple[str, float] | None:
    real = {
        label: each.change
        for label, each in contrasts.items()
        if abs(each.change) >= _LEAST_EFFECT and each.is_real(alpha)
    }
    return max(real.items(), key=lambda item: abs(item[1]), default=None)


def _reaching(result: SearchResult, rows: Rows, role: int) -> Rows:
    """Keep the datapoints that call the role, since every candidate ties on the others."""
    name = result.table.roles[role]
    reached = {
        trial.datapoint
        for trial in result.table
        if any(name == call.role or name in call.roles for call in trial.calls)
    }
    if not reached:  # It is a parameter, or its calls cannot be told from another role's.
        return rows
    return {combo: {x: row[x] for x in row if x in reached} for combo, row in rows.items()}


def _any_will_do(
    result: SearchResult, rows: Rows, chosen: Combo, role: int, most: float
) -> Finding | None:
    """Needs evidence that every candidate is close. No evidence of a gap is not enough."""
    name = result.table.roles[role]
    others = len(result.problem.space.candidates[name]) - 1
    beside = [combo for combo in rows if _swap(combo, role, chosen[role]) == chosen]
    local = contrasts = _contrasts(rows, chosen, role, beside)
    if any(
        abs(each.change) > _ALIKE_SEEN and each.is_real(0.05 / others) for each in local.values()
    ):
        return None
    where = "with the other roles as chosen"
    if not _alike(contrasts, others):
        # Beside a partner that fails anyway, every candidate looks the same.
        good = [c for c in rows if _is_good(compare(rows, _swap(c, role, chosen[role]), chosen))]
        contrasts, where = _contrasts(rows, chosen, role, good), "beside good partners"
        if not _alike(contrasts, others):
            return None
    if (bound := max(each.bound() for each in contrasts.values())) > most:
        return None
    text = (
        f"Any {name} will do: {where}, none is more than {bound * 100:.1f} points "
        f"from {chosen[role]}."
    )
    cheapest = None
    swaps = [compare(rows, combo, chosen) for combo in beside]
    costs = {
        each.combo[role]: each.cost_ratio for each in swaps if each and each.cost_ratio is not None
    }
    if len(costs) > others:
        cheapest = min(costs, key=lambda label: (costs[label], label != chosen[role]))
        saving = "as chosen" if cheapest == chosen[role] else cost_change(costs[cheapest], 1)
        text += f" The cheapest is {cheapest} ({saving if costs[cheapest] else 'free'})."
    return Finding("role_indifferent", text, {"role": name, "within": bound, "cheapest": cheapest})


def _is_good(found: ComboComparison | None) -> bool:
    return found is not None and found.score_change >= -_GOOD_PARTNERS


def _alike(contrasts: dict[str, _CandidateGap], others: int) -> bool:
    return len(contrasts) == others and all(
        each.bound() <= _LEAST_EFFECT
        or (abs(each.change) <= _ALIKE_SEEN and each.bound() <= _ALIKE_AT_MOST)
        for each in contrasts.values()
    )


def _clear_lead(rows: Rows, chosen: Combo, other: Combo) -> float | None:
    """The chosen combo's lead, if it is more than the luck of being picked from among many."""
    found = compare(rows, chosen, other, 2 * _FALSE_FINDINGS / len(rows))
    if found and found.datapoints >= _FEWEST_DATAPOINTS and found.score_interval[0] > 0:
        return found.score_change
    return None


def _beats_its_parts(
    result: SearchResult, rows: Rows, chosen: Combo, pooled: dict[int, dict[str, _CandidateGap]]
) -> Finding | None:
    parts = chosen
    for role, contrasts in pooled.items():
        ahead = {label: each.change for label, each in contrasts.items() if each.change > 0}
        parts = _swap(parts, role, max(ahead, key=ahead.__getitem__, default=chosen[role]))
    if parts == chosen or (lead := _clear_lead(rows, chosen, parts)) is None:
        return None
    space = result.problem.space
    return Finding(
        "not_best_singles",
        "The best combo is not made of the best single models: those that are best on average in "
        f"each role ({space.describe(parts)}) score {lead * 100:.1f} points less together.",
        {"combo": space.by_role(parts), "score_change": -lead},
    )


def _differs_by_role(
    result: SearchResult, rows: Rows, chosen: Combo, leading: list[int]
) -> Finding | None:
    """A team would try its strongest model in every role first, so say when that is a mistake."""
    space = result.problem.space
    models = [role for role, name in enumerate(space.roles) if name not in space.params]
    losses = [
        (lead, role, other)
        for role, other in permutations(models, 2)
        if role in leading and chosen[role] != chosen[other]
        if (lead := _clear_lead(rows, chosen, _swap(chosen, other, chosen[role])))
    ]
    if not losses:
        return None
    lead, role, other = max(losses)
    return Finding(
        "best_differs_by_role",
        f"No single model is best in every role: {chosen[role]} leads as {space.roles[role]}, but "
        f"loses {lead * 100:.1f} points as {space.roles[other]}.",
        {
            "model": chosen[role],
            "leads_as": space.roles[role],
            "loses_as": space.roles[other],
            "score_change": -lead,
        },
    )
