"""Takes evals through a command, and does it again if their trials disturbed each other."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module

from pytest_agentopt.commands import search
from pytest_agentopt.commands.history import History
from pytest_agentopt.commands.spec import Command, CommandResult
from pytest_agentopt.core.prior import prior_from
from pytest_agentopt.core.text import listed
from pytest_agentopt.core.trial import Ending, Halt, Trial
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError


def run_commands(commands: Sequence[Command]) -> list[CommandResult]:
    """Run the command of one eval or of a group, which is searched as one and locked together.

    If an eval's trials disturbed each other by overlapping, the command is run again with those
    trials one at a time.
    """
    results, halts = _run_once(commands)
    serial: set[int] = set()
    while overlapped := _overlapped(halts) - serial:
        for at in overlapped:
            commands[at].go_serial(str(halts[at]))
        serial |= overlapped
        again, halts = _run_once(commands)
        pairs = zip(again, results, strict=True)
        results = [new._replace(report=new.report.after(old.report)) for new, old in pairs]
    return _locked_together(results)


def _overlapped(halts: Sequence[Halt | None]) -> set[int]:
    return {at for at, halt in enumerate(halts) if halt and halt.ending is Ending.OVERLAP}


def _locked_together(results: list[CommandResult]) -> list[CommandResult]:
    """Return the results, with no lock entries unless every eval of the group has one."""
    if not (unlocked := [each.report.problem.name for each in results if not each.entry]):
        return results
    note = f"The lockfile is unchanged, because {listed(unlocked)} of its group cannot be locked."
    return [
        x._replace(entry=None, report=x.report.unlocked(note)) if x.entry else x for x in results
    ]


def _run_once(commands: Sequence[Command]) -> tuple[list[CommandResult], list[Halt | None]]:
    """Run the commands once, and return their results and what halted each one's trials."""
    histories = [History(each.settings, each.spec.problem, each.note) for each in commands]
    commands = list(map(_with_priors, commands, histories))
    rounds = list(map(_rounds_for, commands, histories))
    first, mode = commands[0], commands[0].settings.mode
    # Each mode but search has a module of its own name, which is loaded only when it is used. A
    # rebase and an accept share the gate's.
    module = import_module(f"{__package__}.{'gate' if mode in ('rebase', 'accept') else mode}")
    first.watcher.begin(
        first.spec.problem.group if commands[1:] else first.spec.problem.name, rounds
    )
    try:
        if mode == "search":
            results = search.run(commands, rounds, histories)
        else:
            results = list(map(module.run, commands, rounds, histories))
    except (KeyboardInterrupt, AgentoptError) as error:
        results = [
            CommandResult(command.report(own, failure=str(error) or "interrupted"), error=error)
            for command, own in zip(commands, rounds, strict=True)
        ]
    finally:
        first.watcher.end()
        for history in histories:
            history.close()
    halts = [each.halt or each.of(()).halt for each in rounds]
    endings = (each.halt.ending if each.halt else None for each in rounds)
    return [x._replace(ending=y or x.ending) for x, y in zip(results, endings, strict=True)], halts


def _with_priors(command: Command, history: History) -> Command:
    """Return the command with a prior from each eval that its marker's `prior` names."""
    problem = command.spec.problem
    for name in command.spec.prior_evals:
        table = command.tables_so_far.get(name)
        if prior := history.prior(name) or (prior_from(name, table) if table else None):
            problem = replace(problem, priors=(*problem.priors, prior))
        else:
            command.note(f"{problem.name}: {name} has no trials yet, so it gave no prior.")
    return replace(command, spec=replace(command.spec, problem=problem))


def _rounds_for(command: Command, history: History) -> Rounds:
    def on_trial(trial: Trial) -> None:
        history.keep(trial)
        command.on_trial(trial)

    problem = command.spec.problem
    return Rounds(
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
