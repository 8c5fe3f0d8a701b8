"""Dataset files as values, each with the line that it starts on."""

import json
import os
import re
from collections.abc import Callable
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from pytest_agentopt.core.datasets.record import fold
from pytest_agentopt.core.datasets.tables import Lines, read_delimited, read_parquet, read_workbook
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.files import format_of, read_bytes, text_of
from pytest_agentopt.runtime.yaml_limits import LOADER, TOO_DEEP, check_yaml_size

MAX_FILE_BYTES = 100_000_000

_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_BEFORE_THE_LIST = re.compile(r'\s*(\{\s*"(\\.|[^"\\])*"\s*:\s*)?\[')
_NOT_A_LIST = "expected a list with one item for each datapoint, alone or under the only key"


def read_dataset_file(path: Path, most: int) -> list[tuple[int, object]]:
    """Stops after `most` values."""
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
        lines = list(islice(READERS[format_of(path)](path, read_bytes(path, MAX_FILE_BYTES)), most))
    except RecursionError:
        raise AgentoptError(f"{path} is {TOO_DEEP}.") from None
    _refuse_strays(path, lines)
    return lines


def _not_found(path: Path) -> str:
    nearest = get_close_matches(path.name, [each.name for each in path.parent.glob("*")], 1, 0.7)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else "Its path is relative to the test file."
    return f"the dataset {path} does not exist. {hint}"


def _bad(path: Path, line: int, cause: str) -> AgentoptError:
    return AgentoptError(f"{path}, line {line}: {cause}.")


def _refuse_strays(path: Path, lines: list[tuple[int, object]]) -> None:
    has_fields = any(isinstance(value, dict) for _, value in lines)
    for line, value in lines:
        if value is None:
            raise _bad(path, line, "this datapoint is empty. Fill it in or remove it")
        if has_fields and not isinstance(value, dict):
            raise _bad(path, line, "expected an object with fields, like the other datapoints")


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        names = [name for name, _ in pairs]
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"the field {twice!r} appears twice in one object")
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _read_json(path: Path, data: bytes) -> Lines:
    """Goes by content, since people save an array as .jsonl and JSON Lines as .json."""
    text = re.sub(r"\r\n?", "\n", text_of(data, path))
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        return iter(())
    first, named_json = lines[0][1].strip(), format_of(path) == ".json"
    if len(lines) > 1 and _is_json(first):
        return _json_lines(path, lines)
    if named_json or (first.startswith("[") and (len(lines) > 1 or first[1:].lstrip()[:1] == "{")):
        return _json_array(path, text)
    return _json_lines(path, lines)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _json_lines(path: Path, lines: list[tuple[int, str]]) -> Lines:
    for number, line in lines:
        try:
            yield number, _DECODER.decode(line)
        except json.JSONDecodeError as error:
            cause = f"not valid JSON ({error.msg}, column {error.colno})"
            raise _bad(path, number, f"{cause}. Each line must hold one whole datapoint") from None
        except ValueError as error:
            raise _bad(path, number, str(error)) from None


def _json_array(path: Path, text: str) -> Lines:
    line, counted = 1, 0
    try:
        whole = json.loads(text)
        if isinstance(whole, dict) and len(whole) == 1:
            (whole,) = _DECODER.decode(text).values()
        if not isinstance(whole, list) or not (opening := _BEFORE_THE_LIST.match(text)):
            raise ValueError(f"{_NOT_A_LIST}, such as [{{...}}, {{...}}]")
        end = opening.end()
        for _ in whole:
            gap = _BETWEEN_ITEMS.match(text, end)
            start = gap.end() if gap else end
            line, counted = line + text.count("\n", counted, start), start
            value, end = _DECODER.raw_decode(text, start)
            yield line, value
    except json.JSONDecodeError as error:
        cause = f"not valid JSON ({error.msg}, column {error.colno})"
        raise _bad(path, error.lineno, cause) from None
    except ValueError as error:
        raise _bad(path, line, str(error)) from None


def _read_yaml(path: Path, data: bytes) -> Lines:
    text = text_of(data, path)
    line = 1
    try:
        check_yaml_size(text, path)
        loader = LOADER(text)
        root = loader.get_single_node()
        if root is None or root.tag.endswith(":null"):
            return
        if isinstance(root, yaml.MappingNode) and len(root.value) == 1:
            root = root.value[0][1]
        if not isinstance(root, yaml.SequenceNode):
            raise ValueError(f"{_NOT_A_LIST}, each starting with '- '")
        for node in root.value:
            line = node.start_mark.line + 1
            if isinstance(node, yaml.MappingNode):
                _prepare_yaml_row(path, node)
            yield line, loader.construct_object(node, deep=True)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else line
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise _bad(path, line, f"not valid YAML ({cause})") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise _bad(path, line, f"not valid YAML ({error.reason})") from None
    except AgentoptError:
        raise
    except ValueError as error:
        raise _bad(path, line, str(error)) from None


def _prepare_yaml_row(path: Path, row: Any) -> None:
    names = set()
    for key, value in row.value:
        if not isinstance(key, yaml.ScalarNode):
            continue
        if key.value in names:  # YAML would let the second silently replace the first.
            cause = f"the field {key.value!r} appears twice in one datapoint. Add the missing '- '"
            raise _bad(path, key.start_mark.line + 1, cause)
        names.add(key.value)
        is_id = fold(key.value) == "id" and isinstance(value, yaml.ScalarNode)
        if is_id and value.tag.endswith((":int", ":float", ":bool")):
            read = yaml.safe_load(value.value)
            if str(read) != value.value:  # YAML reads 010 as 8, 1.10 as 1.1, and no as False.
                value.tag = "tag:yaml.org,2002:str"


READERS: dict[str, Callable[[Path, bytes], Lines]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _read_json),
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_delimited),
    **dict.fromkeys((".yaml", ".yml"), _read_yaml),
    ".xlsx": read_workbook,
    ".parquet": read_parquet,
}
