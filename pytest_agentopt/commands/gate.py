"""Runs what is locked, or its challenger: to judge it, or to make the result its baseline."""

from collections.abc import Container
from dataclasses import replace
from typing import Any

from pytest_agentopt.commands.explanations import explain
from pytest_agentopt.commands.history import History
from pytest_agentopt.commands.past_runs import commit_at
from pytest_agentopt.commands.spec import Command, CommandResult
from pytest_agentopt.core.flakiness import has_passed
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.gate.locked_run import as_it_is_served
from pytest_agentopt.gate.locking.challenger import accepted, evidence_note
from pytest_agentopt.gate.locking.update import what_changed
from pytest_agentopt.gate.rebase import rebase
from pytest_agentopt.gate.run import run_gate
from pytest_agentopt.gate.verdict import Cause, Verdict
from pytest_agentopt.report.views.verdict_text import verdict_text
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError

_OF_THE_CHANGE = (Cause.REGRESSION, Cause.HARD_LIMIT, Cause.MUST_PASS)


def run(command: Command, rounds: Rounds, history: History) -> CommandResult:
    """Gate, rebase or accept, as the mode says. Only the last two give an entry to lock."""
    spec, settings, locked, entry = command.spec, command.settings, command.locked, None
    where: dict[str, Any] = {"lock_path": settings.lock_path, "node_id": command.typed_id}
    if locked and spec.pins:
        locked = replace(locked, combo={**locked.combo, **spec.pins}, policy=None)
        locked = replace(locked, swaps=spec.problem.swaps, children=spec.problem.children)
    if settings.mode == "accept":
        assert locked is not None
        assert settings.lock_path is not None
        if spec.why_not_locked:
            raise AgentoptError(spec.why_not_locked)
        locked = accepted(locked, spec.problem, settings.lock_path)
    problem, served, own_rounds = spec.problem, locked, rounds
    if locked:
        problem, served, own_rounds = as_it_is_served(problem, locked, rounds)
    if settings.mode == "gate":
        where |= {"evals_in_run": command.evals_in_run, "buys": settings.cache != "only"}
        if spec.gate.pass_early and settings.lock_path:
            where["commit"] = commit_at(settings.lock_path.parent)["commit"] or ""
        verdict = run_gate(problem, spec.gate, served, own_rounds, **where)
        if settings.include_outputs and served and served.baseline:
            worst = _worst_trials(verdict, spec.gate.must_pass, own_rounds.table)
            verdict = replace(verdict, explanations=explain(settings, served.baseline, worst))
    elif spec.pins:
        raise AgentoptError(spec.why_not_locked)
    else:
        where |= {"limits": spec.gate, "mode": settings.mode}
        where["accepts_a_fall"] = settings.accepts_a_fall
        verdict, entry = rebase(spec.problem, locked, rounds, **where)
    said = "" if verdict.passed else verdict_text(verdict, include_outputs=settings.include_outputs)
    report = replace(command.report(own_rounds, verdict=verdict, failure=said), problem=problem)
    if entry and settings.mode == "accept" and settings.lock_path:
        notes = what_changed(command.locked, entry, settings.lock_path.name)
        report = replace(report, lock_notes=[*notes, evidence_note(entry)])
    return CommandResult(report, entry)


def _worst_trials(verdict: Verdict, must_pass: Container[str], table: TrialTable) -> list[Trial]:
    """Return a trial to explain for each datapoint that got worse, if the change is to blame.

    Those in `must_pass` come first, and then those that are broken.
    """
    if not any(reason.cause in _OF_THE_CHANGE for reason in verdict.reasons):
        return []
    by_id = {trial.rerun_id: trial for trial in table}
    worse = sorted(
        (by_id[flip.rerun_id] for flip in verdict.flips if flip.after < flip.before),
        key=lambda trial: trial.datapoint not in verdict.broken,
    )
    required = [
        x for x in table if x.datapoint in must_pass and x.is_evidence and not has_passed(x)
    ]
    first: dict[str, Trial] = {}
    for trial in (*required, *worse):
        first.setdefault(trial.datapoint, trial)
    return list(first.values())
