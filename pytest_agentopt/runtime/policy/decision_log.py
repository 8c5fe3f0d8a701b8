"""Appends to the decision log, which is JSON Lines with the format's version on every line."""

import json
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.log import logger

VERSION = 1


def append(path: Path, event: str, decision_id: str, details: Mapping[str, object]) -> None:
    """Append one event in a single write, so that processes can share a log."""
    time = datetime.now(UTC).isoformat(timespec="seconds")
    record = {"version": VERSION, "event": event, "id": decision_id, "time": time, **details}
    line = json.dumps(record).encode() + b"\n"
    try:
        with open(path, "a+b", buffering=0, opener=_open_privately) as file:
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # A crash tore the last line: do not join it.
                    line = b"\n" + line
            file.write(line)
    except OSError as error:
        # A full disk must not fail the query that is being served.
        logger.warning("cannot write the decision log %s: %s", path, error.strerror)


def check_writable(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(_open_privately(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT))
    except OSError as error:
        raise AgentoptError(f"cannot write the decision log {path}: {error.strerror}") from error


def _open_privately(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)  # It holds users' queries.
