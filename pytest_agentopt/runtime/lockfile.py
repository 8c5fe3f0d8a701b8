"""Reads what a lockfile has chosen. Its baselines, and writing it, are the gate's."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import NamedTuple

from pytest_agentopt.runtime.combo import Value
from pytest_agentopt.runtime.plain_yaml import RESTORE, Section, load

LOCK_NAME = "agentopt.lock.yaml"
VERSION = 1


class PolicyRef(NamedTuple):
    """What a lockfile's entry says under `policy`."""

    kind: str
    file: str  # A name in the lockfile's folder.
    sha256: str


@dataclass(frozen=True)
class LockedChoice:
    combo: dict[str, str]  # Role to label.
    _: KW_ONLY
    fallbacks: Sequence[dict[str, str]] = ()
    policy: PolicyRef | None = None
    values: Mapping[tuple[str, str], Value] = field(default_factory=dict)  # Where not text.

    def typed(self, labels: Mapping[str, str]) -> dict[str, Value]:
        """The combo or a fallback as production wants it: 3 for the label "3" of a number."""
        return {role: self.values.get((role, label), label) for role, label in labels.items()}


def read_document(path: Path) -> Section:
    document = load(path) if path.exists() else Section(path, 1)
    if document:
        document.refuse_misspelt(["version", "evals", "baselines"])
        if "version" not in document:
            raise document.error("", f"not a lockfile, which begins with 'version: {VERSION}'.")
        version = document.need("version", int)
        if version > VERSION:
            raise document.error(
                "version",
                f"lockfile version {version} is newer than this release reads ({VERSION}). "
                "Run: pip install --upgrade pytest-agentopt",
            )
        if version < 1:
            raise document.error("version", f"there is no lockfile version {version}. {RESTORE}")
    return document


def choices_in(document: Section) -> dict[str, LockedChoice]:
    evals = document.part("evals")
    return {name: _choice(evals.need(name, Section)) for name in evals}


def _choice(section: Section) -> LockedChoice:
    section.refuse_misspelt(["combo", "fallbacks", "policy", "measured"])
    combos = [section.need("combo", Section), *section.parts("fallbacks")]
    combo, *fallbacks = map(_labels, combos)
    values = {(r, str(x)): x for each in combos for r, x in each.items() if not isinstance(x, str)}
    policy = _policy(section.part("policy"))
    return LockedChoice(combo, fallbacks=tuple(fallbacks), policy=policy, values=values)


def _labels(combo: Section) -> dict[str, str]:
    if not combo:
        raise combo.error("", "a combo must give each role a candidate, as in 'solver: gpt-4o'.")
    for role, value in combo.items():
        if role in combo.blank:
            raise combo.error(role, f"role {role!r} is empty. Give it a candidate.")
        if isinstance(value, list | dict):
            raise combo.error(role, f"role {role!r} must have one candidate, not {value!r:.60}.")
    return {role: str(value) for role, value in combo.items()}


def _policy(section: Section) -> PolicyRef | None:
    if not section:
        return None
    reference = PolicyRef(*(section.need(key, str) for key in PolicyRef._fields))
    if Path(reference.file).name != reference.file or not reference.file.endswith(".policy.json"):
        raise section.error("file", "'file' must name a *.policy.json beside the lockfile.")
    return reference
