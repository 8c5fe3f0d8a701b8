"""Installs the patches that swaps need. They stay, and pass on every call that is in no task."""

import os
import threading
from contextlib import nullcontext
from functools import cache, partial
from typing import TYPE_CHECKING

from pytest_agentopt.runtime.swap.carrying import GENERATOR_PATCHERS, THREAD_PATCHERS
from pytest_agentopt.runtime.swap.context import APPLIED, TRIAL, blocks_here, tasks_in_force
from pytest_agentopt.runtime.swap.sender import Sender
from pytest_agentopt.wire import signing
from pytest_agentopt.wire.children import Redirect, patch_children
from pytest_agentopt.wire.patches import Patches, Setting
from pytest_agentopt.wire.transports.registry import rewriting_patchers

if TYPE_CHECKING:
    from pytest_agentopt.wire.gateway import Gateway

_lock = threading.Lock()


def install(*, for_a_generator: bool = False) -> None:
    for patches in (_PATCHES, _GENERATOR_PATCHES)[: 1 + for_a_generator]:
        if not patches.is_in_place:
            patches.apply()


def gateway() -> "Gateway":
    """Return the local proxy for child processes' calls, and start it on first use."""
    with _lock:
        return _started_gateway()


@cache
def _started_gateway() -> "Gateway":
    from pytest_agentopt.wire.gateway import Gateway  # It imports httpx.

    return Gateway()


def _redirect() -> Redirect | None:
    """Return how to send a new child process's calls through the gateway, or None not to."""
    if TRIAL.get():  # A trial's children go through the meter's gateway.
        return None
    holder = next((task for task in tasks_in_force() if task.swaps_children), None)
    if holder is None:
        return None
    blocks = blocks_here()
    as_holder = partial(Setting, APPLIED, blocks) if blocks else nullcontext
    return partial(gateway().redirect, holder, as_holder, holder.fail)


_PATCHES = Patches(
    rewriting_patchers(Sender())
    | THREAD_PATCHERS
    | dict.fromkeys(("botocore.auth", "botocore.crt.auth"), signing.patch_botocore)
    | {"subprocess": patch_children(_redirect)},
    outer=True,
)
_GENERATOR_PATCHES = Patches(GENERATOR_PATCHERS, outer=True)

if hasattr(os, "register_at_fork"):  # A fork has no copy of the gateway's thread.
    os.register_at_fork(after_in_child=_started_gateway.cache_clear)
