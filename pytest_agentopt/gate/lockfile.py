"""The lockfile: every eval's choice at the top, and the baselines below them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from pytest_agentopt.core.trial_table import known_mean
from pytest_agentopt.gate.baseline import Baseline, significant
from pytest_agentopt.gate.baseline_yaml import baseline_from_yaml, baseline_to_yaml, one_line_prices
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.files import write_atomically
from pytest_agentopt.runtime.plain_yaml import RESTORE, Section, dump, load
from pytest_agentopt.runtime.policy.policy_file import PolicyRef, write_policy

LOCK_NAME = "agentopt.lock.yaml"
VERSION = 1

_LONGEST_WAIT_S = 60
_HEADER = "# Written by pytest-agentopt. After editing a combo, run: pytest --agentopt-rebase\n"
_BASELINES_HEADER = (
    "\n# What --agentopt-gate compares with. A datapoint's line holds its fingerprint, then for\n"
    "# each repeat: score, USD, seconds, each metric, each role's calls/input/output tokens.\n"
)

Value = str | int | float | bool | None


@dataclass(frozen=True)
class LockEntry:
    combo: dict[str, str]  # Role to label.
    baseline: Baseline | None = None
    fallbacks: Sequence[dict[str, str]] = ()
    policy: PolicyRef | None = None
    # The (role, label) pairs that stand for a number, a truth value or None.
    values: Mapping[tuple[str, str], Value] = field(default_factory=dict)
    # The content of the policy's file, if that is to be written too.
    policy_document: Mapping[str, Any] | None = field(default=None, compare=False)

    def typed(self, labels: Mapping[str, str]) -> dict[str, Value]:
        """The combo or a fallback as production wants it: 3 for the label "3" of a number."""
        return {role: self.values.get((role, label), label) for role, label in labels.items()}


@dataclass(frozen=True)
class Lock:
    evals: dict[str, LockEntry]


def read_lock(path: Path, *, baselines: bool = True) -> Lock:
    return _lock_from(_document(path), baselines)


def update_lock(path: Path, entries: Mapping[str, LockEntry]) -> None:
    """Replaces these entries. The others stay as the file has them at this moment."""
    if not entries:
        return
    with _one_writer(path):
        document = _document(path)
        before = _lock_from(document, baselines=True).evals
        if all(before.get(name) == entry for name, entry in entries.items()):
            _write_policies(path, entries)
            return
        evals = {**document.part("evals")}
        baselines = {**document.part("baselines")}
        for name, entry in entries.items():
            evals[name] = _entry_to_yaml(entry, evals.get(name) or {})
            baselines[name] = entry.baseline and baseline_to_yaml(entry.baseline)
        _write_policies(path, entries)
        write_atomically(path, _text(document, evals, baselines))
        in_use = {entry.policy.file for entry in {**before, **entries}.values() if entry.policy}
        for entry in before.values():
            if entry.policy and entry.policy.file not in in_use:
                with suppress(OSError):
                    path.with_name(entry.policy.file).unlink()


@contextmanager
def _one_writer(path: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout  # Imports asyncio, which `locked` can do without.

    # Outside the repository, where it would be one more file to ignore.
    name = f"agentopt-{sha256(bytes(path.resolve())).hexdigest()[:16]}.lock"
    lock = FileLock(Path(gettempdir(), name), timeout=_LONGEST_WAIT_S, mode=0o666)
    try:
        lock.acquire()
    except Timeout:
        raise AgentoptError(f"cannot write {path}: another run is still writing it.") from None
    except OSError as error:
        raise AgentoptError(f"cannot write {path}: {error}") from None
    try:
        yield
    finally:
        lock.release()


def _write_policies(path: Path, entries: Mapping[str, LockEntry]) -> None:
    for entry in entries.values():
        if entry.policy and entry.policy_document:
            write_policy(entry.policy, entry.policy_document, path)


def _document(path: Path) -> Section:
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


def _lock_from(document: Section, baselines: bool) -> Lock:
    evals = document.part("evals")
    measured = document.part("baselines") if baselines else Section(document.path, 1)
    return Lock({name: _entry(evals.need(name, Section), measured.part(name)) for name in evals})


def _entry(section: Section, baseline: Section) -> LockEntry:
    section.refuse_misspelt(["combo", "fallbacks", "policy", "measured"])
    combos = [section.need("combo", Section), *section.parts("fallbacks")]
    combo, *fallbacks = map(_labels, combos)
    return LockEntry(
        combo,
        baseline_from_yaml(baseline) if baseline else None,
        tuple(fallbacks),
        _policy(section.part("policy")),
        {
            (role, str(value)): value
            for each in combos
            for role, value in each.items()
            if not isinstance(value, str)
        },
    )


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


def _entry_to_yaml(entry: LockEntry, before: Mapping[str, Any]) -> dict[str, Any]:
    parts = {
        "combo": entry.typed(entry.combo),
        "policy": entry.policy and entry.policy._asdict(),
        "fallbacks": [entry.typed(each) for each in entry.fallbacks],
        "measured": entry.baseline and _summary(entry.baseline),
    }
    others = {key: value for key, value in before.items() if key not in parts}
    return {key: part for key, part in parts.items() if part} | others


def _summary(baseline: Baseline) -> dict[str, Any]:
    """For whoever reviews the diff. Nothing reads it back."""
    samples = baseline.samples
    score = known_mean([sample.score for sample in samples])
    cost = known_mean([sample.cost_usd for sample in samples])
    return {
        "datapoints": sum(any(row.samples) for row in baseline.rows.values()),
        "score": score and round(score, 4),
        "cost_usd": cost and significant(cost, 4),
    }


def _text(document: Section, evals: Mapping[str, Any], baselines: Mapping[str, Any]) -> str:
    names = sorted(evals)
    others = {key: document[key] for key in document if key not in ("evals", "baselines")}
    top = {"version": VERSION, "evals": {name: evals[name] for name in names}} | others
    kept = {name: one_line_prices(baselines[name]) for name in names if baselines.get(name)}
    return _HEADER + dump(top) + (_BASELINES_HEADER + dump({"baselines": kept}) if kept else "")
