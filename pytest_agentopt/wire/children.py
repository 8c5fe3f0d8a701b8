"""Changes the environment of child processes as they start. asyncio starts its own here too."""

import inspect
import os
import subprocess
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from pytest_agentopt.wire.patches import Patcher, Patches

Redirect = Callable[[Mapping[str, str]], dict[str, str]]


def patch_children(redirect_of: Callable[[], Redirect | None]) -> Patcher:
    """`redirect_of` is asked for each child. With None, it starts as written."""

    def system(original: Callable[..., int], command: str) -> int:
        if redirect_of() is None:
            return original(command)
        code = subprocess.call(command, shell=True)  # Unlike `os.system`, it takes an environment.
        if os.name == "nt":
            return code
        return -code if code < 0 else code << 8  # A wait status.

    def start(original: Callable[..., None], *args: Any, **kwargs: Any) -> Any:
        if (redirect := redirect_of()) is None:
            return original(*args, **kwargs)
        # Each child gets its own environment: `os.environ` is shared by concurrent tasks.
        call = inspect.signature(original).bind(*args, **kwargs)
        given = call.arguments.get("env")
        pairs = (os.environ if given is None else given).items()
        call.arguments["env"] = redirect({os.fsdecode(k): os.fsdecode(v) for k, v in pairs})
        return original(*call.args, **call.kwargs)

    def patch(module: ModuleType, patches: Patches) -> None:
        patches.wrap(module.Popen, "__init__", start)
        patches.wrap(os, "system", system)

    return patch
