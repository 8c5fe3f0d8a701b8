"""Searches once for a group, and gives each eval its side of the result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from pytest_agentopt.core.problem import Combo, Problem
from pytest_agentopt.core.summary import summarise, summarise_combo
from pytest_agentopt.core.text import listed
from pytest_agentopt.core.trial import Cell, Ending
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.search.current import Side
from pytest_agentopt.search.group.problem import joint_problem, merged
from pytest_agentopt.search.group.trials import JointTrials
from pytest_agentopt.search.loop import Propose, run_search
from pytest_agentopt.search.plan import SearchPlan
from pytest_agentopt.search.result import Progress, SearchResult
from pytest_agentopt.search.unmeasured import doubts


def check_group(plan: SearchPlan, members: Sequence[Problem]) -> None:
    if plan.holdout:
        raise AgentoptError(f"group {members[0].group!r}: a group's search takes no holdout")
    plan.check(joint_problem(members))


def search_group(
    plan: SearchPlan,
    sides: Sequence[Side],
    *,
    locked: Sequence[Mapping[str, str]] = (),
    warm: Sequence[Iterable[Cell]],
    propose: Propose | None = None,
    watch: Callable[[Progress], None] | None = None,
) -> list[SearchResult]:
    problem = joint_problem([side.problem for side in sides])
    trials = JointTrials(problem, sides, plan.seed)
    incumbent = merged(locked, problem.space) if locked else None
    joint = run_search(
        plan,
        problem,
        trials.rounds,
        incumbent=incumbent,
        warm=trials.cells_within(warm),
        propose=propose,
        watch=watch,
        sides=sides,
    )
    for side in sides:
        joint = _doubted(joint, side, incumbent)
    first, *others = (_side_of(joint, side, sides) for side in sides)
    return [first, *(replace(each, proposal_spent_usd=0.0) for each in others)]


def _doubted(joint: SearchResult, side: Side, incumbent: Combo | None) -> SearchResult:
    """Only an eval's own trials show an outage, a failing judge or a role that was never called."""
    if joint.chosen is None or joint.ending is not Ending.COMPLETE:
        return joint
    roles, table, name = joint.problem.space.roles, side.rounds.table, side.problem.name
    chosen = side.part(joint.chosen, roles)
    winner = summarise_combo(chosen, table.row(chosen).values()).standing
    flaw, rival = doubts(side.problem, table, winner, incumbent and side.part(incumbent, roles))
    if not (flaw or rival):
        return joint
    joint = replace(joint, confidence=None)
    if joint.current:
        joint = replace(joint, current=replace(joint.current, stays=False))
    if flaw:
        return replace(joint, chosen=None, why=f"In {name}: {flaw}")
    return replace(joint, unmeasured_rival=f"In {name}: {rival}")


def _side_of(joint: SearchResult, side: Side, sides: Sequence[Side]) -> SearchResult:
    roles, rounds = joint.problem.space.roles, side.rounds
    chosen = None if joint.chosen is None else side.part(joint.chosen, roles)
    current = None
    if joint.current:
        combo = side.part(joint.current.combo, roles)
        current = replace(joint.current, combo=combo, table=rounds.of(combo).table)
    names = listed(each.problem.name for each in sides)
    return replace(
        joint,
        problem=side.problem,
        table=rounds.table,
        rounds=tuple(rounds.history),
        combos=summarise(rounds.table, stopped=rounds.stopped),
        chosen=chosen,
        why=f"One search served the group {joint.problem.name} ({names}), by the mean over its "
        f"evals. {joint.why}",
        nearest=joint.nearest and side.part(joint.nearest, roles),
        classes={},
        refused=dict(rounds.refused),
        ruled_out={},
        current=current,
        group=joint,
    )
