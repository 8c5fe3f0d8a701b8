"""Hashes a datapoint's content in the same way in every process, checkout and file format.

Lockfiles hold these hashes, so what an existing value hashes to must never change.
"""

import dataclasses
import inspect
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import date, time
from decimal import Decimal
from enum import Enum
from hashlib import sha256
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

_LENGTH = 12  # A fingerprint keeps this many hex digits of the SHA-256 digest.
_DEEPEST = 60  # Anything that is nested deeper than this does not affect the hash.
_ADDRESS = re.compile(r"\b0x[0-9a-fA-F]{6,}")  # A repr's memory address differs in each process.


def fingerprint(value: object, root: Path | None = None) -> str:
    """Return a short hash of `value`. Paths count as relative to `root`, so checkouts agree."""
    return _digest(_Encoder(root).encode(value, 0))[:_LENGTH]


def ids_from_content(fingerprints: Iterable[str]) -> list[str]:
    """Return an id for each fingerprint. Copies of a datapoint get HASH, HASH-2 and so on."""
    seen: Counter[str] = Counter()
    ids = []
    for each in fingerprints:
        seen[each] += 1
        ids.append(each if seen[each] == 1 else f"{each}-{seen[each]}")
    return ids


def as_text(value: object) -> str | None:
    """Return a single value as a CSV cell would hold it, or None for a value that has parts."""
    if isinstance(value, Enum):
        return as_text(value.value) or value.name
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        # pandas turns a column of whole numbers into floats, and its gaps into NaN.
        return "" if value != value else str(int(value) if value.is_integer() else float(value))
    if isinstance(value, int | Decimal | UUID):
        return str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if _package(value) == "numpy" and getattr(value, "ndim", None) == 0:
        return as_text(plain) if (plain := value.item()) is not value else str(value)  # type: ignore[attr-defined]
    return None


def _package(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()


class _Encoder:
    """Turns any value into canonical text. Each container becomes a digest of its parts."""

    def __init__(self, root: Path | None) -> None:
        self._root = root
        # This holds each object too, so that a temporary one cannot hand its id() to another.
        self._seen: dict[int, tuple[object, str]] = {}

    def encode(self, value: object, depth: int) -> str:
        text = self._portable(value) if isinstance(value, PurePath) else as_text(value)
        if text is not None:
            return json.dumps(text)
        if depth > _DEEPEST:
            return "deep"
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "cycle"
            self._seen[id(value)] = value, _digest(self._parts(_plain(value), depth + 1))
        return self._seen[id(value)][1]

    def _parts(self, value: Any, depth: int) -> str:
        if isinstance(value, bytes | bytearray | memoryview):
            return f"bytes {sha256(bytes(value)).hexdigest()}"
        if isinstance(value, Mapping):
            pairs = (f"{self.encode(k, depth)}:{self.encode(v, depth)}" for k, v in value.items())
            return f"mapping {','.join(sorted(pairs))}"
        if isinstance(value, Set):
            return f"set {','.join(sorted(self.encode(each, depth) for each in value))}"
        if isinstance(value, Sequence):
            return f"sequence {','.join(self.encode(each, depth) for each in value)}"
        if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
            # The module is left out, because its name depends on pytest's import mode.
            return f"named {getattr(value, '__qualname__', getattr(value, '__name__', ''))}"
        return f"{type(value).__qualname__} {self.encode(_state(value), depth)}"

    def _portable(self, path: PurePath) -> str:
        root = self._root
        if root and path.is_absolute() and path.parts[:2] == root.absolute().parts[:2]:
            path = PurePath(os.path.relpath(path, root))
        return path.as_posix()


def _plain(value: Any) -> object:
    """Return a record or an array as the mapping or list that it stands for."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (each.name for each in dataclasses.fields(value) if each.compare)
        return {name: getattr(value, name, None) for name in fields}
    if hasattr(type(value), "__pydantic_fields_set__"):
        return dict(value)
    if _package(value) == "pandas" and hasattr(value, "to_dict"):
        return value.to_dict()
    if _package(value) in ("numpy", "pandas", "torch") and hasattr(value, "tolist"):
        return value.tolist()
    return value


def _state(value: object) -> object:
    """Return what pickling would keep of an object, or else its repr without memory addresses."""
    try:
        state = value.__getstate__()
    except Exception:  # Files, sockets and the like refuse.
        state = None
    return _ADDRESS.sub("", repr(value)) if state is None else state
