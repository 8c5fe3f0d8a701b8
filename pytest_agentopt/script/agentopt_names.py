"""Translates AgentOpt's names for selectors and their settings, so that its scripts run here."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.search.plan import find_selector
from pytest_agentopt.search.selectors.options import declared_options
from pytest_agentopt.search.selectors.registry import BUILT_IN

_SELECTORS = {"random": "random_search", "threshold": "threshold_se"}
_OPTIONS = {
    "a": "exploration",
    "confidence": "z",
    "growth_factor": "growth",
    "n_initial": "first_batch",
    "num_restarts": "restarts",
    "observation_budget_fraction": "fraction",
    "proposer_model": "model",
    "sample_fraction": "fraction",
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "lm_proposal": {"model": "gpt-5.6-sol"},
    "threshold": {"threshold": 0.75},
}

# These only steer a search, so one without them still answers the same question.
_TUNING = {
    *_OPTIONS,
    "batch_size",
    "dataset_preview_size",
    "max_iterations",
    "objective_mode",
    "patience",
}

_WEIGHT = "Use {}, the score that one {} for each datapoint is worth."
_REFUSED = {
    "lambda_cost": _WEIGHT.format("cost_weight", "USD"),
    "lambda_latency": _WEIGHT.format("latency_weight", "second"),
    "tracker": "Calls are metered without one. Set the cache with cache= and store_dir=.",
}


def selector_name(method: str) -> str:
    if method not in (*BUILT_IN, *_SELECTORS):
        raise AgentoptError(unknown_name("method", method, [*BUILT_IN, *_SELECTORS]))
    return _SELECTORS.get(method, method)


def selector_options(
    method: str, given: Mapping[str, Any], combos: int, others: list[str]
) -> dict[str, Any]:
    """Return the selector's options. `others` are the arguments to suggest for a misspelt name."""
    name = selector_name(method)
    declared = [*declared_options(find_selector(name, {})), "holdout"]
    options = dict(_DEFAULTS.get(method, {}))
    for key, value in given.items():
        if key in declared or key == "delta":
            options[key] = value
        elif key not in _TUNING and key not in _REFUSED:
            raise AgentoptError(unknown_name("argument", key, [*declared, *others]))
        elif _OPTIONS.get(key) in declared:
            options[_OPTIONS[key]] = value
        elif key == "sample_fraction" and "combos" in declared and isinstance(value, int | float):
            options["combos"] = math.ceil(value * combos)
        elif value and key in _REFUSED:
            raise AgentoptError(f"{key} is not supported. {_REFUSED[key]}")
        elif value:
            message = f"{key} has no effect on {name}, whose settings are {', '.join(declared)}"
            warnings.warn(message, stacklevel=3)
    return options
