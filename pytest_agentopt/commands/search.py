"""Searches one eval or a group, and turns each eval's conclusion into a report and a lock entry."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from pytest_agentopt.commands.history import History
from pytest_agentopt.commands.spec import Command, CommandResult
from pytest_agentopt.core.trial import Ending
from pytest_agentopt.decision.procedure import PolicyRequest, search_and_decide
from pytest_agentopt.decision.result import Advice, Conclusion
from pytest_agentopt.decision.searcher import Searcher
from pytest_agentopt.gate.baseline import Baseline, repeats_for_a_baseline
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.locking.update import entry_after_search
from pytest_agentopt.gate.reasons import pytest_words
from pytest_agentopt.gate.rebase import must_pass_notes, rebase
from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.stops import BudgetSpent
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.policy.policy_file import read_locked_policy
from pytest_agentopt.search.group.side import Side
from pytest_agentopt.search.result import SearchResult


def run(
    commands: Sequence[Command], rounds: Sequence[Rounds], histories: Sequence[History]
) -> list[CommandResult]:
    first = commands[0]
    assert first.plan is not None
    sides = [Side(each.spec.problem, own) for each, own in zip(commands, rounds, strict=True)]
    warm = [each.warm_cells() for each in histories]
    conclusions = search_and_decide(
        Searcher(first.plan, sides, warm, first.propose, first.watcher.on_round),
        locked=[each.locked.combo for each in commands if each.locked],
        samples=list(map(_samples, commands)),
        policy=_policy_request(first),
    )
    typed_ids = [each.typed_id for each in commands]
    return [
        _result(command, own, conclusion, typed_ids)
        for command, own, conclusion in zip(commands, rounds, conclusions, strict=True)
    ]


def _samples(command: Command) -> range:
    """Return the repeats of the baseline's fresh samples. A run that locks nothing buys none."""
    spec = command.spec
    if spec.gate.samples == 1 or spec.why_not_locked or not command.settings.lock_path:
        return range(0)
    return repeats_for_a_baseline(spec.problem, spec.gate.samples)


def _policy_request(command: Command) -> PolicyRequest | None:
    """Return the policy that was asked for, with the locked one if its file can be read."""
    settings, locked, document = command.settings, command.locked, None
    if not settings.policy:
        return None
    if locked and locked.policy and settings.lock_path:
        with suppress(AgentoptError):  # A new search is how a lost or damaged file is replaced.
            _, document = read_locked_policy(locked.policy, settings.lock_path)
    return PolicyRequest(settings.policy, settings.policy_log, document)


def _result(
    command: Command, rounds: Rounds, conclusion: Conclusion, typed_ids: Sequence[str]
) -> CommandResult:
    lock_path, search, entry = command.settings.lock_path, conclusion.search, None
    notes, next_command = [why] if (why := command.spec.why_not_locked) else [], ""
    if lock_path and not notes:
        more: list[str] = []
        resample = partial(_fresh_baseline, command, rounds, lock_path, more)
        entry, notes = entry_after_search(
            conclusion, command.locked, lock_path=lock_path, resample=resample
        )
        if entry:
            notes += [*more, *must_pass_notes(command.spec.gate, conclusion.chosen_trials)]
            is_unproven = conclusion.decision and conclusion.decision.advice is Advice.UNPROVEN
            flag = "--agentopt-accept" if is_unproven else "--agentopt-gate"
            next_command = shlex.join([*pytest_words(typed_ids, lock_path), flag])
    report = command.report(
        rounds,
        search.proposal_spent_usd,
        search=search,
        policy=conclusion.fitted_policy,
        current=conclusion.current,
        decision=conclusion.decision,
        group_decision=conclusion.group_decision,
        failure=_failure_of(search, command.budget),
        lock_notes=notes,
        next_command=next_command,
    )
    return CommandResult(report, entry, ending=search.ending)


def _fresh_baseline(
    command: Command, rounds: Rounds, lock_path: Path, notes: list[str], entry: LockEntry
) -> Baseline | None:
    """Return a baseline of fresh samples if the marker wants one. A failure adds to `notes`."""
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
    """Return why the search fails its verdict, or an empty string if it passes."""
    if result.ending is Ending.COMPLETE:
        return result.unmeasured_rival or (result.why if result.chosen is None else "")
    # Spending the budget is a way to end a search. A price that it lacks is for the user to fix.
    if result.ending is Ending.BUDGET and result.chosen is not None:
        try:
            budget.check()
        except BudgetSpent:
            return ""
    return f"The search stopped: {result.ending_message}"
