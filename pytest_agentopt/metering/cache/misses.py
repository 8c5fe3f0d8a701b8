"""Says how a request differs from the nearest one that an earlier run stored."""

import re
from collections.abc import Iterable, Mapping

from pytest_agentopt.metering.cache.prompt_prefixes import Parts

_MOST_CHANGES_NAMED = 5
_ADDRESS = ("model", "the base URL", "the endpoint")
_USUAL_SUSPECTS = {
    "a UUID": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "a time": r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*",
    "a made-up id": r"\b[0-9a-f]{16,}\b",
    "a Unix time": r"\b1\d{9,18}(\.\d+)?\b",
    "a date": r"\d{4}-\d\d-\d\d",
}

Outline = Mapping[str, str]


def changes_from_nearest(new: Outline, stored: Iterable[Outline]) -> list[str] | None:
    """The names of the parts that differ, or None with nothing to compare."""
    changes = (
        [name for name in {**new, **old} if new.get(name) != old.get(name)] for old in stored
    )
    return min(changes, key=lambda names: (len(names), "model" in names), default=None)


def to_the_same_model(new: Outline, stored: Iterable[Outline]) -> list[Outline]:
    return [old for old in stored if all(old.get(name) == new[name] for name in _ADDRESS)]


def describe(changes: list[str], parts: Parts) -> str:
    """Never quotes the request, which may be private."""
    more = ", ..." if len(changes) > _MOST_CHANGES_NAMED else ""
    named = ", ".join(changes[:_MOST_CHANGES_NAMED]) + more
    text = "".join(
        text for each in parts.values() for name, text in each.items() if name in changes
    )
    for what, pattern in _USUAL_SUSPECTS.items():
        if re.search(pattern, text):
            return f'{named}, which holds {what} (to ignore it: cache_ignore=[r"{pattern}"])'
    return named
