"""The patches that swaps need. Once made they stay, and pass on every call that is in no task."""

import threading
from functools import cache, partial
from typing import TYPE_CHECKING

from pytest_agentopt.runtime.swap.context import APPLIED, THREAD_PATCHERS, TRIAL
from pytest_agentopt.runtime.swap.sender import Sender
from pytest_agentopt.wire import signing
from pytest_agentopt.wire.children import Redirect, patch_children
from pytest_agentopt.wire.patches import Patches, Setting
from pytest_agentopt.wire.transports.registry import rewriting_patchers

if TYPE_CHECKING:
    from pytest_agentopt.wire.gateway import Gateway

_lock = threading.Lock()


def install() -> None:
    if not _PATCHES.is_in_place:
        _PATCHES.apply()


def gateway() -> "Gateway":
    with _lock:
        return _started_gateway()


@cache
def _started_gateway() -> "Gateway":
    from pytest_agentopt.wire.gateway import Gateway  # It imports httpx.

    return Gateway()


def _redirect() -> Redirect | None:
    tasks = APPLIED.get()
    holder = next((task for task in tasks if task.swaps_children and not task.is_over), None)
    if holder is None or TRIAL.get():  # A trial's children go through the meter's gateway.
        return None
    return partial(gateway().redirect, holder, partial(Setting, APPLIED, tasks))


_PATCHES = Patches(
    rewriting_patchers(Sender())
    | THREAD_PATCHERS
    | dict.fromkeys(("botocore.auth", "botocore.crt.auth"), signing.patch_botocore)
    | {"subprocess": patch_children(_redirect)},
    outer=True,
)
