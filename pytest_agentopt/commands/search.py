"""Searches for the best combo, fits a policy if asked to, and makes the lock entry."""

from pytest_agentopt.commands.history import History
from pytest_agentopt.commands.spec import Command, Result
from pytest_agentopt.core.trial import Ending
from pytest_agentopt.gate.lock_update import entry_after_search
from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.stops import BudgetSpent
from pytest_agentopt.policies.fit import fit_policy
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.search.loop import run_search
from pytest_agentopt.search.result import SearchResult


def run(command: Command, rounds: Rounds, history: History) -> Result:
    problem, settings, locked = command.spec.problem, command.settings, command.locked
    assert command.plan is not None
    search = run_search(
        command.plan,
        problem,
        rounds,
        incumbent=problem.space.find(locked.combo) if locked else None,
        warm=history.warm_cells(),
        propose=command.propose,
        watch=command.watcher.on_round,
    )
    policy = entry = None
    if settings.policy:
        policy = fit_policy(settings.policy, search, rounds, log=settings.policy_log)
    notes = [why] if (why := command.spec.why_not_locked) else []
    if settings.lock_path and not notes:
        entry, notes = entry_after_search(search, locked, policy, lock_path=settings.lock_path)
    report = command.report(
        rounds,
        search.proposal_spent_usd,
        search=search,
        policy=policy,
        failure=_failure_of(search, command.budget),
        lock_notes=notes,
    )
    return Result(report, entry, ending=search.ending)


def _failure_of(result: SearchResult, budget: Budget) -> str:
    if result.ending is Ending.COMPLETE:
        return result.unmeasured_rival if result.chosen is not None else result.why
    # Spending the budget is a way to end a search. A price that it lacks is for the user to fix.
    if result.ending is Ending.BUDGET and result.chosen is not None:
        try:
            budget.check()
        except BudgetSpent:
            return ""
    return f"The search stopped: {result.ending_message}"
