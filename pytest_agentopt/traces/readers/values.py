"""Fields, numbers and times, however an exporter spells them."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

Fields = dict[str, Any]
_LATEST_SECONDS = 10**10


def folded(record: Mapping[str, Any]) -> Fields:
    """So that `traceId`, `traceID` and `trace_id` are all `traceid`."""
    return {_fold(name): value for name, value in record.items()}


@lru_cache(maxsize=1024)
def _fold(name: str) -> str:
    return name.lower().replace("_", "").strip()


def first(fields: Mapping[str, Any], *names: str) -> Any:
    return next((fields[x] for x in names if fields.get(x) not in (None, "", [], {})), None)


def text(value: Any) -> str:
    return str(value).strip() if isinstance(value, str | int) else ""


def decoded(value: Any) -> Any:
    """Exporters put JSON inside strings, sometimes more than once."""
    with suppress(ValueError):
        while isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
            value = json.loads(value)
    return value


def mapping(value: Any) -> Fields:
    value = decoded(value)
    return value if isinstance(value, dict) else {}


def amount(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and 0 <= float(value) < math.inf:
            return float(value)
    return None


def seconds(value: Any) -> float | None:
    """From ISO 8601, or from a count of seconds or of any thousandth part of them."""
    if (number := amount(value)) is None:
        with suppress(TypeError, ValueError):
            time = datetime.fromisoformat(value)
            number = max(time.replace(tzinfo=time.tzinfo or UTC).timestamp(), 0)
    while number and number > _LATEST_SECONDS:
        number /= 1000
    return number or None


def flattened(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """`{"a": [{"b": 1}]}` gives `a.0.b`, as OpenTelemetry names attributes."""
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flattened(each, f"{name}.{key}" if name else str(key))
    else:
        yield name, value


def under(flat: Fields, prefix: str) -> Fields:
    return {x.removeprefix(prefix): flat[x] for x in flat if x.startswith(prefix)}


def rebuilt(flat: Fields, name: str) -> Any:
    """The value that was flattened under `name`."""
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
    if not isinstance(tree, dict):
        return tree
    if all(map(str.isdecimal, tree)):
        return [_with_lists(tree[key]) for key in sorted(tree, key=int)]
    return {key: _with_lists(each) for key, each in tree.items()}
