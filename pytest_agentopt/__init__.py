"""Find the best model for each role of an agent, lock it, and gate pull requests on it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_agentopt.core.trial import Trial as Trial
    from pytest_agentopt.grading.judge import Judge as Judge
    from pytest_agentopt.policies.from_table import fit_router as fit_router
    from pytest_agentopt.report.model import RunReport as RunReport
    from pytest_agentopt.runtime.applying import apply as apply
    from pytest_agentopt.runtime.errors import AgentoptError as AgentoptError
    from pytest_agentopt.runtime.failover import afailover as afailover
    from pytest_agentopt.runtime.failover import failover as failover
    from pytest_agentopt.runtime.locked import locked as locked
    from pytest_agentopt.runtime.middleware import ApplyMiddleware as ApplyMiddleware
    from pytest_agentopt.runtime.policy.policy import Policy as Policy
    from pytest_agentopt.runtime.policy.policy import load_policy as load_policy
    from pytest_agentopt.runtime.swap.candidates import Draft as Draft
    from pytest_agentopt.runtime.swap.candidates import Escalate as Escalate
    from pytest_agentopt.runtime.swap.candidates import Model as Model
    from pytest_agentopt.runtime.task_log import record_score as record_score
    from pytest_agentopt.script.selector import ModelSelector as ModelSelector
    from pytest_agentopt.search.replay import replay as replay
    from pytest_agentopt.search.selectors.base import Selector as Selector
    from pytest_agentopt.wire.formats.base import Usage as Usage
    from pytest_agentopt.wire.formats.base import WireFormat as WireFormat

# Loaded on first use: pytest imports this package in every run, and production imports `locked`.
_HOMES = {
    "AgentoptError": "runtime.errors",
    "ApplyMiddleware": "runtime.middleware",
    "Draft": "runtime.swap.candidates",
    "Escalate": "runtime.swap.candidates",
    "Judge": "grading.judge",
    "Model": "runtime.swap.candidates",
    "ModelSelector": "script.selector",
    "Policy": "runtime.policy.policy",
    "RunReport": "report.model",
    "Selector": "search.selectors.base",
    "Trial": "core.trial",
    "Usage": "wire.formats.base",
    "WireFormat": "wire.formats.base",
    "afailover": "runtime.failover",
    "apply": "runtime.applying",
    "failover": "runtime.failover",
    "fit_router": "policies.from_table",
    "load_policy": "runtime.policy.policy",
    "locked": "runtime.locked",
    "record_score": "runtime.task_log",
    "replay": "search.replay",
}

if not TYPE_CHECKING:  # A type checker goes by the imports above.
    __all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        from pytest_agentopt.runtime.errors import missing_package

        raise ModuleNotFoundError(missing_package(name, error), name=error.name) from error


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
