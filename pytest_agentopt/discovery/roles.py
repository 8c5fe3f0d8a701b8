"""Describes an agent's roles, each with its calls and the models that could take it over."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.trial import CandidateCheck, Trial
from pytest_agentopt.discovery.grouping import roles_among
from pytest_agentopt.discovery.names import name_for
from pytest_agentopt.metering.pricing.cheaper import cheaper_than
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.runtime.swap.matching import Asked, Match
from pytest_agentopt.wire.outcome import CallStatus


@dataclass(frozen=True)
class DiscoveredRole:
    """One role that discovery found."""

    name: str
    match: Match  # Its entry for `swap`.
    calls: int
    cost_usd: float | None  # The total of those calls, or None if any cost is unknown.
    models: Sequence[str]  # The models that the agent asks for.
    # It is false for embeddings, which get no candidates: an index made with one embedding model is
    # no use to another.
    generates_text: bool
    datapoint: str  # The id of a datapoint that calls it.
    to_check: Sequence[tuple[str, ...]]  # The cheaper models to try on one of its requests.
    cheaper: Sequence[str] = ()  # The cheaper models that answered that request.
    left_out: Mapping[str, str] = field(default_factory=dict)  # Why each of the others is left out.

    @property
    def check(self) -> CandidateCheck:
        return CandidateCheck(self.name, tuple(self.match.items()), tuple(self.to_check))

    def after(self, probe: Trial | None) -> "DiscoveredRole":
        """Return the role with the results of the trial that tried its cheaper models."""
        own = [each for each in probe.checked if each.role == self.name] if probe else []
        return replace(
            self,
            cheaper=[each.model for each in own if not each.problem],
            left_out={each.model: each.problem for each in own if each.problem},
        )


@dataclass(frozen=True)
class Discovery:
    """The roles that were found, and how many datapoints were run to find them."""

    roles: Sequence[DiscoveredRole]
    datapoints: int
    other_arguments: Sequence[str] = ()  # The marker's other arguments, as they are written there.
    check_usd: float = 0.0  # What trying the candidates cost.


def find_roles(
    trials: Iterable[Trial], prices: PriceBook, texts: Mapping[str, Sequence[str]]
) -> list[DiscoveredRole]:
    """Return the roles in the trials' calls.

    `texts` has each datapoint's own texts, which are no part of any role's instructions.
    """
    calls = [
        (trial.datapoint, _without(call.asked, texts.get(trial.datapoint, ())), call)
        for trial in trials
        for call in trial.agent_calls
        if call.asked
    ]
    roles: dict[str, DiscoveredRole] = {}
    for match, own in roles_among((datapoint, asked) for datapoint, asked, _ in calls):
        kinds = set(own)
        others = list({asked: None for _, asked, _ in calls if asked not in kinds})
        made = [call for _, asked, call in calls if asked in kinds]
        name = name_for(own, others, roles)
        roles[name] = DiscoveredRole(
            name,
            match,
            sum(call.status is not CallStatus.FAILED for call in made),
            _total(made),
            list(dict.fromkeys(asked.model for asked in own if asked.model)),
            own[0].generates_text,
            next(datapoint for datapoint, asked, _ in calls if asked in kinds),
            cheaper_than(made[0], prices) if own[0].generates_text else (),
        )
    return list(roles.values())


def _without(asked: Asked, texts: Sequence[str]) -> Asked:
    """Put a number in each text's place, since no match is made of a word that has a digit."""
    user = asked.user
    for text in sorted((" ".join(each.split()) for each in texts), key=len, reverse=True):
        user = re.sub(rf"(?<!\w){re.escape(text)}(?!\w)", "0", user) if text else user
    return asked._replace(user=user)


def _total(calls: Sequence[Call]) -> float | None:
    costs = [call.cost_usd for call in calls if call.cost_usd is not None]
    return sum(costs) if len(costs) == len(calls) else None
