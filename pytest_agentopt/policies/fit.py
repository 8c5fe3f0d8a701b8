"""Fits a policy after a search: checks the input, runs the missing trials, and cross-validates."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_agentopt.core.problem import Combo, Problem
from pytest_agentopt.core.trial import Ending
from pytest_agentopt.policies.logged_decisions import LoggedDecision, read_log
from pytest_agentopt.policies.result import PolicyResult
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.search.result import SearchResult

KINDS = ("router", "cascade")
DEFAULT_TOLERANCE = 0.01  # A policy may lose this much score where the eval's tolerance is 0.
FEWEST_DATAPOINTS = 40  # This leaves about 32 to fit on when a fifth is held out.


def check_policy(kind: str, problem: Problem, log: Path | None = None) -> None:
    """Refuse an eval that lacks what the policy reads, before money is spent."""
    if kind not in KINDS:
        raise AgentoptError(unknown_name("policy", kind, KINDS))
    textless = [each.id for each in problem.datapoints if each.prompt is None]
    if kind == "router" and textless:
        raise AgentoptError(
            f"a router reads each datapoint's text, and {len(textless)} of {problem.name}'s "
            f"{len(problem.datapoints)} have none, such as {textless[0]!r}. Name the field in the "
            'marker: prompt="question".'
        )
    if log is not None:
        read_log(log)


def policy_tolerance(problem: Problem) -> float:
    return problem.objective.tolerance or DEFAULT_TOLERANCE


def fit_policy(
    kind: str, result: SearchResult, rounds: Rounds, log: Path | None = None
) -> PolicyResult:
    """Fit a router or a cascade, and return how it does on held-out datapoints.

    This never raises `Halt`. It uses the trials that there are, or the result says what is missing.
    """
    # NumPy and SciPy are not needed to refuse bad input.
    from pytest_agentopt.policies.complete_rows import complete_rows
    from pytest_agentopt.policies.held_out import cross_validate
    from pytest_agentopt.policies.learner import Learner

    problem = result.problem
    tolerance = policy_tolerance(problem)
    spent_before = rounds.spent_usd
    notes: list[str] = []
    try:
        chosen = _combo_to_beat(kind, result)
        logged = [] if log is None else _logged(kind, log, problem, notes)
        combos, datapoints = complete_rows(kind, result, chosen, rounds, FEWEST_DATAPOINTS, notes)
        learner = Learner(kind, problem, rounds.table, combos, tolerance, logged)
        fitted = cross_validate(learner, datapoints, chosen, rounds, result.seed)
    except AgentoptError as error:
        fitted = PolicyResult(kind, pays=False, why=f"No {kind} was fitted: {error}")
    spent = rounds.spent_usd - spent_before
    return replace(fitted, tolerance=tolerance, spent_usd=spent, notes=(*notes, *fitted.notes))


def _combo_to_beat(kind: str, result: SearchResult) -> Combo:
    """Return the search's chosen combo, or raise if the search cannot support a policy."""
    if result.ending is not Ending.COMPLETE:
        raise AgentoptError(f"the search did not finish ({result.ending}).")
    if result.chosen is None:
        raise AgentoptError("the search chose no combo.")
    count = len(result.problem.datapoints)
    if count < FEWEST_DATAPOINTS:
        raise AgentoptError(
            f"fitting a {kind} and scoring it on other datapoints needs at least "
            f"{FEWEST_DATAPOINTS}, and there are {count}. Add {FEWEST_DATAPOINTS - count} more; "
            "a faint signal takes a thousand or so."
        )
    return result.chosen


def _logged(kind: str, path: Path, problem: Problem, notes: list[str]) -> Sequence[LoggedDecision]:
    """Return the logged decisions that this kind of policy can learn from."""
    log = read_log(path)
    # A logged copy of a datapoint would be fitted on while that datapoint is held out.
    prompts = {each.prompt for each in problem.datapoints}
    logged = [
        each
        for each in log.usable(problem.space.roles, problem.name)
        if each.text not in prompts and (kind == "router" or (each.explored and each.attempts))
    ]
    needs = "a score" if kind == "router" else "an outcome and every stage's answer"
    notes.append(f"{path.name} adds {len(logged):,} new queries with {needs}.")
    if log.torn_lines:
        notes.append(f"Unfinished lines of {path.name} that were left out: {log.torn_lines:,}.")
    return logged
