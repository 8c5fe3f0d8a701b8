"""Refuses YAML that is small on disk, but too large or too deep to build."""

from math import inf
from pathlib import Path

import yaml

from pytest_agentopt.runtime.errors import AgentoptError

MAX_DEPTH = 200
TOO_DEEP = f"nested too deeply. The limit is {MAX_DEPTH} levels"
MAX_ALIASED_BYTES = 100_000_000
LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_BYTES_PER_VALUE = 10  # Each value counts as this much, beyond the length of its text.


def check_yaml_size(text: str, path: Path) -> None:
    """Raise if the YAML is nested too deeply, or if its aliases would expand too far.

    This reads only the parser's events, which takes no recursion and leaves aliases unexpanded.
    """
    anchored: dict[str, tuple[float, int]] = {}  # Size and depth.
    unclosed: list[tuple[str | None, float, int]] = []  # Anchor, size before it, and deepest.
    size = aliased = 0.0
    for event in yaml.parse(text, Loader=LOADER):
        depth = 0
        if isinstance(event, yaml.AliasEvent):
            added, depth = anchored.get(event.anchor or "", (0, 0))
            size, aliased = size + added, aliased + added
        elif isinstance(event, yaml.ScalarEvent):
            size += (added := _BYTES_PER_VALUE + len(event.value))
            if event.anchor:
                anchored[event.anchor] = added, 0
            continue
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, size, 0))
            size += _BYTES_PER_VALUE
            if event.anchor:
                anchored[event.anchor] = inf, 0  # Until it is closed.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, deepest = unclosed.pop()
            depth = deepest + 1
            if anchor:
                anchored[anchor] = size - before, depth
        if unclosed and depth > unclosed[-1][2]:
            unclosed[-1] = (*unclosed[-1][:2], depth)
        if aliased > MAX_ALIASED_BYTES or len(unclosed) + depth > MAX_DEPTH:
            cause = f"it is {TOO_DEEP}"
            if aliased == inf:
                cause = "not YAML that can be written out, as an alias is inside itself"
            elif aliased > MAX_ALIASED_BYTES:
                cause = f"its aliases stand for over {MAX_ALIASED_BYTES // 10**6} MB, the limit"
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise AgentoptError(f"{path}, line {line}: {cause}.")
