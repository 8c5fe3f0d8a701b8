"""Find the best model for each role of an agent, lock it, and gate pull requests on it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_agentopt.policies.from_table import fit_router
    from pytest_agentopt.runtime.errors import AgentoptError
    from pytest_agentopt.runtime.failover import afailover, failover
    from pytest_agentopt.runtime.locked import locked
    from pytest_agentopt.runtime.policy.policy import Policy, load_policy
    from pytest_agentopt.script.selector import ModelSelector
    from pytest_agentopt.search.replay import replay
    from pytest_agentopt.search.selectors.base import Selector

# Loaded on first use: pytest imports this package in every run, and production imports `locked`.
_HOMES = {
    "AgentoptError": "runtime.errors",
    "ModelSelector": "script.selector",
    "Policy": "runtime.policy.policy",
    "Selector": "search.selectors.base",
    "afailover": "runtime.failover",
    "failover": "runtime.failover",
    "fit_router": "policies.from_table",
    "load_policy": "runtime.failover",
    "locked": "runtime.locked",
    "replay": "search.replay",
}

__all__ = [
    "AgentoptError",
    "ModelSelector",
    "Policy",
    "Selector",
    "afailover",
    "failover",
    "fit_router",
    "load_policy",
    "locked",
    "replay",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
