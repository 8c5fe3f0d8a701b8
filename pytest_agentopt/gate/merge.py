"""Makes one lockfile of the two sides of a merge conflict, without undoing either's choice.

This is a three-way merge of evals, and not of lines or YAML nodes, because a choice and the
baseline that measured it must come from the same side.
"""

import re
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pytest_agentopt.core.text import described
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.lockfile import LockedChoice, checked, choices_in
from pytest_agentopt.runtime.plain_yaml import CONFLICT, RESTORE, Section, parse, read_text

_HUNK = re.compile(
    r"^<{7}(?: [^\n]*)?\n(?P<ours>.*?)(?:^\|{7}(?: [^\n]*)?\n(?P<base>.*?))?"
    r"^={7}\n(?P<theirs>.*?)^>{7}(?: [^\n]*)?(?:\n|\Z)",
    re.MULTILINE | re.DOTALL,
)


class Merged(NamedTuple):
    """A resolved lockfile, with notes for the user on how it was resolved."""

    document: Section
    notes: list[str]
    chosen_by_pins: set[str]  # The evals for which `--agentopt-combo` picked the side.


def has_conflict(path: Path) -> bool:
    return path.is_file() and bool(CONFLICT.search(read_text(path)))


def merged(path: Path, pins: Mapping[str, str]) -> Merged:
    """Resolve the file's conflict, keeping for each eval the choice of the side that changed it.

    Where both sides have changed it, `pins` say which side's combo to keep.
    """
    *sides, base = (None if x is None else checked(parse(x, path)) for x in _versions(path))
    ours, theirs = (each or Section(path, 1) for each in sides)
    result = Merged(Section(path, 1), [f"Resolved the merge conflict in {path.name}."], set())
    evals, baselines = Section(path, 1), Section(path, 1)
    result.document.update({**theirs, **ours}, evals=evals, baselines=baselines)
    result.document["version"] = max(each.get("version", 1) for each in (ours, theirs))
    choices = [choices_in(each or Section(path, 1)) for each in (ours, theirs, base)]
    for name in {**choices[0], **choices[1]}:
        mine, other, before = (each.get(name) for each in choices)
        has_one_choice = _choice(mine) == _choice(other)
        if has_one_choice or (base is not None and _choice(other) == _choice(before)):
            takes_theirs = False
        elif base is not None and _choice(mine) == _choice(before):
            takes_theirs = True
        elif mine and other:  # Both have changed the choice, or nothing tells which has.
            takes_theirs = _as_pinned(path, name, mine, other, pins)
            result.chosen_by_pins.add(name)
        else:
            takes_theirs = mine is None
        kept, dropped = (theirs, ours) if takes_theirs else (ours, theirs)
        if (choice := other if takes_theirs else mine) is None:
            continue  # One side has deleted it.
        entries = [each.part("evals").part(name) for each in (kept, dropped, base or kept)]
        evals[name] = _three_way(*entries) if has_one_choice else entries[0]
        measured = [each.part("baselines").get(name) for each in (kept, dropped, base or kept)]
        is_as_before = has_one_choice and base and measured[0] == measured[2]
        baselines[name] = measured[1] if is_as_before else measured[0]
        if mine and other and not has_one_choice:
            result.notes.append(f"{name}: kept the changed choice, {described(choice.combo)}.")
    return result


def _versions(path: Path) -> list[str | None]:
    """Return the texts of our side, their side and their common base, which is None if unknown."""
    text = read_text(path)
    # Git has merged what it could in the file, so only its index tells who changed what.
    base, ours, theirs = (_from_git(path, stage) for stage in (1, 2, 3))
    if ours and theirs:
        return [ours, theirs, base or ""]
    has_base = all(each["base"] is not None for each in _HUNK.finditer(text))
    versions = [_HUNK.sub(rf"\g<{side}>", text) for side in ("ours", "theirs", "base")]
    if stray := CONFLICT.search(versions[0]):
        raise AgentoptError(f"{path}: a merge conflict has a stray {stray[1]}. {RESTORE}")
    return [*versions[:2], versions[2] if has_base else None]


def _from_git(path: Path, stage: int) -> str | None:
    """Return the file from git's index, where stage 1 is the base, 2 is ours and 3 is theirs."""
    command = ["git", "show", f":{stage}:./{path.name}"]
    try:
        done = subprocess.run(command, cwd=path.parent, capture_output=True, check=True, timeout=60)
        return done.stdout.decode("utf-8-sig")
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def _choice(entry: LockedChoice | None) -> object:
    """Return what the entry makes production serve, in a form that can be compared."""
    if entry is None:
        return None
    served = {
        r: (x.match, x.candidates.get(entry.combo.get(r, ""))) for r, x in entry.swaps.items()
    }
    return entry.combo, entry.policy, served


def _as_pinned(
    path: Path, name: str, ours: LockedChoice, theirs: LockedChoice, pins: Mapping[str, str]
) -> bool:
    """Return whether the pins pick their side. If they pick neither, raise an error that asks."""

    def is_pinned(side: LockedChoice) -> bool:
        return all(pins.get(role, label) == label for role, label in side.combo.items())

    if is_pinned(ours) != is_pinned(theirs):
        return is_pinned(theirs)
    lines = []
    for side, other, whose in ((ours, theirs, "ours"), (theirs, ours, "theirs")):
        differing = (f"{r}={x}" for r, x in side.combo.items() if other.combo.get(r, x) != x)
        words = [f"--agentopt-combo={each}" for each in differing]
        first = "" if words else f"git checkout --{whose} {shlex.quote(path.name)} && "
        command = first + shlex.join(["pytest", "--agentopt-rebase", *words])
        lines.append(f"  To keep {whose}, {described(side.combo)}:\n    {command}")
    raise AgentoptError(
        f"{path}: in this merge conflict, both sides may have changed what {name} has locked. "
        "Which is it to be?\n" + "\n".join(lines)
    )


def _three_way(kept: Section, other: Section, base: Section) -> Section:
    """Merge two entries key by key. `other` gives each key that `kept` has left as in `base`."""
    entry = Section(kept.path, kept.line)
    for key in {**kept, **other}:
        side = other if base is not kept and kept.get(key) == base.get(key) else kept
        entry.update({key: side[key]} if key in side else {})
    return entry
