"""Finds the lockfile in production, and keeps serving its last good entry if it breaks."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from os import PathLike, stat_result
from pathlib import Path
from typing import Any, TypeVar

from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.runtime.lockfile import LOCK_NAME, LockedChoice, choices_in, read_document
from pytest_agentopt.runtime.log import warn_once

T = TypeVar("T")

_HOW_TO_LOCK = "pytest --agentopt-selector=auto"
_last_good: dict[Hashable, tuple[LockedChoice, Path]] = {}


def locked(name: str, path: str | PathLike[str] | None = None) -> Mapping[str, Any]:
    """Return the locked combo of the eval `name`: each role's label, or a parameter's value.

    `path` is the lockfile or its folder. By default it is the nearest agentopt.lock.yaml in the
    working directory or above it.
    """
    return from_lock(name, path, "locked", lambda entry, file: entry.typed(entry.combo))


def from_lock(
    name: str, path: str | PathLike[str] | None, user: str, use: Callable[[LockedChoice, Path], T]
) -> T:
    """Return what `use` makes of the eval's entry and its file.

    A lockfile is empty for a moment while it is copied over, and a new one may need a key that the
    process lacks. A running service must outlive both, so `user` then gets its last good entry.
    """
    key = name, user, str(path or Path.cwd())
    try:
        found = locked_choice(name, path)
        if key in _last_good and _last_good[key][0].swaps and not found[0].swaps:
            raise AgentoptError(f"{found[1]} has lost the swap of {name}.")
        result = use(*found)
    except AgentoptError as error:
        if key not in _last_good:
            raise
        result = use(*_last_good[key])
        warn_once(f"{name} goes on with the last lockfile that worked. The new one fails: {error}")
        return result
    _last_good[key] = found
    return result


def locked_choice(name: str, path: str | PathLike[str] | None = None) -> tuple[LockedChoice, Path]:
    """Return the eval's entry as it is now, and the file that holds it."""
    file, state = find_lock(path)
    evals = _read_once(file, version_of(state))
    if isinstance(evals, str):
        raise AgentoptError(evals)
    if name not in evals:
        raise AgentoptError(f"{file}: {unknown_name('eval', name, evals)}")
    return evals[name], file


def version_of(state: stat_result) -> Hashable:
    """Return a value that changes when the file does."""
    return state.st_ino, state.st_mtime_ns, state.st_size


def find_lock(
    path: str | PathLike[str] | None, taker: str = "locked()"
) -> tuple[Path, stat_result]:
    """Return the lockfile's path and status. An error says to pass a path to `taker`."""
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
def _read_once(file: Path, version: Hashable) -> dict[str, LockedChoice] | str:
    """Return the entries, or why there are none. Servers ask on every request, so both are kept."""
    try:
        return choices_in(read_document(file))
    except AgentoptError as error:
        return str(error)
