"""The lockfile as production reads it."""

from collections.abc import Mapping
from functools import lru_cache
from os import PathLike, stat_result
from pathlib import Path
from typing import Any

from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.runtime.lockfile import LOCK_NAME, LockedChoice, choices_in, read_document

_HOW_TO_LOCK = "pytest --agentopt-selector=auto"


def locked(name: str, path: str | PathLike[str] | None = None) -> Mapping[str, Any]:
    """The combo that is locked for the eval `name`: each role's label, or a parameter's value.

    `path` is the lockfile or its folder. By default it is the nearest agentopt.lock.yaml in the
    working directory or above it.
    """
    entry, _ = locked_choice(name, path)
    return entry.typed(entry.combo)


def locked_choice(name: str, path: str | PathLike[str] | None = None) -> tuple[LockedChoice, Path]:
    """With the file that holds it."""
    file, state = find_lock(path)
    evals = _read_once(file, (state.st_ino, state.st_mtime_ns, state.st_size))
    if name not in evals:
        raise AgentoptError(f"{file}: {unknown_name('eval', name, evals)}")
    return evals[name], file


def find_lock(
    path: str | PathLike[str] | None, taker: str = "locked()"
) -> tuple[Path, stat_result]:
    """`taker` is what the user can give a path to."""
    file = _nearest(taker) if path is None else Path(path).absolute()
    if file.is_dir():
        file /= LOCK_NAME
    try:
        return file, file.stat()
    except OSError as error:
        raise AgentoptError(
            f"cannot read the lockfile {file}: {error.strerror}. "
            f"Ship it with your code, or write it with: {_HOW_TO_LOCK}"
        ) from None


def _nearest(taker: str) -> Path:
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / LOCK_NAME).is_file():
            return folder / LOCK_NAME
    raise AgentoptError(
        f"there is no {LOCK_NAME} in {here} or above it. "
        f"Pass its path to {taker}, or write it with: {_HOW_TO_LOCK}"
    )


@lru_cache(maxsize=8)
def _read_once(file: Path, state: tuple[int, int, int]) -> dict[str, LockedChoice]:
    """Servers ask on every request, and a lockfile can have thousands of lines."""
    return choices_in(read_document(file))
