"""Reads and checks the arguments of `@pytest.mark.agentopt`."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from enum import Enum
from types import MappingProxyType
from typing import Any

import pytest

from pytest_agentopt.core.objective import Objective
from pytest_agentopt.core.space import Combo, Space, check_roles
from pytest_agentopt.gate.limits import GateLimits
from pytest_agentopt.metering.cache.request_key import read_ignored
from pytest_agentopt.metering.scope import DEFAULT_TRIAL_SECONDS, TrialLimits
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name

MAX_REPEATS = 1000
_OBJECTIVE = tuple(each.name for each in fields(Objective))
_TYPES: dict[str, tuple[Any, str]] = {
    "models": (Mapping, 'a mapping of role to candidates, such as {"solver": ["gpt-4o"]}'),
    "params": (Mapping, 'a mapping of name to values, such as {"max_turns": [2, 8]}'),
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
    "max_trial_cost": (int | float, "a number of USD"),
    "max_trial_calls": (int, "a whole number"),
    "max_trial_seconds": (int | float, "a number of seconds"),
} | dict.fromkeys(_OBJECTIVE, (object, ""))


@dataclass(frozen=True)
class EvalSpec:
    name: str
    candidates: Mapping[str, Mapping[str, object]]  # Role to label to candidate.
    space: Space
    dataset: object
    objective: Objective
    repeats: int
    prices: Mapping[str, Any]
    gate: GateLimits
    limits: TrialLimits
    slice_by: str | None
    prompt: str | None
    serial: bool
    children: bool
    cache_ignore: tuple[re.Pattern[str], ...]


def read_marker(marker: pytest.Mark, function_name: str) -> EvalSpec:
    if marker.args:
        raise AgentoptError("the agentopt marker takes named arguments only, such as models={...}")
    for name, value in marker.kwargs.items():
        if name not in _TYPES:
            raise AgentoptError(unknown_name("marker argument", name, _TYPES))
        kind, wanted = _TYPES[name]
        if value is not None and not isinstance(value, kind):
            raise AgentoptError(f"{name} takes {wanted}, not {value!r}")
    given = {name: value for name, value in marker.kwargs.items() if value is not None}
    for name in ("repeats", "max_trial_cost", "max_trial_calls", "max_trial_seconds"):
        if name in given and not 0 < given[name] < math.inf:
            raise AgentoptError(f"{name} must be above 0, not {given[name]!r}")
    if given.get("repeats", 1) > MAX_REPEATS:
        raise AgentoptError(f"repeats is over the limit of {MAX_REPEATS:,}")
    params = given.get("params", {})
    candidates = _candidates(given.get("models", {}), params)
    return EvalSpec(
        name=given.get("name") or function_name,
        candidates=candidates,
        space=_space(candidates, params, given.get("where")),
        dataset=given.get("dataset"),
        objective=Objective(**{name: given[name] for name in _OBJECTIVE if name in given}),
        repeats=given.get("repeats", 1),
        prices=given.get("prices", {}),
        gate=GateLimits.from_marker(given.get("gate", {})),
        limits=TrialLimits(
            usd=given.get("max_trial_cost"),
            calls=given.get("max_trial_calls"),
            seconds=given.get("max_trial_seconds", DEFAULT_TRIAL_SECONDS),
        ),
        slice_by=given.get("slice_by"),
        prompt=given.get("prompt"),
        serial=given.get("serial", False),
        children=given.get("children", False),
        cache_ignore=read_ignored(given.get("cache_ignore", ())),
    )


def _candidates(models: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    if not models and not params:
        raise AgentoptError('there is nothing to search. Give models={"ROLE": ["MODEL", ...]}')
    check_roles(models, params)
    return {role: _by_label(role, given) for role, given in {**models, **params}.items()}


def _by_label(role: str, given: object) -> dict[str, Any]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise AgentoptError(f"role {role!r} takes a list of candidates. Write [{given!r}].")
    if isinstance(given, Mapping):
        pairs = [(_label(role, label), candidate) for label, candidate in given.items()]
    else:
        pairs = [(_label(role, candidate), candidate) for candidate in given]
    if isinstance(given, set | frozenset):
        pairs.sort(key=lambda pair: pair[0])  # A set's order differs between processes.
    if not pairs:
        raise AgentoptError(f"role {role!r} has no candidates")
    by_label: dict[str, Any] = {}
    for label, candidate in pairs:
        if label in by_label:
            raise AgentoptError(f"role {role!r} lists {label!r} twice")
        by_label[label] = candidate
    return by_label


def _label(role: str, candidate: object) -> str:
    if isinstance(candidate, Enum):
        return candidate.value if isinstance(candidate, str) else candidate.name
    if candidate is None or isinstance(candidate, str | int | float):
        label = str(candidate)
    else:
        label = getattr(candidate, "__name__", "<lambda>")
    if label == "<lambda>" or not label.strip():
        shown = repr(candidate) if isinstance(candidate, str) else type(candidate).__name__
        raise AgentoptError(
            f"a candidate of role {role!r} ({shown}) has no name. Give the role a mapping of"
            ' label to candidate: {"LABEL": ...}'
        )
    return label


def _space(
    candidates: Mapping[str, Mapping[str, object]],
    params: Iterable[str],
    where: Callable[[Mapping[str, object]], object] | None,
) -> Space:
    labels = {role: list(by_label) for role, by_label in candidates.items()}
    whole = Space(labels, params=params)
    if where is None:
        return whole

    def allowed(combo: Combo) -> object:
        values = {role: candidates[role][label] for role, label in zip(labels, combo, strict=True)}
        try:
            return bool(where(MappingProxyType(values)))
        except Exception as error:
            raise AgentoptError(f"where raised {error!r} on {whole.describe(combo)}") from error

    space = Space(labels, params=params, only=filter(allowed, whole.combos))
    if not len(space):
        raise AgentoptError("where leaves no combo. It must return True for those to keep.")
    return space
