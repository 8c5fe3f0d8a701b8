"""Runs the agent as it stands on a few datapoints, to find its roles."""

from contextlib import suppress

from pytest_agentopt.commands.history import History
from pytest_agentopt.commands.spec import Command, CommandResult
from pytest_agentopt.core.trial import Cell, Halt, Job
from pytest_agentopt.discovery.roles import Discovery, find_roles
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.rounds.rounds import Rounds

_NO_CALL = (
    "No call to a model was seen. If the agent runs in a child process, set children=True on the "
    "marker."
)


def run(command: Command, rounds: Rounds, history: History) -> CommandResult:
    """Find the agent's roles, and try cheaper models on a request of each."""
    spec = command.spec
    with suppress(Halt):
        rounds.run((Cell((), id_) for id_ in spec.to_discover), "discover")
    roles = find_roles(rounds.table, PriceBook(spec.prices), spec.to_discover)
    spent = rounds.spent_usd
    # One trial of each role runs again from the cache, and tries the candidates on its calls.
    for id_ in dict.fromkeys(role.datapoint for role in roles if role.to_check):
        checks = tuple(role.check for role in roles if role.datapoint == id_ and role.to_check)
        probe = rounds.probe(Job((), id_, checks=checks))
        roles = [role.after(probe) if role.datapoint == id_ else role for role in roles]
    ran = len({trial.datapoint for trial in rounds.table})
    arguments = spec.other_arguments if command.settings.include_outputs else ()
    failure = f"Discovery stopped: {rounds.halt}" if rounds.halt else "" if roles else _NO_CALL
    discovery = Discovery(roles, ran, arguments, rounds.spent_usd - spent) if roles else None
    return CommandResult(command.report(rounds, discovery=discovery, failure=failure))
