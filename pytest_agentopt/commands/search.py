"""Searches for the best combo, fits a policy if asked to, and makes the lock entry."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_agentopt.commands.history import History
from pytest_agentopt.commands.spec import Command, Result
from pytest_agentopt.core.text import listed
from pytest_agentopt.core.trial import Ending
from pytest_agentopt.gate.baseline import Baseline
from pytest_agentopt.gate.lock_update import entry_after_search
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.rebase import must_pass_notes, rebase
from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.stops import BudgetSpent
from pytest_agentopt.policies.fit import fit_policy
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.search.current import Side
from pytest_agentopt.search.group.search import search_group
from pytest_agentopt.search.loop import run_search
from pytest_agentopt.search.result import SearchResult


def run(command: Command, rounds: Rounds, history: History) -> Result:
    problem, locked = command.spec.problem, command.locked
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
    return _concluded(command, rounds, search)


def run_group(
    commands: Sequence[Command], rounds: Sequence[Rounds], histories: Sequence[History]
) -> list[Result]:
    first = commands[0]
    assert first.plan is not None
    searches = search_group(
        first.plan,
        [Side(command.spec.problem, own) for command, own in zip(commands, rounds, strict=True)],
        locked=[each.locked.combo for each in commands if each.locked],
        warm=[each.warm_cells() for each in histories],
        propose=first.propose,
        watch=first.watcher.on_round,
    )
    results = list(map(_concluded, commands, rounds, searches))
    if not (unlocked := [each.report.problem.name for each in results if not each.entry]):
        return results
    note = f"The lockfile is unchanged, because {listed(unlocked)} of its group cannot be locked."
    return [
        x._replace(entry=None, report=replace(x.report, lock_notes=[note])) if x.entry else x
        for x in results
    ]


def _concluded(command: Command, rounds: Rounds, search: SearchResult) -> Result:
    settings, locked = command.settings, command.locked
    policy = entry = None
    if settings.policy:
        policy = fit_policy(settings.policy, search, rounds, log=settings.policy_log)
    notes = [why] if (why := command.spec.why_not_locked) else []
    if settings.lock_path and not notes:
        where, more = settings.lock_path, list[str]()
        resample = partial(_fresh_baseline, command, rounds, where, more)
        entry, notes = entry_after_search(
            search, locked, policy, lock_path=where, resample=resample
        )
        if entry and search.chosen is not None:
            notes += [
                *more,
                *must_pass_notes(command.spec.gate, rounds.table.trials_of(search.chosen)),
            ]
    report = command.report(
        rounds,
        search.proposal_spent_usd,
        search=search,
        policy=policy,
        failure=_failure_of(search, command.budget),
        lock_notes=notes,
    )
    return Result(report, entry, ending=search.ending)


def _fresh_baseline(
    command: Command, rounds: Rounds, lock_path: Path, notes: list[str], entry: LockEntry
) -> Baseline | None:
    spec = command.spec
    if spec.gate.samples == 1:
        return None
    verdict, fresh = rebase(
        spec.problem, entry, rounds, lock_path=lock_path, limits=spec.gate, phase="samples"
    )
    if fresh is None:
        why = verdict.reasons[0].text
        notes.append(f"The baseline lacks its fresh samples. {why} To measure them, rebase.")
    return fresh.baseline if fresh else None


def _failure_of(result: SearchResult, budget: Budget) -> str:
    if result.current and result.current.stays:
        return ""
    if result.ending is Ending.COMPLETE:
        return result.unmeasured_rival if result.chosen is not None else result.why
    # Spending the budget is a way to end a search. A price that it lacks is for the user to fix.
    if result.ending is Ending.BUDGET and result.chosen is not None:
        try:
            budget.check()
        except BudgetSpent:
            return ""
    return f"The search stopped: {result.ending_message}"
