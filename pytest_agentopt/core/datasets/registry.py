"""Reads a dataset file with the reader for its suffix."""

import os
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from pytest_agentopt.core.datasets import csv_file, json_file, parquet_file, xlsx_file, yaml_file
from pytest_agentopt.core.datasets.base import MAX_DATAPOINTS, bad_line
from pytest_agentopt.core.readers.files import format_of, read_bytes
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.yaml_limits import TOO_DEEP

# The function that reads a file with each suffix.
READERS = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), json_file.read),
    **dict.fromkeys((".csv", ".tsv", ".txt"), csv_file.read),
    **dict.fromkeys((".yaml", ".yml"), yaml_file.read),
    ".xlsx": xlsx_file.read,
    ".parquet": parquet_file.read,
}
MAX_FILE_BYTES = 100_000_000


def read_dataset_file(path: Path) -> list[tuple[int, object]]:
    """Return each datapoint with its line. Stop at one more than a dataset may have."""
    if not os.path.exists(path):  # noqa: PTH110  # Path.exists raises where it may not look.
        raise AgentoptError(_not_found(path))
    if path.is_dir():
        raise AgentoptError(f"the dataset {path} is a folder. Name a file, or pass a list.")
    if format_of(path) not in READERS:
        raise AgentoptError(
            f"cannot tell the format of {path}. A dataset's name ends in one of "
            f"{', '.join(READERS)}, and then perhaps .gz. Read any other format yourself, and "
            "pass a list."
        )
    try:
        every_line = READERS[format_of(path)](path, read_bytes(path, MAX_FILE_BYTES))
        lines = list(islice(every_line, MAX_DATAPOINTS + 1))
    except RecursionError:
        raise AgentoptError(f"{path} is {TOO_DEEP}.") from None
    _refuse_strays(path, lines)
    return lines


def _not_found(path: Path) -> str:
    nearest = get_close_matches(path.name, [each.name for each in path.parent.glob("*")], 1, 0.7)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else "Its path is relative to the test file."
    return f"the dataset {path} does not exist. {hint}"


def _refuse_strays(path: Path, lines: list[tuple[int, object]]) -> None:
    """Raise if a datapoint is empty, or lacks fields while others have them."""
    has_fields = any(isinstance(value, dict) for _, value in lines)
    for line, value in lines:
        if value is None:
            raise bad_line(path, line, "this datapoint is empty. Fill it in or remove it")
        if has_fields and not isinstance(value, dict):
            raise bad_line(path, line, "expected an object with fields, like the other datapoints")
