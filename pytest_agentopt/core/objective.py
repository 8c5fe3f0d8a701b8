"""Defines what the user wants from a combo, and the order of preference that follows from it."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from math import inf, isfinite
from numbers import Real
from typing import Any, NamedTuple

from pytest_agentopt.runtime.combo import Combo
from pytest_agentopt.runtime.errors import AgentoptError

ROUNDING = 1e-9
"""Means that differ by less than this are tied, because a sum of floats depends on its order."""

_SHARES = ("tolerance", "min_score")  # These settings are on the score's scale of 0 to 1.


class Standing(NamedTuple):
    """A combo's estimated results over the whole dataset. `None` means unknown.

    The cost and the latency are means for one datapoint.
    """

    combo: Combo
    score: float
    cost_usd: float | None
    latency_s: float | None
    latency_p95_s: float | None


class Range(NamedTuple):
    """The limits within which a metric's mean has to be."""

    low: float = -inf
    high: float = inf


@dataclass(frozen=True)
class Objective:
    """The marker's settings that say which combo is best. `choose` has the rule."""

    tolerance: float = 0.0  # How much score may be given up for a cheaper combo.
    min_score: float | None = None  # A floor on the mean score.
    max_cost: float | None = None  # A limit on the mean USD for one datapoint.
    max_latency: float | None = None  # A limit on the 95th percentile of latency, in seconds.
    cost_weight: float = 0.0  # The score that one USD a datapoint is worth.
    latency_weight: float = 0.0  # The score that one second of mean latency is worth.

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            checked = field.default if value is None else _checked(field.name, value)
            object.__setattr__(self, field.name, checked)

    @classmethod
    def taken_from(cls, settings: dict[str, Any]) -> "Objective":
        """Build an objective from `settings`, and remove the keys that it used from them."""
        return cls(**{key: settings.pop(key) for key in OBJECTIVE_FIELDS if key in settings})

    @property
    def needs_cost(self) -> bool:
        return bool(self.tolerance or self.cost_weight) or self.max_cost is not None

    @property
    def needs_latency(self) -> bool:
        return bool(self.latency_weight) or self.max_latency is not None

    @property
    def has_constraints(self) -> bool:
        return any(x is not None for x in (self.min_score, self.max_cost, self.max_latency))

    @property
    def weighted(self) -> bool:
        return bool(self.cost_weight or self.latency_weight)

    def utility(
        self, score: float, cost_usd: float | None, latency_s: float | None
    ) -> float | None:
        """Return the score less the weighted cost and latency, or None if either is missing.

        An unknown cost or latency does not matter if its weight is zero.
        """
        if (self.cost_weight and cost_usd is None) or (self.latency_weight and latency_s is None):
            return None
        return score - self.cost_weight * (cost_usd or 0) - self.latency_weight * (latency_s or 0)

    def merit(self, standing: Standing) -> float:
        """Return the combo's utility for ranking. An unknown utility ranks last."""
        utility = self.utility(standing.score, standing.cost_usd, standing.latency_s)
        return -inf if utility is None else utility

    def unknowns(self, standing: Standing) -> list[str]:
        """Return which of "cost" and "latency" this objective needs and the standing lacks."""
        lacks = {
            "cost": self.needs_cost and standing.cost_usd is None,
            "latency": self.needs_latency and standing.latency_s is None,
        }
        return [name for name, lacking in lacks.items() if lacking]

    def breaches(self, standing: Standing) -> dict[str, float]:
        """Return each constraint that is not met, with the miss as a share of its limit.

        An unknown value misses by infinity, because it must never count as meeting a limit.
        """
        misses = {}
        if self.min_score is not None and standing.score < self.min_score - ROUNDING:
            misses["min_score"] = 1 - standing.score / self.min_score
        for name, limit, value in (
            ("max_cost", self.max_cost, standing.cost_usd),
            ("max_latency", self.max_latency, standing.latency_p95_s),
        ):
            if limit is None:
                continue
            if value is None:
                misses[name] = inf
            elif value > limit * (1 + ROUNDING):
                misses[name] = value / limit - 1 if limit else value
        return misses

    def eligible(self, standings: Iterable[Standing]) -> list[Standing]:
        """Return the combos that score above zero, have a utility and meet every constraint."""
        return [
            each
            for each in standings
            if each.score > 0 and self.merit(each) > -inf and not self.breaches(each)
        ]

    def choose(self, standings: Iterable[Standing]) -> Standing | None:
        """Return the cheapest eligible combo whose utility is within `tolerance` of the best.

        Of combos that cost the same, the one with the highest utility wins.
        """
        eligible = self.eligible(standings)
        bar = max(map(self.merit, eligible), default=0.0) - self.tolerance - ROUNDING
        close = [each for each in eligible if self.merit(each) >= bar and not self.unknowns(each)]
        costs = [each.cost_usd for each in close if each.cost_usd is not None]
        if costs:
            least = min(costs) * (1 + ROUNDING)
            close = [each for each in close if each.cost_usd is not None and each.cost_usd <= least]
        return max(close, key=lambda each: round(self.merit(each), 9), default=None)

    def nearest(self, standings: Iterable[Standing]) -> Standing | None:
        """Return the combo that misses the constraints by least, of those that score above zero."""
        return min(
            (each for each in standings if each.score > 0),
            key=lambda each: (sum(self.breaches(each).values()), -each.score),
            default=None,
        )


OBJECTIVE_FIELDS = tuple(each.name for each in fields(Objective))


def _checked(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not isfinite(value):
        raise AgentoptError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if number < 0:
        raise AgentoptError(f"{name} must be 0 or more, not {value!r}")
    if name in _SHARES and number > 1:
        hint = f" For {number:g}%, write {number / 100:g}." if number <= 100 else ""
        raise AgentoptError(f"{name} is on the score's scale of 0 to 1, not {value!r}.{hint}")
    return number
