"""Notices the calls that LiteLLM sends from its Rust extension, past every socket of Python's."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from pytest_agentopt.wire.patches import Patches
from pytest_agentopt.wire.transports.base import Listener

_PAID_ROUTES = ("chat_completions", "messages", "responses", "embeddings", "ocr", "transcription")


def patch(listener: Listener, runtime: ModuleType, patches: Patches) -> None:
    for name in ("attempt", "aattempt"):
        if hasattr(runtime, name):
            patches.wrap(runtime, name, partial(_attempt, listener))


def _attempt(listener: Listener, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    route = getattr(kwargs.get("context"), "route", None)
    if route in _PAID_ROUTES and kwargs.get("native_call"):
        listener.notice(f"LiteLLM's native {route} client")
    return original(*args, **kwargs)
