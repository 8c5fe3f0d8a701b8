"""Changes the environment of child processes as they start.

It wraps `subprocess.Popen`, through which asyncio starts its children too, and `os.system`.
"""

import inspect
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_agentopt.wire.patches import Patcher, Patches

Redirect = Callable[[Mapping[str, str], Sequence[Path]], dict[str, str]]
"""Returns a child's new environment, given its own and the folders that it works and runs from."""


def patch_children(redirect_of: Callable[[], Redirect | None]) -> Patcher:
    """Return a patcher for `subprocess` that asks `redirect_of` about each child.

    If the answer is None, the child starts as written.
    """

    def system(original: Callable[..., int], command: str) -> int:
        if redirect_of() is None:
            return original(command)
        code = subprocess.call(command, shell=True)  # Unlike `os.system`, it takes an environment.
        if os.name == "nt":
            return code
        return -code if code < 0 else code << 8  # `os.system` returns a wait status.

    def start(original: Callable[..., None], *args: Any, **kwargs: Any) -> Any:
        if (redirect := redirect_of()) is None:
            return original(*args, **kwargs)
        # Each child gets its own environment: `os.environ` is shared by concurrent tasks.
        call = inspect.signature(original).bind(*args, **kwargs)
        given = call.arguments.get("env")
        pairs = (os.environ if given is None else given).items()
        environment = {os.fsdecode(name): os.fsdecode(value) for name, value in pairs}
        call.arguments["env"] = redirect(environment, _folders_of(call.arguments))
        return original(*call.args, **call.kwargs)

    def patch(module: ModuleType, patches: Patches) -> None:
        patches.wrap(module.Popen, "__init__", start)
        patches.wrap(os, "system", system)

    return patch


def _folders_of(arguments: Mapping[str, Any]) -> list[Path]:
    """Return a child's working folder, and the folder of each file that its command names."""
    here, command = Path(os.fsdecode(arguments.get("cwd") or ".")).absolute(), arguments["args"]
    words = command if isinstance(command, list | tuple) else str(command).split()
    paths = (here / os.fsdecode(word).strip("'\"") for word in words)
    # A prompt is an argument too, and `Path.is_file` raises if it is too long for a file's name.
    return [here, *(path.parent for path in paths if os.path.isfile(path))]  # noqa: PTH113
