"""Searches once for a group, and gives each eval its side of the result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from pytest_agentopt.core.problem import Problem
from pytest_agentopt.core.summary import summarise_combo
from pytest_agentopt.core.text import listed
from pytest_agentopt.core.trial import Cell, Ending
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.search.group.problem import joint_problem
from pytest_agentopt.search.group.side import Side
from pytest_agentopt.search.group.trials import JointTrials
from pytest_agentopt.search.loop import Propose, run_search, with_later_trials
from pytest_agentopt.search.plan import SearchPlan
from pytest_agentopt.search.result import Progress, SearchResult
from pytest_agentopt.search.target import Target
from pytest_agentopt.search.unmeasured import why_unsupported


def check_group(plan: SearchPlan, members: Sequence[Problem]) -> None:
    """Raise `AgentoptError` if these evals cannot be searched together with this plan."""
    if plan.holdout:
        raise AgentoptError(f"group {members[0].group!r}: a group's search takes no holdout")
    plan.check(joint_problem(members))


def search_group(
    plan: SearchPlan,
    sides: Sequence[Side],
    *,
    target: Target | None = None,
    warm: Sequence[Iterable[Cell]],
    propose: Propose | None = None,
    watch: Callable[[Progress], None] | None = None,
) -> SearchResult:
    """Search the evals' joint problem. `side_of` gives each eval's part of the result."""
    members = [side.problem for side in sides]
    problem = narrowed = joint_problem(members)
    if target:
        # The cap on cost is for the group's bill, so no single eval is held to it.
        for_one = target._replace(most_cost_usd=None)
        members = list(map(for_one.narrowed, members, target.least_scores))
        narrowed = target.narrowed(joint_problem(members), fmean(target.least_scores))
    trials = JointTrials(narrowed, sides, plan.seed)
    known = [
        [*stored, *(Cell(trial.combo, trial.datapoint) for trial in side.rounds.table)]
        for stored, side in zip(warm, sides, strict=True)
    ]
    warm_cells = trials.cells_within(known)
    joint = run_search(
        plan,
        problem,
        trials.rounds,
        narrowed=narrowed,
        warm=warm_cells,
        propose=propose,
        watch=watch,
    )
    for member, side in zip(members, sides, strict=True):
        joint = _checked_against(joint, side._replace(problem=member))
    return joint


def _checked_against(joint: SearchResult, side: Side) -> SearchResult:
    """Return the joint result, withdrawn or qualified if this eval's trials do not support it.

    Only an eval's own trials show an outage, a failing judge or a role that was never called.
    """
    if joint.chosen is None or joint.ending is not Ending.COMPLETE:
        return joint
    table, name = side.rounds.table, side.problem.name
    chosen = side.part(joint.chosen, joint.problem.space.roles)
    winner = summarise_combo(chosen, table.row(chosen).values()).standing
    flaw, rival = why_unsupported(side.problem, table, winner)
    if flaw:
        why = f"In {name}: {flaw}"
        return replace(joint, chosen=None, why=why, is_inconclusive=True, confidence=None)
    if rival:
        return replace(joint, unmeasured_rival=f"In {name}: {rival}", confidence=None)
    return joint


def side_of(joint: SearchResult, side: Side, sides: Sequence[Side]) -> SearchResult:
    """Return the joint result as one eval sees it, with its own roles and trials."""
    roles, names = joint.problem.space.roles, listed(each.problem.name for each in sides)
    chosen = joint.chosen and side.part(joint.chosen, roles)
    own = replace(
        joint,
        problem=side.problem,
        table=side.rounds.table,
        chosen=chosen,
        why=f"One search served the group {joint.problem.name} ({names}). {joint.why}".rstrip(),
        nearest=joint.nearest and side.part(joint.nearest, roles),
        classes={},
        ruled_out={},
        proposal_spent_usd=joint.proposal_spent_usd if side is sides[0] else 0.0,
        group=joint,
    )
    return with_later_trials(own, side.rounds, chosen)
