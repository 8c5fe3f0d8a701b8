"""Reads and checks the arguments of `@pytest.mark.agentopt`."""

import ast
import inspect
import math
import textwrap
from collections.abc import Callable, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import pytest

from pytest_agentopt.core.candidates import Candidates
from pytest_agentopt.core.objective import OBJECTIVE_FIELDS, Objective
from pytest_agentopt.core.prior import prior_sources
from pytest_agentopt.gate.limits import GateLimits
from pytest_agentopt.metering.cache.request_key import read_ignored
from pytest_agentopt.metering.scope import DEFAULT_TRIAL_SECONDS, Scope, TrialLimits
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name

MAX_REPEATS = 1000
_ABOVE_ZERO = (
    "repeats",
    "max_trial_cost",
    "max_trial_calls",
    "max_trial_seconds",
    "monthly_volume",
)
_TYPES: dict[str, tuple[Any, str]] = {
    "models": (Mapping, 'a mapping of role to candidates, such as {"solver": ["gpt-5.6-sol"]}'),
    "params": (Mapping, 'a mapping of name to values, such as {"max_turns": [2, 8]}'),
    "swap": (Mapping | bool, 'True, or a mapping such as {"planner": {"system": "You plan"}}'),
    "where": (Callable, "a function of the combo"),
    "dataset": (object, ""),
    "name": (str, "text"),
    "prices": (Mapping, 'a mapping of model to {"input": ..., "output": ...}'),
    "repeats": (int, "a whole number"),
    "gate": (Mapping, "a mapping of limits"),
    "slice_by": (str, "the name of a field"),
    "prompt": (str, "the name of a field"),
    "serial": (bool, "True or False"),
    "children": (bool, "True or False"),
    "cache_ignore": (object, ""),
    "current": (Mapping, 'a mapping of role to label, such as {"solver": "gpt-5.6-sol"}'),
    "monthly_volume": (Real, "a number of tasks"),
    "group": (str, "text"),
    "prior": (object, ""),
    "max_trial_cost": (int | float, "a number of USD"),
    "max_trial_calls": (int, "a whole number"),
    "max_trial_seconds": (int | float, "a number of seconds"),
} | dict.fromkeys(OBJECTIVE_FIELDS, (object, ""))


class Marker:
    """Holds the marker's arguments, checked and with their defaults."""

    def __init__(self, mark: pytest.Mark, function_name: str) -> None:
        given = _checked(mark)
        self.arguments = list(given)
        self.name: str = given.get("name") or function_name
        models, params = given.get("models", {}), given.get("params", {})
        self.candidates = Candidates(models, params, given.get("where"), swap=given.get("swap"))
        self.dataset: object = given.get("dataset")
        self.objective = Objective.taken_from(given)
        self.current = self.candidates.current(given.get("current"))
        self.monthly_volume = float(given.get("monthly_volume", 0)) or None
        self.group: str = given.get("group", "")
        self.prior = prior_sources(given.get("prior"))
        self.repeats: int = given.get("repeats", 1)
        self.prices: Mapping[str, Any] = given.get("prices", {})
        self.gate = GateLimits.from_marker(given.get("gate", {}))
        self.slice_by: str | None = given.get("slice_by")
        self.prompt: str | None = given.get("prompt")
        self.serial: bool = given.get("serial", False)
        seconds = given.get("max_trial_seconds", DEFAULT_TRIAL_SECONDS)
        self.scope = Scope(
            name=self.name,
            limits=TrialLimits(given.get("max_trial_cost"), given.get("max_trial_calls"), seconds),
            children=given.get("children", False),
            ignored=read_ignored(given.get("cache_ignore", ())),
        )


def other_arguments(function: Callable[..., Any], marker: Marker) -> list[str]:
    """Return the source of each argument that is not about roles, for a new marker to keep."""
    written: dict[str | None, str] = {}
    with suppress(OSError, SyntaxError):  # It may have no source.
        source = textwrap.dedent(inspect.getsource(function))
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".agentopt"):
                texts = {x.arg: ast.get_source_segment(source, x) or "" for x in node.keywords}
                written |= {name: text for name, text in texts.items() if "\n" not in text}
                written = {x.arg: ast.unparse(x) for x in node.keywords} | written
    kept = (name for name in marker.arguments if name not in ("models", "swap", "where", "current"))
    return [written.get(name, f"{name}=...") for name in kept]


def _checked(marker: pytest.Mark) -> dict[str, Any]:
    """Return the arguments that are not None, after checking their names, types and ranges."""
    if marker.args:
        raise AgentoptError("the agentopt marker takes named arguments only, such as models={...}")
    for name, value in marker.kwargs.items():
        if name not in _TYPES:
            raise AgentoptError(unknown_name("marker argument", name, _TYPES))
        kind, wanted = _TYPES[name]
        if value is not None and not isinstance(value, kind):
            raise AgentoptError(f"{name} takes {wanted}, not {value!r}")
    given = {name: value for name, value in marker.kwargs.items() if value is not None}
    for name in _ABOVE_ZERO:
        if name in given and not 0 < given[name] < math.inf:
            raise AgentoptError(f"{name} must be above 0, not {given[name]!r}")
    if given.get("repeats", 1) > MAX_REPEATS:
        raise AgentoptError(f"repeats is over the limit of {MAX_REPEATS:,}")
    return given
