"""Appends to the task log, which is JSON Lines with the format's version on every line.

A line's `event` is a `task`, a policy's `decision`, a `call` that no task holds, or feedback: an
`outcome` or a `correction`.
"""

import json
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from time import time_ns  # noqa: TID251  Production is no eval.
from typing import Any

from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.log import warn_once

VERSION = 1
LogPath = str | os.PathLike[str]

_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT
_FLAGS |= getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_PRIVATE = 0o600  # It may hold users' queries.


def record_score(log: LogPath, task_id: str, score: float) -> None:
    """Log how a task did, from 0 to 1, from any process at any time. Its last score counts."""
    if not (isinstance(task_id, str) and task_id):
        raise AgentoptError(f"give the task's id, which is `task.id`, not {task_id!r:.60}.")
    append(Path(log), "outcome", task_id, {"score": checked_score(score)})


def checked_score(score: Any) -> float:
    if not hasattr(score, "__float__") or not 0 <= float(score) <= 1:
        raise AgentoptError(f"a score is a number from 0 to 1, not {score!r:.60}.")
    return float(score)


def new_id() -> str:
    """Return an id that no other task has. Ids sort by time, which makes them quick to index."""
    return f"{time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"


def append(path: Path, event: str, task_id: str, details: Mapping[str, object]) -> None:
    """Append one event in a single write, so that processes can share a log. This never raises.

    The file is opened anew for each line, so it can be rotated or deleted at any moment.
    """
    time = datetime.now(UTC).isoformat(timespec="microseconds")
    record = {"version": VERSION, "event": event, "id": task_id, "time": time, **details}
    try:
        line = json.dumps(record).encode() + b"\n"
        file = _opened(path)
        try:
            if os.write(file, line) < len(line):
                raise OSError("there was room for only part of a line")
            if _joined_a_torn_line(file, len(line)):
                os.write(file, line)  # Our readers take it once, and others can read this copy.
        finally:
            os.close(file)
    except (OSError, TypeError, ValueError) as error:
        warn_once(_cannot_write(path, error))


def check_writable(path: Path) -> None:
    try:
        os.close(_opened(path))
    except OSError as error:
        raise AgentoptError(_cannot_write(path, error)) from error


def _cannot_write(path: Path, error: Exception) -> str:
    return f"cannot write the task log {path}: {getattr(error, 'strerror', None) or error}"


def _opened(path: Path) -> int:
    try:
        return os.open(path, _FLAGS, _PRIVATE)
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        return os.open(path, _FLAGS, _PRIVATE)


def _joined_a_torn_line(file: int, size: int) -> bool:
    """Return whether the `size` bytes just written follow a line that a crash cut short.

    Before the write, that would look the same as another process being in the middle of its line.
    """
    try:
        os.lseek(file, -size - 1, os.SEEK_CUR)
    except OSError:  # Ours is the first line, or the file is a pipe.
        return False
    return os.read(file, 1) not in (b"\n", b"")
