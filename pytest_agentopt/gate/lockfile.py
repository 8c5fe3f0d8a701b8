"""Reads and writes the whole lockfile: every eval's choice at the top, and the baselines below.

The file is written anew with PyYAML, and loses any comments. A round trip through ruamel.yaml would
keep them, but production reads with PyYAML alone, and one reader and one writer must agree on which
labels are text.
"""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from filelock import FileLock, Timeout

from pytest_agentopt.core.statistics import known_mean
from pytest_agentopt.gate.baseline import Baseline, significant
from pytest_agentopt.gate.baseline_yaml import baseline_from_yaml, baseline_to_yaml
from pytest_agentopt.gate.merge import has_conflict
from pytest_agentopt.production.expected import Expected
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.files import write_atomically
from pytest_agentopt.runtime.lockfile import LockedChoice, choices_in, read_document
from pytest_agentopt.runtime.plain_yaml import OneLine, Section, dump
from pytest_agentopt.runtime.policy.policy_file import write_policy

_LONGEST_WAIT_S = 60
_HEADER = "# Written by pytest-agentopt. After editing a combo, run: pytest --agentopt-rebase\n"
_BASELINES_HEADER = (
    "\n# What --agentopt-gate compares with. A datapoint's line holds its fingerprint, then for\n"
    "# each repeat: score, USD, seconds, each metric, each role's calls/input/output tokens.\n"
)


@dataclass(frozen=True)
class LockEntry(LockedChoice):
    """All that is locked for one eval: the choice that production reads, and its baseline."""

    baseline: Baseline | None = None
    # The content of each policy's file, if that is to be written too.
    policy_document: Mapping[str, Any] | None = field(default=None, compare=False)
    challenger_document: Mapping[str, Any] | None = field(default=None, compare=False)
    # The eval's group, so that a later search notices a member that it did not collect.
    group: str = ""
    expected: Expected = field(default_factory=Expected)


@dataclass(frozen=True)
class Lock:
    """The entries of a lockfile, by the names of their evals."""

    evals: dict[str, LockEntry]


def read_lock(path: Path, resolved: Section | None = None) -> Lock:
    """Read the lockfile, or `resolved` in its place if the file has a merge conflict."""
    return _lock_from(resolved or read_document(path))


def update_lock(
    path: Path, entries: Mapping[str, LockEntry], resolved: Section | None = None
) -> None:
    """Replace these entries, and leave the others as the file has them at this moment.

    `resolved` stands for the file, if that still has its merge conflict. Policy files that no entry
    names any more are deleted.
    """
    if not entries:
        return
    with _one_writer(path):
        document = resolved if resolved and has_conflict(path) else read_document(path)
        before = _lock_from(document).evals
        entries = _with_one_last_switch(before, entries)
        evals = {**document.part("evals")}
        baselines = {**document.part("baselines")}
        _write_policies(path, entries)
        is_unchanged = all(before.get(name) == entry for name, entry in entries.items())
        if is_unchanged and document is not resolved:
            return
        for name, entry in entries.items():
            evals[name] = _entry_to_yaml(entry, evals.get(name) or {})
            baselines[name] = entry.baseline and baseline_to_yaml(entry.baseline)
        after = {**before, **entries}.values()
        version = max(entry.version for entry in after)  # The oldest that can serve them all.
        write_atomically(path, _text({**document, "version": version}, evals, baselines))
        for file in _policy_files(before.values()) - _policy_files(after):
            with suppress(OSError):
                path.with_name(file).unlink()


def _with_one_last_switch(
    before: Mapping[str, LockEntry], entries: Mapping[str, LockEntry]
) -> dict[str, LockEntry]:
    """Forget the older switches of a group that switches now, as a rollback undoes them all."""
    switched = {name for name, x in entries.items() if x.combo != before.get(name, x).combo}
    groups = {entries[name].group for name in switched} - {""}
    return dict(entries) | {
        name: replace(entry, expected=replace(entry.expected, previous=None))
        for name, entry in {**before, **entries}.items()
        if entry.group in groups and name not in switched
    }


def _policy_files(entries: Iterable[LockEntry]) -> set[str]:
    return {x.file for entry in entries for x in (entry.policy, entry.challenger_policy) if x}


def _one_writer(path: Path) -> AbstractContextManager[object]:
    """Wait until no other run is writing the lockfile, and return the lock that is then held."""
    # The lock's own file is kept out of the repository, where it would be one more to ignore.
    name = f"agentopt-{sha256(bytes(path.resolve())).hexdigest()[:16]}.lock"
    lock = FileLock(Path(gettempdir(), name), timeout=_LONGEST_WAIT_S, mode=0o666)
    try:
        return lock.acquire()
    except Timeout:
        raise AgentoptError(f"cannot write {path}: another run is still writing it.") from None
    except OSError as error:
        raise AgentoptError(f"cannot write {path}: {error}") from None


def _write_policies(path: Path, entries: Mapping[str, LockEntry]) -> None:
    for entry in entries.values():
        if entry.policy and entry.policy_document:
            write_policy(entry.policy, entry.policy_document, path)
        if entry.challenger_policy and entry.challenger_document:
            write_policy(entry.challenger_policy, entry.challenger_document, path)


def _lock_from(document: Section) -> Lock:
    entries = {}
    for name, choice in choices_in(document).items():
        measured = document.part("baselines").part(name)
        baseline = baseline_from_yaml(measured) if measured else None
        own = document.part("evals").part(name)
        group, expected = str(own.get("group") or ""), Expected.from_plain(own.part("production"))
        entries[name] = LockEntry(**vars(choice), baseline=baseline, group=group, expected=expected)
    return Lock(entries)


def _entry_to_yaml(entry: LockEntry, before: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entry as plain data, with any keys of `before` that this release does not know."""
    parts = {
        "group": entry.group,
        "policy": entry.policy and entry.policy._asdict(),
        "challenger": None if entry.challenger is None else entry.typed(entry.challenger),
        "challenger_policy": entry.challenger_policy and entry.challenger_policy._asdict(),
        "fallbacks": [entry.typed(each) for each in entry.fallbacks],
        "failover_only": [entry.typed(each) for each in entry.failover_only],
        "measured": entry.baseline and _is_of(entry.baseline, entry) and _summary(entry.baseline),
        "swap": {role: swap.as_plain() for role, swap in entry.swaps.items()},
        "children": entry.children,
        "mends": {
            role: {model: [each.as_plain() for each in own] for model, own in by_model.items()}
            for role, by_model in entry.mends.items()
        },
        "own_models": OneLine(entry.own_models),
        "production": entry.expected.as_plain(),
    }
    others = {key: value for key, value in before.items() if key not in ("combo", *parts)}
    # An empty challenger is the agent as it stands, so it is written too.
    given = {key: x for key, x in parts.items() if x or (key, x) == ("challenger", {})}
    return {"combo": entry.typed(entry.combo)} | given | others


def _is_of(baseline: Baseline, entry: LockEntry) -> bool:
    """Return whether the baseline is of what the entry serves. After a rollback, it is not."""
    served = {} if entry.is_as_it_stands else entry.combo
    return (baseline.combo, baseline.policy) == (
        served,
        entry.policy.sha256 if entry.policy else "",
    )


def _summary(baseline: Baseline) -> dict[str, Any]:
    """Return the baseline's means, for reviewers and for exports. No decision rests on them."""
    samples = baseline.samples
    score = known_mean([sample.score for sample in samples])
    cost = known_mean([sample.cost_usd for sample in samples])
    return OneLine(
        datapoints=sum(any(row.samples) for row in baseline.rows.values()),
        score=score and round(score, 4),
        cost_usd=cost and significant(cost, 4),
    )


def _text(
    document: Mapping[str, Any], evals: Mapping[str, Any], baselines: Mapping[str, Any]
) -> str:
    names = sorted(evals)
    others = {key: document[key] for key in document if key not in ("evals", "baselines")}
    top = {"version": document["version"], "evals": {name: evals[name] for name in names}} | others
    kept = {name: baselines[name] for name in names if baselines.get(name)}
    return _HEADER + dump(top) + (_BASELINES_HEADER + dump({"baselines": kept}) if kept else "")
