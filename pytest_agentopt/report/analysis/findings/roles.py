"""Finds which role matters, and whether the best combo is more than its parts.

An adaptive search runs combos on different datapoints, and candidates with different partners, so
plain averages would show effects that are not there. Two candidates are only ever compared on the
same datapoint, with every other role the same.

Every interval is `score_change_interval`, a paired t interval that assumes independent datapoints.
The constants are judgements. benchmarks/report_claims.py counts the false findings that they allow
among identical combos.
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

_FAMILY_ALPHA = 0.02  # This is split among all the comparisons that could have been picked.
_EQUIVALENCE_ALPHA = 0.1  # Each end of a 90% interval is a one-sided 95% bound.
_LEAST_EFFECT = 0.05  # A gap in score matters from this size up. It is the equivalence margin.
_SMALL_ESTIMATE = 0.04  # An observed gap of at most this is held to `_WIDER_MARGIN`.
_WIDER_MARGIN = 0.08
_GOOD_PARTNERS_WITHIN = 0.15  # Partners are good if they score at most this far below the choice.
_FEWEST_DATAPOINTS = 8  # No gap is estimated from fewer datapoints than this.


@dataclass(frozen=True)
class _CandidateGap:
    """A candidate's score minus the chosen candidate's."""

    change: float
    # There is one value for each datapoint, as a datapoint's trials are not independent. Their mean
    # is `change`, and their spread gives its standard error.
    by_datapoint: np.ndarray

    def bound(self) -> float:
        """Return the largest gap, in either direction, that the 90% interval allows."""
        return max(map(abs, score_change_interval(self.by_datapoint, _EQUIVALENCE_ALPHA)))

    def is_significant(self, alpha: float) -> bool:
        """Return whether the two-sided interval at level 1 - `alpha` excludes 0."""
        low, high = score_change_interval(self.by_datapoint, alpha)
        return low > 0 or high < 0


def role_findings(
    result: SearchResult, rows: Rows, chosen: Combo, *, has_advice: bool = False
) -> Iterator[Finding]:
    """Report which roles matter, which do not, and how the roles interact.

    A role matters if a candidate's gap from the chosen one is significant, with a Bonferroni
    correction for the roles and for the pairs of that role's candidates.
    """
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
        alpha = _FAMILY_ALPHA / len(varied) / comb(len(candidates[role]), 2)
        if found := _any_will_do(result, _rows_that_call(result, rows, role), chosen, role, most):
            alike.append(found)
        elif effect := _largest_effect(pooled[role], alpha):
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
    """Return each other candidate's gap from the chosen one in a role, pooled over `combos`.

    Each combo is paired with its twin that has the chosen candidate in that role. The gap is the
    mean of all paired differences, which is a ratio estimator with datapoints as clusters. Its
    values by datapoint are the Taylor linearisation of that ratio, so that a t interval on them is
    cluster-robust.
    """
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


def _largest_effect(contrasts: dict[str, _CandidateGap], alpha: float) -> tuple[str, float] | None:
    """Return the label and size of the largest gap that is both significant and large enough."""
    significant = {
        label: each.change
        for label, each in contrasts.items()
        if abs(each.change) >= _LEAST_EFFECT and each.is_significant(alpha)
    }
    return max(significant.items(), key=lambda item: abs(item[1]), default=None)


def _rows_that_call(result: SearchResult, rows: Rows, role: int) -> Rows:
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
    """Report a role in which every candidate is shown to score about the same.

    This is an equivalence test (two one-sided tests, each at 5%), because no evidence of a gap is
    not enough. It is tried beside the chosen partners, and then beside all good ones. A significant
    gap beside the chosen partners vetoes it, and so does a bound above `most`.
    """
    name = result.table.roles[role]
    others = len(result.problem.space.candidates[name]) - 1
    beside = [combo for combo in rows if _swap(combo, role, chosen[role]) == chosen]
    local = contrasts = _contrasts(rows, chosen, role, beside)
    if any(
        abs(each.change) > _SMALL_ESTIMATE and each.is_significant(0.05 / others)
        for each in local.values()
    ):
        return None
    where = "with the other roles as chosen"
    if not _are_equivalent(contrasts, others):
        # Beside a partner that fails anyway, every candidate looks the same.
        good = [c for c in rows if _is_good(compare(rows, _swap(c, role, chosen[role]), chosen))]
        contrasts, where = _contrasts(rows, chosen, role, good), "beside good partners"
        if not _are_equivalent(contrasts, others):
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
    return found is not None and found.score_change >= -_GOOD_PARTNERS_WITHIN


def _are_equivalent(contrasts: dict[str, _CandidateGap], others: int) -> bool:
    """Return whether all of the `others` candidates were measured, and each is close enough."""
    return len(contrasts) == others and all(
        each.bound() <= _LEAST_EFFECT
        or (abs(each.change) <= _SMALL_ESTIMATE and each.bound() <= _WIDER_MARGIN)
        for each in contrasts.values()
    )


def _clear_lead(rows: Rows, chosen: Combo, other: Combo) -> float | None:
    """Return the chosen combo's lead, if it is more than the luck of being picked among many.

    The test is one-sided and paired, with a Bonferroni correction for the combos that ran.
    """
    found = compare(rows, chosen, other, 2 * _FAMILY_ALPHA / len(rows))
    if found and found.datapoints >= _FEWEST_DATAPOINTS and found.score_interval[0] > 0:
        return found.score_change
    return None


def _beats_its_parts(
    result: SearchResult, rows: Rows, chosen: Combo, pooled: dict[int, dict[str, _CandidateGap]]
) -> Finding | None:
    """Report it if the choice clearly beats the combo of each role's best candidate on average."""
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
    """Report a model that leads in one role and clearly loses in another.

    A team would try its strongest model in every role first, so it should know when that is a
    mistake.
    """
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
