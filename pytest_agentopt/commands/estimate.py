"""Reports the trials, money and time that a search would take."""

from dataclasses import replace

from pytest_agentopt.commands.history import History
from pytest_agentopt.commands.rehearsal import estimate_search
from pytest_agentopt.commands.spec import Command, CommandResult
from pytest_agentopt.core.text import count
from pytest_agentopt.rounds.rounds import Rounds


def run(command: Command, rounds: Rounds, history: History) -> CommandResult:
    assert command.plan is not None
    in_flight = command.settings.concurrency * command.processes
    estimate = estimate_search(
        command.plan,
        command.spec.problem,
        rounds,
        history.table(),
        in_flight,
        history.grading_usd(),
    )
    if (samples := command.spec.gate.samples) > 1:
        trials = count(samples * len(command.spec.problem.datapoints), "more trial")
        note = f"The baseline's samples are not counted: {trials} of the winner."
        estimate = replace(estimate, notes=(*estimate.notes, note))
    return CommandResult(command.report(rounds, estimate=estimate, failure=str(rounds.halt or "")))
