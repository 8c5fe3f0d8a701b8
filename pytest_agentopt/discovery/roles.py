"""An agent's roles, each with its share of the calls and the models that could take it over."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.discovery.grouping import roles_among
from pytest_agentopt.discovery.names import name_for
from pytest_agentopt.metering.pricing.cheaper import cheaper_than
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.runtime.swap.matching import Match
from pytest_agentopt.wire.outcome import CallStatus


@dataclass(frozen=True)
class Role:
    name: str
    match: Match  # Its entry for `swap`.
    calls: int
    cost_usd: float | None  # Of all those calls.
    models: Sequence[str]  # Those that the agent asks for.
    cheaper: Sequence[str]
    generates_text: bool  # An index made with one embedding model is no use to another.


@dataclass(frozen=True)
class Discovery:
    roles: Sequence[Role]
    datapoints: int
    other_arguments: Sequence[str] = ()  # Of the marker, as they are written there.


def find_roles(trials: Iterable[Trial], prices: PriceBook) -> list[Role]:
    calls = [(t.datapoint, c.asked, c) for t in trials for c in t.agent_calls if c.asked]
    roles: dict[str, Role] = {}
    for match, own in roles_among((datapoint, asked) for datapoint, asked, _ in calls):
        kinds = set(own)
        others = list({asked: None for _, asked, _ in calls if asked not in kinds})
        made = [call for _, asked, call in calls if asked in kinds]
        name = name_for(own, others, roles)
        roles[name] = Role(
            name,
            match,
            sum(call.status is not CallStatus.FAILED for call in made),
            _total(made),
            list(dict.fromkeys(asked.model for asked in own if asked.model)),
            cheaper_than(made[0], prices) if own[0].generates_text else (),
            own[0].generates_text,
        )
    return list(roles.values())


def _total(calls: Sequence[Call]) -> float | None:
    costs = [call.cost_usd for call in calls if call.cost_usd is not None]
    return sum(costs) if len(costs) == len(calls) else None
