"""Leaves imports out of latency. SDKs import on first use, which a warm process does not pay."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from pytest_agentopt.core.real_time import perf_counter
from pytest_agentopt.metering.exchange.exchange import SENDING
from pytest_agentopt.metering.ledger import OWNER
from pytest_agentopt.wire.patches import Patches, Setting

_IMPORTING: ContextVar[bool] = ContextVar("agentopt_importing", default=False)


def patch_imports(importlib: ModuleType, patches: Patches) -> None:
    # This is private, but unlike `__import__` it costs nothing for a module that is already loaded.
    patches.wrap(importlib._bootstrap, "_find_and_load", _load)


def _load(original: Callable[..., Any], name: str, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    owner = OWNER.get()
    if owner is None or _IMPORTING.get() or name in sys.modules:
        return original(name, *args, **kwargs)
    clock = owner.ledger.clock
    before, began = clock.now(), perf_counter()
    with Setting(_IMPORTING, True):
        module = original(name, *args, **kwargs)
    # The clock is set back afterwards, and not paused, so that an import that hangs still times
    # out.
    clock.rewind(before)
    if sending := SENDING.get():
        sending.watch.discount(perf_counter() - began)
    return module
