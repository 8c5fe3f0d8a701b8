"""Holds the helpers that keep the page's embedded JSON small and safe."""

import json
import math
from collections.abc import Hashable
from typing import TypeVar

_Value = TypeVar("_Value", bound=Hashable)


class Numbered(dict[_Value, int]):
    """Gives each distinct value the next number when it is first looked up, to store it once."""

    def __missing__(self, value: _Value) -> int:
        self[value] = len(self)
        return self[value]


def to_json(value: object) -> str:
    """Return compact JSON that is safe inside a script element, which only `<` can end."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return text.replace("<", "\\u003c")


def size_of(value: object) -> int:
    """Return how many bytes the value takes in the page."""
    return len(to_json(value).encode(errors="replace"))


def short(value: float | None) -> float | None:
    """Round a number to four significant digits, or return None if it is not finite."""
    if value is None or not math.isfinite(value):
        return None
    return int(value) if value in (0, 1) else float(f"{value:.4g}")
