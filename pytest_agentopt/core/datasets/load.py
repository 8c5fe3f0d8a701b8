"""Loads a marker's `dataset`, in any of its forms, as rows with stable ids."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

from pytest_agentopt.core.datasets.base import MAX_DATAPOINTS, CaseFoldingDict, fold
from pytest_agentopt.core.datasets.registry import READERS, read_dataset_file
from pytest_agentopt.core.fingerprint import as_text, fingerprint, ids_from_content
from pytest_agentopt.core.readers.files import format_of
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.yaml_limits import MAX_DEPTH, TOO_DEEP

# A list of such paths is more likely to be datapoints than a mistake.
_LIKELY_DOCUMENTS = (".txt",)


@dataclass(frozen=True, slots=True)
class DatasetRow:
    """One datapoint: its id, the value that the eval gets, and a hash of that value."""

    id: str
    value: object
    fingerprint: str


def load_dataset(source: object, base_dir: Path) -> list[DatasetRow]:
    """Return the rows of a path (relative to `base_dir`), a sequence or a DataFrame.

    An empty dataset is an error, so there is always at least one row.
    """
    if isinstance(source, str | PathLike):
        path = base_dir / Path(source).expanduser()
        lines = read_dataset_file(path)
        name = str(path)
        places = [f"line {line}" for line, _ in lines]
        values = [CaseFoldingDict(each) if isinstance(each, dict) else each for _, each in lines]
    else:
        name, values = "the dataset", _in_memory(source)
        places = [f"item {index}" for index in range(len(values))]
    if not values:
        raise AgentoptError(f"{name} is empty. An eval needs at least one datapoint.")
    if len(values) > MAX_DATAPOINTS:
        raise AgentoptError(f"{name} has over {MAX_DATAPOINTS:,} datapoints. Use a sample of it.")
    for place, value in zip(places, values, strict=True):
        if _is_too_deep(value):
            raise AgentoptError(f"{name}, {place}: this datapoint is {TOO_DEEP}.")

    fingerprints = [fingerprint(_with_folded_names(value), base_dir) for value in values]
    rows = []
    first_place: dict[str, str] = {}
    for place, value, content, content_id in zip(
        places, values, fingerprints, ids_from_content(fingerprints), strict=True
    ):
        row_id = _given_id(value, f"{name}, {place}") or content_id
        if row_id in first_place:
            raise AgentoptError(
                f"{name}, {place}: duplicate id {row_id!r}, first used at {first_place[row_id]}. "
                "Give each datapoint its own id."
            )
        first_place[row_id] = place
        rows.append(DatasetRow(row_id, value, content))
    return rows


def note_on_paths(source: object) -> str:
    """Return a warning if the dataset is a list of data files' paths, and otherwise "".

    A path may be a datapoint in its own right, so such a list cannot be refused.
    """
    if not isinstance(source, list | tuple) or not all(
        isinstance(x, str | PathLike) for x in source
    ):
        return ""
    if not all(format_of(Path(each)) in READERS.keys() - _LIKELY_DOCUMENTS for each in source):
        return ""
    return (
        f"each path in its dataset, such as {Path(source[0]).name}, is one datapoint, and is not "
        'read. To run those files\' rows, join them. If paths are meant, write [{"path": ...}].'
    )


def field_of(value: object, name: str) -> object:
    """Return a row's field or an object's attribute, in any letter case, or None if absent."""
    if isinstance(value, Mapping):
        return CaseFoldingDict(value).get(name)
    spellings = (name, name.lower(), name.upper(), name.capitalize())
    found = next((getattr(value, each) for each in spellings if hasattr(value, each)), None)
    return None if callable(found) else found


def _in_memory(source: Any) -> list[object]:
    """Return the items of a dataset that is no file, up to one more than the limit."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(source, pandas.DataFrame):
        return _frame_rows(source.head(MAX_DATAPOINTS + 1))
    if isinstance(source, list | tuple | range):
        return list(source[: MAX_DATAPOINTS + 1])
    is_indexed = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    if is_indexed and not isinstance(source, Mapping | bytes | bytearray):
        # A slice will not do, because a Hugging Face dataset answers one with columns.
        rows = list(islice(source, min(len(source), MAX_DATAPOINTS + 1)))
        if all(isinstance(row, Mapping) for row in rows):
            return [CaseFoldingDict(row) for row in rows]
    part = (
        f", such as dataset[{next(iter(source))!r}]"
        if isinstance(source, Mapping) and source
        else ""
    )
    raise AgentoptError(
        "dataset must be a path, a list, a pandas DataFrame or a sequence of mappings, not "
        f"{type(source).__name__}. Pass a list with one item for each datapoint{part}."
    )


def _is_too_deep(value: object) -> bool:
    """Return whether a value is nested too deeply to be copied by recursion for each trial."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        holders = {id(each): each for each in level if isinstance(each, dict | list | tuple)}
        if not holders:
            return False
        level = [
            x
            for each in holders.values()
            for x in (each.values() if isinstance(each, dict) else each)
        ]
    return True


def _frame_rows(frame: Any) -> list[object]:
    if not frame.columns.is_unique:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise AgentoptError(f"the dataset has two columns named {twice!r}. Rename one.")
    if fold(frame.index.name) == "id" and "id" not in map(fold, frame.columns):
        frame = frame.reset_index()
    return [CaseFoldingDict(row) for row in frame.to_dict("records")]


def _with_folded_names(value: object) -> object:
    """Return a row with its names in lower case, so that retyping a header keeps its hash."""
    if not isinstance(value, Mapping):
        return value
    folded = {fold(name): each for name, each in value.items()}
    return folded if len(folded) == len(value) else value


def _given_id(value: object, where: str) -> str:
    given = field_of(value, "id")
    text = as_text(given)
    if text is None:
        raise AgentoptError(f"{where}: an id must be text or a number, not {type(given).__name__}.")
    return text.strip()
