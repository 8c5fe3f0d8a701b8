"""Reads and checks the marker's `gate={...}`, which says what a gate lets through."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple

from pytest_agentopt.core.objective import Range
from pytest_agentopt.core.trial import MOST_SPOILT
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name

_MOST_SAMPLES = 100
_DIRECTIONS = ("max_drop", "max_rise")
_METRIC_KEYS = (*_DIRECTIONS, "min", "max")
# The least and the most that each setting may be, and an example of its unit.
_RANGES = {
    "max_score_drop": (0.0, 1.0, "0.05 is 5 points"),
    "max_slice_drop": (0.0, 1.0, "0.05 is 5 points"),
    "max_cost_rise": (0.0, math.inf, "0.1 is 10%"),
    "max_latency_rise": (0.0, math.inf, "0.5 is 50%"),
    "pass_early": (0.001, 1.0, "0.05 is 5 points"),
    "alpha": (1e-6, 0.5, "0.05 is 5% false alarms"),
    "min_compared": (0.0, 1.0, "0.5 is half of the datapoints"),
    "max_missing": (0.0, 1.0, "0.1 is a tenth of the trials"),
}


class MetricLimit(NamedTuple):
    """How far the mean of a `trial.metric` may move from the baseline, in the metric's unit."""

    rise_is_worse: bool
    most: float


@dataclass(frozen=True)
class GateLimits:
    """The settings of `gate={...}`, which the manual describes one by one.

    A change fails when it is both significant and past its limit. A limit of None only reports it.
    """

    max_score_drop: float | None = 0.0
    max_cost_rise: float | None = 0.10
    max_latency_rise: float | None = None
    max_slice_drop: float | None = 0.05
    metrics: Mapping[str, MetricLimit] = field(default_factory=dict)
    alpha: float = 0.05
    min_compared: float = 0.5
    max_missing: float = MOST_SPOILT
    stop_early: bool = True
    samples: int = 1
    must_pass: frozenset[str] | str = frozenset()  # Ids, or the name of a field until it is read.
    pass_early: float | None = None
    # The hard `min` and `max` that the marker's `metrics` give.
    metric_ranges: Mapping[str, Range] = field(default_factory=dict)

    @classmethod
    def from_marker(cls, settings: object) -> "GateLimits":
        if settings is None:
            return cls()
        if not isinstance(settings, Mapping):
            raise AgentoptError(
                f'gate must be a mapping such as {{"max_cost_rise": 0.2}}, not {settings!r}.'
            )
        names = [each.name for each in fields(cls) if each.name != "metric_ranges"]
        for name in settings:
            if name not in names:
                raise AgentoptError(unknown_name("gate setting", name, names))
        given = {name: _setting(name, x) for name, x in settings.items() if name != "metrics"}
        return cls(**given, **_metrics(settings.get("metrics", {})))


_CAN_BE_OFF = {each.name for each in fields(GateLimits) if each.type == float | None}


def _setting(name: str, value: object) -> Any:
    if name == "must_pass":
        return _must_pass(value)
    if name == "samples":
        if type(value) is not int or not 1 <= value <= _MOST_SAMPLES:
            span = f"a whole number from 1 to {_MOST_SAMPLES}"
            raise AgentoptError(f"gate setting samples must be {span}, not {value!r}.")
        return value
    if name == "stop_early":
        if not isinstance(value, bool):
            raise AgentoptError(f"gate setting stop_early must be True or False, not {value!r}.")
        return value
    if value is None and name in _CAN_BE_OFF:
        return None
    return _number(name, value, *_RANGES[name])


def _must_pass(value: object) -> frozenset[str] | str:
    if isinstance(value, str):
        return value
    ids = list(value) if isinstance(value, Iterable) else [None]
    if all(isinstance(each, str | Integral) for each in ids):
        return frozenset(map(str, ids))
    raise AgentoptError(
        "gate setting must_pass must be a list of ids, or the name of a true-or-false field, "
        f"not {value!r:.80}."
    )


def _metrics(given: object) -> dict[str, Any]:
    """Return the `metrics` and `metric_ranges` fields that the marker's `metrics` stand for."""
    if not isinstance(given, Mapping):
        raise AgentoptError(
            f'gate setting metrics must be a mapping such as {{"turns": {{"max_rise": 1}}}}, '
            f"not {given!r}."
        )
    changes: dict[str, MetricLimit] = {}
    ranges: dict[str, Range] = {}
    for metric, limit in given.items():
        if not (isinstance(limit, Mapping) and limit) or limit.keys() >= {*_DIRECTIONS}:
            raise AgentoptError(
                f"gate metric {metric!r} must say which way is worse, and by how much: "
                f'{{"max_rise": 1}}, {{"max_drop": 0.05}}, {{"min": 0.9}} or {{"max": 8}}, '
                f"not {limit!r}."
            )
        numbers = {}
        for key, value in limit.items():
            if key not in _METRIC_KEYS:
                unknown = unknown_name("limit", key, _METRIC_KEYS)
                raise AgentoptError(f"gate metric {metric!r}: {unknown}")
            least = 0.0 if key in _DIRECTIONS else -math.inf
            name = f"{key} of {metric!r}"
            numbers[key] = _number(name, value, least, math.inf, "in the metric's unit")
            if key in _DIRECTIONS:
                changes[str(metric)] = MetricLimit(key == "max_rise", numbers[key])
        span = Range(numbers.get("min", -math.inf), numbers.get("max", math.inf))
        if span.low > span.high:
            raise AgentoptError(f"gate metric {metric!r}: its min is over its max.")
        ranges |= {str(metric): span} if span != Range() else {}
    return {"metrics": changes, "metric_ranges": ranges}


def _number(name: str, value: object, least: float, most: float, unit: str) -> float:
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if least <= number <= most and math.isfinite(number):
            return number
    span = f" of {least:g} or more" if most == math.inf else f" from {least:g} to {most:g}"
    span = "" if least == -math.inf else span
    off = ", or None to turn it off" if name in _CAN_BE_OFF else ""
    raise AgentoptError(f"gate setting {name} must be a number{span} ({unit}){off}, not {value!r}.")
