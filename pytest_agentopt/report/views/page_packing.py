"""What the parts of the page's data share: its JSON, its numbered values and its numbers."""

import json
import math
from collections.abc import Hashable
from typing import TypeVar

_Value = TypeVar("_Value", bound=Hashable)


class Numbered(dict[_Value, int]):
    """Numbers each distinct value, as most of them repeat."""

    def __missing__(self, value: _Value) -> int:
        self[value] = len(self)
        return self[value]


def to_json(value: object) -> str:
    """Safe inside a script element, which only `<` can end."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return text.replace("<", "\\u003c")


def size_of(value: object) -> int:
    return len(to_json(value).encode(errors="replace"))


def short(value: float | None) -> float | None:
    if value is None or not math.isfinite(value):
        return None
    return int(value) if value in (0, 1) else float(f"{value:.4g}")
