"""Wraps the send methods of each HTTP stack, once the agent imports it."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from pytest_agentopt.wire.patches import Patcher, Patches, Setting
from pytest_agentopt.wire.transports import litellm_native, sockets
from pytest_agentopt.wire.transports.adapter import SendMethod
from pytest_agentopt.wire.transports.base import Listener, Rewriter

# Each stack's module, and the module of ours whose `send_methods(module)` says what to wrap in it.
_ADAPTERS = {
    "aiohttp": "aiohttp",
    "botocore.httpsession": "botocore",
    "httpx": "httpx",
    "httpx2": "httpx",
    "lm15.transports._async": "lm15",
    "lm15.transports._sync": "lm15",
    "dspy._vendor.lm15.transports._async": "lm15",
    "dspy._vendor.lm15.transports._sync": "lm15",
    "requests.adapters": "requests",
}


def listening_patchers(listener: Listener) -> dict[str, Patcher]:
    """Return the patchers that meter calls, and those that notice calls that cannot be metered."""
    return _patchers(partial(_listening, listener)) | {
        "litellm.rust_bridge.runtime": partial(litellm_native.patch, listener),
        "socket": partial(sockets.patch, listener),
        "ssl": partial(sockets.patch, listener),
    }


def rewriting_patchers(rewriter: Rewriter) -> dict[str, Patcher]:
    """Return the patchers that hand each request to `rewriter` while it is on."""
    return _patchers(partial(_rewriting, rewriter))


def _patchers(wrapper_for: Callable[[SendMethod], Callable[..., Any]]) -> dict[str, Patcher]:
    def patch(adapter: str, module: ModuleType, patches: Patches) -> None:
        for method in import_module(f"{__package__}.{adapter}").send_methods(module):
            patches.wrap(method.owner, method.name, wrapper_for(method))

    return {stack: partial(patch, adapter) for stack, adapter in _ADAPTERS.items()}


def _listening(listener: Listener, method: SendMethod) -> Callable[..., Any]:
    def send(*args: Any, **kwargs: Any) -> Any:
        with Setting(sockets.IN_AN_ADAPTER, True):
            return method.request(*args, **kwargs).meter(listener)

    async def send_async(*args: Any, **kwargs: Any) -> Any:
        with Setting(sockets.IN_AN_ADAPTER, True):
            return await method.request(*args, **kwargs).meter_async(listener)

    return send_async if method.is_async else send


def _rewriting(rewriter: Rewriter, method: SendMethod) -> Callable[..., Any]:
    def send(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not rewriter.is_on():
            return original(*args, **kwargs)
        request = method.request(original, *args, **kwargs)
        return rewriter.send_async(request) if method.is_async else rewriter.send(request)

    async def send_async(*args: Any, **kwargs: Any) -> Any:
        return await send(*args, **kwargs)

    return send_async if method.is_async else send
