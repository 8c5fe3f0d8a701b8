"""Holds what a lock entry keeps under `production`, for `agentopt status` and `rollback`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from pytest_agentopt.runtime.plain_yaml import RESTORE, OneLine, Section
from pytest_agentopt.runtime.served_task import labels


@dataclass(frozen=True)
class Searched:
    """What the eval measured of a combo, or of the policy in its place. Figures are a trial's."""

    combo: Mapping[str, str]
    policy: str = ""  # The policy's kind.
    trials: int = 0
    score: float | None = None
    cost_usd: float | None = None
    most_cost_usd: float | None = None  # The highest mean cost that the trials do not rule out.
    latency_s: float | None = None
    calls: float | None = None
    errors: int | None = None  # How many of the trials raised.


@dataclass(frozen=True)
class Expected:
    """What production is compared with, and what it can go back to."""

    tolerance: float | None = None
    current: Mapping[str, str] | None = None  # The combo that savings are counted from.
    previous: Mapping[str, Any] | None = None  # What was served before the last switch.
    accepted: Mapping[str, Any] | None = None  # The evidence on which the combo was accepted.
    searched: Sequence[Searched] = ()
    prices: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # The user's own.

    def figures_of(self, combo: Mapping[str, str] | None, policy: str = "") -> Searched | None:
        return next((x for x in self.searched if (x.combo, x.policy) == (combo, policy)), None)

    def as_plain(self) -> dict[str, Any]:
        def one_line(mapping: Mapping[str, Any] | None) -> OneLine | None:
            return None if mapping is None else OneLine(mapping)

        parts = {
            "tolerance": self.tolerance,
            **{name: one_line(getattr(self, name)) for name in ("current", "previous", "accepted")},
            "searched": [
                OneLine({name: x for name, x in asdict(each).items() if x not in (None, "")})
                for each in self.searched
            ],
            "prices": {model: OneLine(rates) for model, rates in self.prices.items()} or None,
        }
        return {name: part for name, part in parts.items() if part not in (None, [])}

    @classmethod
    def from_plain(cls, section: Section) -> "Expected":
        current, previous, accepted = (
            None if section.get(name) is None else dict(section.part(name))
            for name in ("current", "previous", "accepted")
        )
        prices = section.part("prices")
        return cls(
            _number(section, "tolerance"),
            None if current is None else labels(current),
            previous,
            accepted,
            tuple(map(searched_from, section.parts("searched"))),
            {model: dict(prices.part(model)) for model in prices},
        )


def searched_from(section: Section) -> Searched:
    numbers = "trials", "score", "cost_usd", "most_cost_usd", "latency_s", "calls", "errors"
    given = {name: _number(section, name) for name in numbers if name in section}
    return Searched(labels(section.part("combo")), str(section.get("policy", "")), **given)


def _number(section: Section, name: str) -> Any:
    value = section.get(name)
    if value is not None and not (isinstance(value, int | float) and value >= 0):
        raise section.error(name, f"{name!r} must be a number, 0 or more. {RESTORE}")
    return value
