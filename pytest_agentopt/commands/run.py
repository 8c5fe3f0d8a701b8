"""Takes an eval through a command, and does it again if its trials disturbed each other."""

from importlib import import_module

from pytest_agentopt.commands.history import History
from pytest_agentopt.commands.spec import Command, Result
from pytest_agentopt.core.trial import Ending, Halt, Trial
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError


def run_command(command: Command) -> Result:
    result, halt = _run_once(command)
    if halt and halt.ending is Ending.OVERLAP:
        command.go_serial(str(halt))
        again, _ = _run_once(command)
        return again._replace(report=again.report.after(result.report))
    return result


def _run_once(command: Command) -> tuple[Result, Halt | None]:
    problem = command.spec.problem
    history = History(command.settings, problem, command.note)

    def on_trial(trial: Trial) -> None:
        history.keep(trial)
        command.on_trial(trial)

    rounds = Rounds(
        problem.space,
        command.execute,
        repeats=problem.repeats,
        on_trial=on_trial,
        groups=command.spec.groups,
        datapoints=problem.datapoints,
        has_budget=command.budget.limit_usd is not None,
        processes=command.processes,
        on_progress=command.watcher.on_trial,
    )
    mode = command.settings.mode
    module = import_module(f"{__package__}.{'gate' if mode == 'rebase' else mode}")
    command.watcher.begin(problem, rounds)
    try:
        result: Result = module.run(command, rounds, history)
    except (KeyboardInterrupt, AgentoptError) as error:
        result = Result(command.report(rounds, failure=str(error) or "interrupted"), error=error)
    finally:
        command.watcher.end()
        history.close()
    return result._replace(ending=rounds.halt.ending if rounds.halt else result.ending), rounds.halt
