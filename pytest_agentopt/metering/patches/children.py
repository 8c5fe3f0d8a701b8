"""Points the child processes of a trial at the gateway. asyncio starts its children here too."""

import inspect
import os
import subprocess
from collections.abc import Callable
from types import ModuleType
from typing import Any

from pytest_agentopt.metering.ledger import OWNER
from pytest_agentopt.wire.patches import Patches


def patch(module: ModuleType, patches: Patches) -> None:
    if module.__name__ == "multiprocessing.process":
        patches.wrap(module.BaseProcess, "start", _start_unmetered)
    else:
        patches.wrap(module.Popen, "__init__", _start)
        patches.wrap(os, "system", _system)


def _start_unmetered(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if owner := OWNER.get():
        owner.ledger.started_child = True
    return original(*args, **kwargs)


def _system(original: Callable[..., int], command: str) -> int:
    owner = OWNER.get()
    if owner is None or not owner.ledger.scope.children:
        status: int = _start_unmetered(original, command)
        return status
    code = subprocess.call(command, shell=True)  # Unlike `os.system`, it takes an environment.
    if os.name == "nt":
        return code
    return -code if code < 0 else code << 8  # A wait status.


def _start(original: Callable[..., None], *args: Any, **kwargs: Any) -> Any:
    owner = OWNER.get()
    if owner is None or not owner.ledger.redirect:
        return _start_unmetered(original, *args, **kwargs)
    if owner.ledger.closed:
        owner.ledger.check()
        return original(*args, **kwargs)
    # Each child gets its own environment: `os.environ` is shared by concurrent trials.
    call = inspect.signature(original).bind(*args, **kwargs)
    given = call.arguments.get("env")
    environment = {
        os.fsdecode(name): os.fsdecode(value)
        for name, value in (os.environ if given is None else given).items()
    }
    call.arguments["env"] = owner.ledger.redirect(environment, owner)
    return original(*call.args, **call.kwargs)
