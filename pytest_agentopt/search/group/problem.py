"""Makes one problem of a group's evals.

Each of its datapoints is a bundle, which has an equal slice of every eval's datapoints.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from pytest_agentopt.core.objective import Objective, Range
from pytest_agentopt.core.problem import Combo, Datapoint, Problem, Space
from pytest_agentopt.core.text import listed
from pytest_agentopt.runtime.errors import AgentoptError

SCORE, COST, SLOW = "score", "cost", "p95 latency"
# With fewer bundles, one tiny eval would make each bundle a large part of the other evals.
_FEWEST_BUNDLES = 20


def joint_problem(members: Sequence[Problem]) -> Problem:
    """Return the problem whose means over all bundles are the means of the evals' means.

    It has no tolerance, because each eval keeps its own.
    """
    name, objectives = members[0].group, [each.objective for each in members]
    try:
        space = _joint_space(members)
        current = _joint_current(members, space)
    except AgentoptError as error:
        raise AgentoptError(f"group {name!r}: {error}") from None
    sizes = [len(each.datapoints) for each in members]
    bundles = min(max(min(sizes), _FEWEST_BUNDLES), max(sizes))
    return Problem(
        name,
        space,
        tuple(Datapoint(str(number)) for number in range(bundles)),
        Objective(
            cost_weight=fmean(each.cost_weight for each in objectives),
            latency_weight=fmean(each.latency_weight for each in objectives),
        ),
        list_prices=dict(ChainMap(*(dict(each.list_prices) for each in members))),
        description="\n\n".join(each.description for each in members if each.description),
        model_names=dict(ChainMap(*(dict(each.model_names) for each in members))),
        metric_ranges=dict(pair for each in members for pair in _limits_as_metrics(each)),
        priors=tuple(prior for each in members for prior in each.priors),
        current=current,
        group=name,
    )


def traffic_shares(members: Sequence[Problem]) -> list[float]:
    """Return each eval's weight in the group's cost, which is its share of the monthly volume.

    If no eval gives a volume they count equally. Otherwise one without adds nothing to the bill.
    """
    volumes = [each.monthly_volume or 0.0 for each in members]
    volumes = volumes if any(volumes) else [1.0] * len(members)
    return [volume / sum(volumes) for volume in volumes]


def bundled(order: Sequence[str], number: int, bundles: int) -> dict[str, int]:
    """Return the datapoints in slice `number` of `bundles` equal slices, with their weights.

    A datapoint may straddle slices. Its weight is its overlap with this one, in units of 1 /
    `bundles` of a datapoint.
    """
    start, end = number * len(order), (number + 1) * len(order)
    return {
        order[at]: min(end, (at + 1) * bundles) - max(start, at * bundles)
        for at in range(start // bundles, -(-end // bundles))
    }


def metric_name(member: Problem, measure: str) -> str:
    """Return the name under which the joint problem records one eval's measure."""
    return f"{member.name}: {measure}"


def merged(combos: Iterable[Mapping[str, str]], space: Space) -> Combo | None:
    """Return the combo that agrees with all of these partial ones, if the space has it."""
    pairs = {pair for each in combos for pair in each.items()}
    return space.find(dict(pairs)) if len(dict(pairs)) == len(pairs) else None


def _limits_as_metrics(member: Problem) -> Iterator[tuple[str, Range]]:
    """Yield an eval's constraints as limits on metrics of the joint problem.

    They apply to that eval alone, so they cannot be constraints on the group's means.
    """
    objective = member.objective
    if objective.min_score is not None:
        yield metric_name(member, SCORE), Range(low=objective.min_score)
    for measure, most in ((COST, objective.max_cost), (SLOW, objective.max_latency)):
        if most is not None:
            yield metric_name(member, measure), Range(high=most)
    for name, limits in member.metric_ranges.items():
        yield metric_name(member, f"metric {name}"), limits


def _joint_space(members: Sequence[Problem]) -> Space:
    """Return the combos of all the evals' roles that every eval allows."""
    candidates: dict[str, tuple[str, ...]] = {}
    for role in dict.fromkeys(role for each in members for role in each.space.roles):
        having = [each for each in members if role in each.space.roles]
        names = listed(each.name for each in having)
        first, *others = (each.space.candidates[role] for each in having)
        candidates[role] = tuple(x for x in first if all(x in labels for labels in others))
        if not candidates[role]:
            raise AgentoptError(f"{names} have no candidate for {role} in common")
        for label in candidates[role]:
            models = {name for each in having if (name := each.model_names.get((role, label)))}
            if len(models) > 1:
                raise AgentoptError(f"in {names}, {role}={label} stands for different models")
    params = [role for each in members for role in each.space.params]
    whole = Space(candidates, params=params)

    def suits_all(combo: Combo) -> bool:
        labels = whole.by_role(combo)
        return all(tuple(labels[role] for role in x.space.roles) in x.space for x in members)

    if not (allowed := list(filter(suits_all, whole.combos))):
        raise AgentoptError("no combo passes the `where` of every eval")
    return whole if len(allowed) == len(whole) else Space(candidates, params=params, only=allowed)


def _joint_current(members: Sequence[Problem], space: Space) -> Combo | None:
    """Return the group's current combo, which must agree with that of each eval."""
    if named := [each.space.by_role(each.current) for each in members if each.current]:
        fixed = {role: labels[0] for role, labels in space.candidates.items() if len(labels) == 1}
        if (combo := merged([fixed, *named], space)) is None:
            raise AgentoptError(
                "the evals' `current` must agree, cover every role of the group, and be among "
                "the candidates that they share"
            )
        return combo
    varied = [each for each in members if each.space.roles]
    return () if varied and all(each.current == () for each in varied) else None
