"""Reads the lines of a task log one at a time, for fitting policies and for `agentopt status`."""

import gzip
import json
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.task_log import VERSION

_LONGEST_LINE = 16_000_000  # In bytes. A longer line counts as damaged.
_START = b'{"version": 1, "event": '
_BEFORE_A_START = re.compile(b"(?=" + re.escape(_START) + b")")
_GZIP = b"\x1f\x8b"


def records_in(path: Path) -> Iterator[tuple[int, dict[str, Any] | None]]:
    """Yield each line's number and record, which is None where the line is damaged."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
            for number, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), b""), 1):
                if line := line.removeprefix(BOM_UTF8).strip(b" \t\r\n\0"):
                    yield from ((number, each) for each in _records(line, path, number))
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise AgentoptError(f"cannot read the task log {path}: {cause}") from None


def _records(line: bytes, path: Path, number: int) -> Iterator[dict[str, Any] | None]:
    try:
        record = json.loads(line.decode())
    except (ValueError, RecursionError):
        record = None
    if isinstance(record, dict) and isinstance(version := record.get("version"), int):
        if version > VERSION:
            raise AgentoptError(
                f"{path}, line {number}: the log has format version {version}, and this release "
                f"reads up to {VERSION}. Upgrade pytest-agentopt."
            )
        yield record
    elif number == 1 and not _START.startswith(line[:10]):
        raise AgentoptError(
            f"{path}, line 1: not a task log, which is UTF-8 and begins with {_START[:10].decode()}"
            ". Give the file that `apply(log=...)` or `with_log` wrote."
        )
    elif _START in line[1:]:  # A line has followed one that a crash cut short.
        for part in filter(None, _BEFORE_A_START.split(line)):
            yield from _records(part, path, number)
    else:
        yield None


def bad_line(path: Path, number: int, error: Exception) -> AgentoptError:
    return AgentoptError(
        f"{path}, line {number}: not a task, a decision or feedback "
        f"({type(error).__name__}: {error}). Remove the line."
    )


def fraction(value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{value} is not from 0 to 1")
    return float(value)
