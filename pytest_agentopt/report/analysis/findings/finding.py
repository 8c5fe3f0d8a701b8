"""Defines the record that every kind of finding shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    """One thing that the trials show, as a sentence and as data."""

    kind: str
    text: str
    data: Mapping[str, object] = field(default_factory=dict)  # Its numbers, for the JSON.
    brief: bool = True  # If false, only the page and the JSON have it.
