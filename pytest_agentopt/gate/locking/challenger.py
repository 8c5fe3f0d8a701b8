"""Records a challenger in a lock entry, and puts it in the combo's place when it is accepted."""

from dataclasses import replace
from pathlib import Path

from pytest_agentopt.core.problem import Problem
from pytest_agentopt.core.text import count
from pytest_agentopt.decision.result import Conclusion
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.statistics.selection_bias import rivals_of
from pytest_agentopt.policies.fallbacks import MOST_FALLBACKS
from pytest_agentopt.production.evidence import evidence_for
from pytest_agentopt.runtime.policy.policy_file import policy_reference, read_locked_policy


def with_challenger(entry: LockEntry, conclusion: Conclusion, lock_path: Path) -> LockEntry:
    """Return the entry with the decision's challenger and its rivals, if there is one."""
    decision, search, baseline = conclusion.decision, conclusion.search, entry.baseline
    if not (decision and decision.challenger and baseline):
        return entry
    combo, policy = decision.challenger.option
    if policy and (document := policy.document):
        reference = policy_reference(document, search.problem.name, lock_path, is_challenger=True)
        entry = replace(entry, challenger_policy=reference, challenger_document=document)
    baseline = replace(baseline, challenger_rivals=rivals_of(search, combo))
    entry = replace(entry, challenger=search.problem.labels_of(combo), baseline=baseline)
    # A group's challenger may differ only in roles that this eval lacks.
    return without_stale_challenger(entry, search.problem)


def without_stale_challenger(entry: LockEntry, problem: Problem) -> LockEntry:
    """Forget a challenger that is already served, or that is no longer a candidate."""
    if entry.challenger is None:
        return entry
    is_served = entry.challenger == entry.combo and not (entry.policy or entry.challenger_policy)
    is_gone = problem.combo_of(entry.challenger) is None
    return without_challenger(entry) if is_served or is_gone else entry


def accepted(entry: LockEntry, problem: Problem, lock_path: Path) -> LockEntry:
    """Return the entry that serves the challenger. Its baseline is still the old combo's."""
    assert entry.challenger is not None
    reference = document = None
    if entry.challenger_policy:
        _, document = read_locked_policy(entry.challenger_policy, lock_path)
        reference = policy_reference(document, problem.name, lock_path)
    # What was served until now is known to be good enough, so it is the first to fall back on.
    fallbacks = [*([] if entry.is_as_it_stands else [entry.combo]), *entry.fallbacks]
    evidence = evidence_for(lock_path, problem.name, entry) or {"canary": "none"}
    entry = replace(
        entry,
        expected=replace(entry.expected, previous=entry.typed(entry.combo), accepted=evidence),
        combo=entry.challenger,
        policy=reference,
        policy_document=document,
        fallbacks=tuple(each for each in fallbacks if each != entry.challenger)[:MOST_FALLBACKS],
        baseline=entry.baseline
        and replace(entry.baseline, rivals=entry.baseline.challenger_rivals),
    )
    return without_challenger(entry)


def evidence_note(entry: LockEntry) -> str:
    """Return a sentence on the evidence that an accepted entry has recorded."""
    evidence, undo = entry.expected.accepted or {}, "To undo this, run: agentopt rollback"
    if "graded" not in evidence:
        return f"It is accepted on your word, as `agentopt status` has seen no canary of it. {undo}"
    graded = count(evidence["graded"], "graded task")
    return f'Recorded that its canary last said "{evidence["canary"]}", on {graded}. {undo}'


def without_challenger(entry: LockEntry) -> LockEntry:
    baseline = entry.baseline and replace(entry.baseline, challenger_rivals={})
    return replace(entry, challenger=None, challenger_policy=None, baseline=baseline)
