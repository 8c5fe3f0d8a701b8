"""What a gate lets through: the marker's `gate={...}`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, NamedTuple

from pytest_agentopt.runtime.errors import AgentoptError, unknown_name

_DIRECTIONS = ("max_drop", "max_rise")
# The least and the most that each setting may be, and an example of its unit.
_RANGES = {
    "max_score_drop": (0.0, 1.0, "0.05 is 5 points"),
    "max_slice_drop": (0.0, 1.0, "0.05 is 5 points"),
    "max_cost_rise": (0.0, math.inf, "0.1 is 10%"),
    "max_latency_rise": (0.0, math.inf, "0.5 is 50%"),
    "alpha": (1e-6, 0.5, "0.05 is 5% false alarms"),
    "min_compared": (0.0, 1.0, "0.5 is half of the datapoints"),
    "max_missing": (0.0, 1.0, "0.1 is a tenth of the trials"),
}
_CAN_BE_OFF = ("max_score_drop", "max_slice_drop", "max_cost_rise", "max_latency_rise")


class MetricLimit(NamedTuple):
    """For a `trial.metric`, in its own unit."""

    rise_is_worse: bool
    most: float


@dataclass(frozen=True)
class GateLimits:
    """A change fails when it is both significant and past its limit. `None` only reports it."""

    max_score_drop: float | None = 0.0
    max_cost_rise: float | None = 0.10
    max_latency_rise: float | None = None
    max_slice_drop: float | None = 0.05
    metrics: Mapping[str, MetricLimit] = field(default_factory=dict)
    alpha: float = 0.05
    min_compared: float = 0.5
    max_missing: float = 0.10
    stop_early: bool = True

    @classmethod
    def from_marker(cls, settings: object) -> "GateLimits":
        if settings is None:
            return cls()
        if not isinstance(settings, Mapping):
            raise AgentoptError(
                f'gate must be a mapping such as {{"max_cost_rise": 0.2}}, not {settings!r}.'
            )
        names = [each.name for each in fields(cls)]
        for name in settings:
            if name not in names:
                raise AgentoptError(unknown_name("gate setting", name, names))
        return cls(**{name: _setting(name, value) for name, value in settings.items()})


def _setting(name: str, value: object) -> Any:
    if name == "metrics":
        if not isinstance(value, Mapping):
            raise AgentoptError(
                f'gate setting metrics must be a mapping such as {{"turns": {{"max_rise": 1}}}}, '
                f"not {value!r}."
            )
        return {str(metric): _metric_limit(metric, limit) for metric, limit in value.items()}
    if name == "stop_early":
        if not isinstance(value, bool):
            raise AgentoptError(f"gate setting stop_early must be True or False, not {value!r}.")
        return value
    if value is None and name in _CAN_BE_OFF:
        return None
    return _number(name, value, *_RANGES[name])


def _metric_limit(metric: object, limit: object) -> MetricLimit:
    if not isinstance(limit, Mapping) or len(limit) != 1:
        raise AgentoptError(
            f"gate metric {metric!r} must say which way is worse, and by how much: "
            f'{{"max_rise": 1}} or {{"max_drop": 0.05}}, not {limit!r}.'
        )
    ((direction, most),) = limit.items()
    if direction not in _DIRECTIONS:
        raise AgentoptError(
            f"gate metric {metric!r}: {unknown_name('limit', direction, _DIRECTIONS)}"
        )
    number = _number(f"{direction} of {metric!r}", most, 0.0, math.inf, "in the metric's unit")
    return MetricLimit(direction == "max_rise", number)


def _number(name: str, value: object, least: float, most: float, unit: str) -> float:
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if least <= number <= most and math.isfinite(number):
            return number
    span = f"of {least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
    off = ", or None to turn it off" if name in _CAN_BE_OFF else ""
    raise AgentoptError(
        f"gate setting {name} must be a number {span} ({unit}){off}, not {value!r}."
    )
