"""Picks the traces to import, by their name and their time."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from pytest_agentopt.traces.span import Skipped


class TraceFilter(NamedTuple):
    """The traces that are wanted. Its times are in seconds since the epoch."""

    names: Sequence[str] = ()  # Each is a name or a pattern. With none, any name will do.
    since: float | None = None
    until: float | None = None
    failed: bool = False  # Only a task log says which tasks failed.

    def check(self, name: str, start: float | None) -> None:
        """Raise `Skipped` if the trace is not wanted."""
        if self.names and not any(_fits(name, each) for each in self.names):
            raise Skipped(f"named {name!r}" if name else "no name to match with --name")
        if self.since is None and self.until is None:
            return
        if start is None:
            raise Skipped("no time to compare with --since or --until")
        if self.since is not None and start < self.since:
            raise Skipped("before --since")
        if self.until is not None and start >= self.until:
            raise Skipped("not before --until")


def _fits(name: str, pattern: str) -> bool:
    """Match in any letter case. Brackets are plain text, since spans' names often have them."""
    return fnmatchcase(name.casefold(), pattern.strip().casefold().replace("[", "[[]"))
