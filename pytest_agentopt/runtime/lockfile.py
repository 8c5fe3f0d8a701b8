"""Reads what a lockfile has chosen. The gate package reads its baselines, and writes it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pytest_agentopt.runtime.combo import Value
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.plain_yaml import RESTORE, Section, parse, read_text
from pytest_agentopt.runtime.swap.mends import Mend, Mends
from pytest_agentopt.runtime.swap.swaps import Swap, Swaps

LOCK_NAME = "agentopt.lock.yaml"
NO_ROLE = "(no role)"
VERSION = 4  # The newest format of lockfile that this release reads.
_ENTRY_KEYS = (
    *("combo", "policy", "fallbacks", "failover_only", "challenger", "challenger_policy"),
    *("swap", "children", "mends", "own_models", "measured", "production"),
)


class PolicyRef(NamedTuple):
    """What a lockfile's entry says under `policy`."""

    kind: str
    file: str  # A name in the lockfile's folder.
    sha256: str


@dataclass(frozen=True)
class LockedChoice:
    """What a lockfile says that production should run for one eval."""

    combo: dict[str, str]  # Each role's label.
    _: KW_ONLY
    fallbacks: Sequence[dict[str, str]] = ()
    policy: PolicyRef | None = None
    # This holds the value behind each (role, label) that is not text.
    values: Mapping[tuple[str, str], Value] = field(default_factory=dict)
    swaps: Swaps = field(default_factory=dict)
    children: bool = False  # Whether the swaps reach into child processes.
    # These fallbacks are not known to be within the tolerance, so exports leave them out.
    failover_only: Sequence[dict[str, str]] = ()
    # This combo looked better in the last search, but was not proven. It is not served.
    challenger: dict[str, str] | None = None
    challenger_policy: PolicyRef | None = None
    mends: Mends = field(default_factory=dict)
    # These are the models that the agent itself asks for, by role. Calls that are not swapped are
    # under `NO_ROLE`.
    own_models: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def mends_in_use(self) -> dict[str, dict[str, tuple[Mend, ...]]]:
        """Return a copy of the locked mends, to which this process's tasks add any they learn."""
        return {role: dict(by_model) for role, by_model in self.mends.items()}

    @property
    def is_as_it_stands(self) -> bool:
        """Return whether the agent keeps its own models, as no swapped role has a candidate."""
        return not self.combo or (bool(self.swaps) and self.swaps.keys().isdisjoint(self.combo))

    @property
    def version(self) -> int:
        """Return the oldest format of lockfile whose readers serve this entry correctly."""
        if self.mends or any("user" in swap.match for swap in self.swaps.values()):
            return 4
        if self.is_as_it_stands:
            return 3 if self.swaps else 2
        return 2 if self.swaps else 1

    def typed(self, labels: Mapping[str, str]) -> dict[str, Value]:
        """Return a combo with its values' own types, such as 3 for the label "3" of a number."""
        return {role: self.values.get((role, label), label) for role, label in labels.items()}


def read_document(path: Path) -> Section:
    """Return the lockfile's content, which is empty if there is no such file."""
    return checked(parse(read_text(path), path) if path.exists() else Section(path, 1))


def checked(document: Section) -> Section:
    """Return the document, after checking that it is a lockfile of a version that we can read."""
    if document:
        document.refuse_misspelt(["version", "evals", "baselines"])
        if "version" not in document:
            raise document.error("", "not a lockfile, which begins with 'version:'.")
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
    """Return each eval's entry, by the eval's name."""
    evals = document.part("evals")
    return {name: _choice(evals.need(name, Section), document["version"]) for name in evals}


def _choice(section: Section, version: int) -> LockedChoice:
    section.refuse_misspelt(_ENTRY_KEYS)
    combos = [section.need("combo", Section), *section.parts("fallbacks")]
    if not all(combos) and (len(combos) > 1 or version == 1):
        raise section.error(
            "combo", "a combo must give each role a candidate, as in 'solver: small'."
        )
    combo, *fallbacks = map(_labels, combos)
    challenger = section.part("challenger")
    pairs = (pair for each in (*combos, challenger) for pair in each.items())
    values = {(role, str(x)): x for role, x in pairs if not isinstance(x, str)}
    if not isinstance(children := section.get("children", False), bool):
        raise section.error("children", f"'children' must be true or false, not {children!r:.60}.")
    return LockedChoice(
        combo,
        fallbacks=tuple(fallbacks),
        policy=_policy(section.part("policy")),
        values=values,
        swaps=_swaps(section.part("swap")),
        children=children,
        failover_only=tuple(map(_labels, section.parts("failover_only"))),
        challenger=None if section.get("challenger") is None else _labels(challenger),
        challenger_policy=_policy(section.part("challenger_policy")),
        mends=_mends(section.part("mends")),
        own_models=_own_models(section.part("own_models")),
    )


def _mends(section: Section) -> Mends:
    def of(by_model: Section, model: str) -> tuple[Mend, ...]:
        listed = by_model.need(model, list)
        try:
            return tuple(map(Mend.from_plain, listed))
        except AgentoptError as error:
            raise by_model.error(model, f"{error} {RESTORE}") from None

    return {role: {x: of(section.part(role), x) for x in section.part(role)} for role in section}


def _own_models(section: Section) -> dict[str, list[str]]:
    return {role: list(map(str, section.need(role, list))) for role in section}


def _swaps(section: Section) -> Swaps:
    swaps = {}
    for role, plain in section.items():
        try:
            swaps[role] = Swap.from_plain(role, plain)
        except AgentoptError as error:
            raise section.error(role, f"{error} {RESTORE}") from None
    return swaps


def _labels(combo: Section) -> dict[str, str]:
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
