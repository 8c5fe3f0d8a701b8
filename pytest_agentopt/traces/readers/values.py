"""Reads fields, numbers and times, however an exporter spells them."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

Fields = dict[str, Any]
_LATEST_SECONDS = 10**10  # This is in the year 2286, so a larger time is in a smaller unit.


def folded(record: Mapping[str, Any]) -> Fields:
    """Return a record with plain names: `traceId`, `traceID` and `trace_id` become `traceid`."""
    return {_fold(name): value for name, value in record.items()}


@lru_cache(maxsize=1024)
def _fold(name: str) -> str:
    return name.lower().replace("_", "").strip()


def first(fields: Mapping[str, Any], *names: str) -> Any:
    """Return the first of the named fields that is not empty, or None."""
    return next((fields[x] for x in names if fields.get(x) not in (None, "", [], {})), None)


def text(value: Any) -> str:
    """Return a string or an integer as text, and anything else as ""."""
    return str(value).strip() if isinstance(value, str | int) else ""


def decoded(value: Any) -> Any:
    """Decode the JSON in a string, as many times as an exporter has encoded it."""
    with suppress(ValueError):
        while isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
            value = json.loads(value)
    return value


def mapping(value: Any) -> Fields:
    """Return the object that a value is or encodes, or else an empty one."""
    value = decoded(value)
    return value if isinstance(value, dict) else {}


def amount(value: Any) -> float | None:
    """Return a value as a finite number that is not negative, or None if it is not one."""
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and 0 <= float(value) < math.inf:
            return float(value)
    return None


def seconds(value: Any) -> float | None:
    """Return a time in seconds since the epoch, or None.

    It may be given in ISO 8601, or as a count of seconds, milliseconds, microseconds or
    nanoseconds.
    """
    if (number := amount(value)) is None:
        with suppress(TypeError, ValueError):
            time = datetime.fromisoformat(value)
            number = max(time.replace(tzinfo=time.tzinfo or UTC).timestamp(), 0)
    while number and number > _LATEST_SECONDS:
        number /= 1000
    return number or None


def flattened(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf with a dotted name such as `a.0.b`, as OpenTelemetry names attributes."""
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flattened(each, f"{name}.{key}" if name else str(key))
    else:
        yield name, value


def under(flat: Fields, prefix: str) -> Fields:
    """Return the fields whose names start with `prefix`, without it."""
    return {x.removeprefix(prefix): flat[x] for x in flat if x.startswith(prefix)}


def rebuilt(flat: Fields, name: str) -> Any:
    """Return the value that was flattened under `name`, or None if there is none."""
    if name in flat:
        return flat[name]
    tree: Fields = {}
    for key, value in under(flat, f"{name}.").items():
        *path, last = key.split(".")
        branch = tree
        for step in path:
            if not isinstance(branch.get(step), dict):
                branch[step] = {}
            branch = branch[step]
        branch.setdefault(last, value)
    return _with_lists(tree) if tree else None


def _with_lists(tree: Any) -> Any:
    """Turn each object whose keys are all numbers back into a list."""
    if not isinstance(tree, dict):
        return tree
    if all(map(str.isdecimal, tree)):
        return [_with_lists(tree[key]) for key in sorted(tree, key=int)]
    return {key: _with_lists(each) for key, each in tree.items()}
