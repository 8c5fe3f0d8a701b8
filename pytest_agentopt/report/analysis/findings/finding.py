"""The record that every kind of finding shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str
    data: Mapping[str, object] = field(default_factory=dict)  # Its numbers, for the JSON.
    brief: bool = True  # Whether it earns a place in the terminal.
