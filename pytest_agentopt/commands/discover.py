"""Runs the agent as it stands on a few datapoints, to find its roles."""

from contextlib import suppress

from pytest_agentopt.commands.history import History
from pytest_agentopt.commands.spec import Command, Result
from pytest_agentopt.core.trial import Cell, Halt
from pytest_agentopt.discovery.roles import Discovery, find_roles
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.search.evidence import seeded_order

_DATAPOINTS = 5
_NO_CALL = (
    "No call to a model was seen. If the agent runs in a child process, set children=True on the "
    "marker."
)


def run(command: Command, rounds: Rounds, history: History) -> Result:
    spec = command.spec
    ids = seeded_order((each.id for each in spec.problem.datapoints), command.settings.seed)
    with suppress(Halt):
        rounds.run((Cell((), id_) for id_ in ids[:_DATAPOINTS]), "discover")
    roles = find_roles(rounds.table, PriceBook(spec.prices))
    ran = len({trial.datapoint for trial in rounds.table})
    arguments = spec.other_arguments if command.settings.include_outputs else ()
    failure = f"Discovery stopped: {rounds.halt}" if rounds.halt else "" if roles else _NO_CALL
    discovery = Discovery(roles, ran, arguments) if roles else None
    return Result(command.report(rounds, discovery=discovery, failure=failure))
