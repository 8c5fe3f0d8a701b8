"""Which adapter each HTTP stack gets, once the agent imports it."""

from functools import partial
from importlib import import_module
from types import ModuleType

from pytest_agentopt.wire.patches import Patcher, Patches
from pytest_agentopt.wire.transports.base import Listener, Rewriter

# From the stack's module to ours, which has `patch(module, patches, listener)` and, if it can
# carry calls and not only notice them, `patch_outer(module, patches, rewriter)`.
_ADAPTERS = {
    "aiohttp": "aiohttp",
    "botocore.httpsession": "botocore",
    "httpx": "httpx",
    "httpx2": "httpx",
    "litellm.rust_bridge.runtime": "litellm_native",
    "lm15.transports._async": "lm15",
    "lm15.transports._sync": "lm15",
    "dspy._vendor.lm15.transports._async": "lm15",
    "dspy._vendor.lm15.transports._sync": "lm15",
    "requests.adapters": "requests",
    "socket": "sockets",
    "ssl": "sockets",
}


def listening_patchers(listener: Listener) -> dict[str, Patcher]:
    return _patchers("patch", listener)


def rewriting_patchers(rewriter: Rewriter) -> dict[str, Patcher]:
    return _patchers("patch_outer", rewriter)


def _patchers(function: str, argument: object) -> dict[str, Patcher]:
    def patch(adapter: str, module: ModuleType, patches: Patches) -> None:
        if found := getattr(import_module(f"{__package__}.{adapter}"), function, None):
            found(module, patches, argument)

    return {stack: partial(patch, adapter) for stack, adapter in _ADAPTERS.items()}
