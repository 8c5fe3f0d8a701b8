"""Reads a dataset from JSON or JSON Lines."""

import json
import re
from pathlib import Path

from pytest_agentopt.core.datasets.base import NOT_A_LIST, Lines, bad_line, name_of_the_list
from pytest_agentopt.core.readers.files import format_of, text_of

_BETWEEN_VALUES = re.compile(r"[\s,:]*")


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Return an object's fields, or raise if one is repeated. `json` would keep only the last."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        names = [name for name, _ in pairs]
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"the field {twice!r} appears twice in one object")
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def read(path: Path, data: bytes) -> Lines:
    """Yield the datapoints of either format.

    The content decides which, because people save an array as .jsonl and JSON Lines as .json.
    """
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
            raise bad_line(
                path, number, f"{cause}. Each line must hold one whole datapoint"
            ) from None
        except ValueError as error:
            raise bad_line(path, number, str(error)) from None


def _json_array(path: Path, text: str) -> Lines:
    """Yield an array's items, decoding them one by one to learn the line where each starts."""
    line, counted = 1, 0
    try:
        whole, end = json.loads(text), _next_value(text, 0) + 1
        if isinstance(whole, dict) and (name := name_of_the_list(list(whole))) is not None:
            for _ in range(2 * list(whole).index(name) + 1):  # Pass the names and values before it.
                _, end = _DECODER.raw_decode(text, _next_value(text, end))
            whole, end = _DECODER.decode(text)[name], _next_value(text, end) + 1
        if not isinstance(whole, list):
            raise ValueError(f"{NOT_A_LIST}, such as [{{...}}, {{...}}]")
        for _ in whole:
            start = _next_value(text, end)
            line, counted = line + text.count("\n", counted, start), start
            value, end = _DECODER.raw_decode(text, start)
            yield line, value
    except json.JSONDecodeError as error:
        cause = f"not valid JSON ({error.msg}, column {error.colno})"
        raise bad_line(path, error.lineno, cause) from None
    except ValueError as error:
        raise bad_line(path, line, str(error)) from None


def _next_value(text: str, at: int) -> int:
    gap = _BETWEEN_VALUES.match(text, at)
    return gap.end() if gap else at
