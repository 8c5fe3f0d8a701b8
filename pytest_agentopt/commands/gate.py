"""Runs what is locked: to judge it, or to make the result its baseline."""

from dataclasses import replace
from typing import Any

from pytest_agentopt.commands.history import History
from pytest_agentopt.commands.spec import Command, Result
from pytest_agentopt.gate.rebase import rebase
from pytest_agentopt.gate.run import run_gate
from pytest_agentopt.report.views.verdict_text import verdict_text
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError


def run(command: Command, rounds: Rounds, history: History) -> Result:
    spec, settings, locked, entry = command.spec, command.settings, command.locked, None
    where: dict[str, Any] = {"lock_path": settings.lock_path, "node_id": command.typed_id}
    if locked and spec.pins:
        locked = replace(locked, combo={**locked.combo, **spec.pins}, policy=None)
        locked = replace(locked, swaps=spec.problem.swaps, children=spec.problem.children)
    if settings.mode == "gate":
        where |= {"evals_in_run": command.evals_in_run, "buys": settings.cache != "only"}
        verdict = run_gate(spec.problem, spec.gate, locked, rounds, **where)
    elif spec.pins:
        raise AgentoptError(spec.why_not_locked)
    else:
        verdict, entry = rebase(spec.problem, locked, rounds, limits=spec.gate, **where)
    said = "" if verdict.passed else verdict_text(verdict, include_outputs=settings.include_outputs)
    return Result(command.report(rounds, verdict=verdict, failure=said), entry)
