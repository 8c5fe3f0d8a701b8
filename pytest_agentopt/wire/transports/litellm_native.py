"""Notices the calls that LiteLLM sends from its Rust extension, past every socket of Python's."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from pytest_agentopt.metering import interception
from pytest_agentopt.metering.patches.threads import OWNER
from pytest_agentopt.wire.patches import Patches

_PAID_ROUTES = ("chat_completions", "messages", "responses", "embeddings", "ocr", "transcription")


def patch(runtime: ModuleType, patches: Patches) -> None:
    for name in ("attempt", "aattempt"):
        if hasattr(runtime, name):
            patches.wrap(runtime, name, _attempt)


def _attempt(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    route, owner = getattr(kwargs.get("context"), "route", None), OWNER.get()
    if route in _PAID_ROUTES and kwargs.get("native_call") and owner and not owner.ledger.closed:
        interception.note_unmetered(owner, f"LiteLLM's native {route} client")
    return original(*args, **kwargs)
