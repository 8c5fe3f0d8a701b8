"""Reads the records of a file, whether it is JSON or JSON Lines."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.traces.notes import Notes
from pytest_agentopt.traces.readers.json_stream import (
    CHUNK,
    MAX_RECORD,
    BadJson,
    JsonRecord,
    JsonStream,
)

MAX_FILE_BYTES = 5_000_000_000
_LINES_TO_TELL = 5


def check_file(path: Path) -> None:
    """Raise if `path` is a folder, is missing or is too large, before any file is read."""
    if path.is_dir():
        raise AgentoptError(f"{path} is a folder. Name its files, as in {path / '*.json'}")
    try:
        _check_size(path, path.stat().st_size)
    except OSError as error:
        raise AgentoptError(f"cannot read {path}: {error.strerror}") from None


def records_in(path: Path, skipped: Notes) -> Iterator[JsonRecord]:
    """Yield the records of a file, which may be gzipped.

    A bad line of JSON Lines is skipped. A fault in a JSON document raises, as nothing after it can
    be trusted.
    """
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            encoding = json.detect_encoding(file.peek(4)[:4])
            for record in _records(io.TextIOWrapper(file, encoding), path, skipped):
                if isinstance(file, gzip.GzipFile):
                    _check_size(path, file.tell())
                yield record
    except BadJson as error:
        raise AgentoptError(
            f"{path}, line {error.line}: {error}. Export it again, as JSON or JSON Lines."
        ) from None
    except UnicodeError:
        raise AgentoptError(f"{path} is not UTF-8. Export it as JSON or JSON Lines.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise AgentoptError(f"cannot read {path}: {cause}") from None


def _records(text: io.TextIOBase, path: Path, skipped: Notes) -> Iterator[JsonRecord]:
    head = text.read(CHUNK)
    if head.startswith("version https://git-lfs."):
        raise AgentoptError(f"{path} is a Git LFS pointer, not the data. Run: git lfs pull")
    if not _is_json_lines(head):
        yield from JsonStream(head, text.read).records()
        return
    first_lines = io.StringIO(head + text.readline(MAX_RECORD))
    for number, line in enumerate(chain(first_lines, iter(lambda: text.readline(MAX_RECORD), ""))):
        if len(line) >= MAX_RECORD:
            raise BadJson(number + 1, f"a line is over {MAX_RECORD // 10**6} MB, the limit")
        try:  # Files that were joined may each bring a byte order mark.
            yield from list(JsonStream(line.strip("\ufeff\n"), line=number + 1).records())
        except BadJson as error:
            skipped.add(str(error), f"{path}, line {number + 1}")


def _is_json_lines(head: str) -> bool:
    """Return whether a file that starts with `head` is JSON Lines.

    Several lines are tried, as the first may be broken, as it is in the tail of a log.
    """
    lines = head.lstrip().split("\n", _LINES_TO_TELL)[:_LINES_TO_TELL]
    opens_a_document = lines[0].startswith("[") or lines[0].rstrip().endswith(("[", "{"))
    return not opens_a_document and any(map(_is_object, lines))


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        most = MAX_FILE_BYTES // 10**9
        raise AgentoptError(f"{path} is over {most} GB, the limit. Export a shorter period.")
