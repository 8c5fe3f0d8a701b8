"""Runs what is locked, to make the result its baseline."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_agentopt.core.flakiness import has_passed
from pytest_agentopt.core.problem import Problem
from pytest_agentopt.core.text import listed
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.gate import describe
from pytest_agentopt.gate.baseline import Baseline, repeats_for_a_baseline
from pytest_agentopt.gate.changes import BaselineComparison
from pytest_agentopt.gate.checks.hard_limits import broken_hard_limits
from pytest_agentopt.gate.checks.roles import RoleChanges
from pytest_agentopt.gate.checks.whole_fall import SHARE_OF_ALPHA, whole_fall
from pytest_agentopt.gate.confirmation import Confirmation
from pytest_agentopt.gate.limits import GateLimits
from pytest_agentopt.gate.locked_run import FIRST_LOOK, LockedRun, all_failed, as_it_is_served
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.locking.update import entry_after_rebase, unknown_cost_notes
from pytest_agentopt.gate.pairing import Pairing, diff_dataset
from pytest_agentopt.gate.reasons import Reasons
from pytest_agentopt.gate.verdict import Change, Verdict
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError


def rebase(
    problem: Problem,
    entry: LockEntry | None,
    rounds: Rounds,
    *,
    lock_path: Path,
    limits: GateLimits | None = None,
    node_id: str = "",
    phase: str = "baseline",
    mode: str = "rebase",
    accepts_a_fall: bool = False,
) -> tuple[Verdict, LockEntry | None]:
    """Run what is locked, and return the verdict with the new entry, or None if it is refused.

    A run is refused if it is incomplete, breaks a hard limit or fails a `must_pass`. A drop that
    fails the gate by itself has been seen by a person, so a rebase accepts it. Small losses that
    have added up have not been seen, and need `accepts_a_fall`.
    """
    limits = limits or GateLimits()
    why = Reasons(problem, limits, lock_path, mode, node_id)
    if not problem.space.roles:  # There is nothing to choose, so no search need come first.
        entry = LockEntry({}, entry.baseline if entry else None)
    if entry is None or problem.deselected:
        reason = why.filtered() if entry else why.not_locked()
        return replace(describe.blank(problem, entry, mode), reasons=[reason]), None
    to_lock = partial(entry_after_rebase, problem, entry)
    problem, entry, rounds = as_it_is_served(problem, entry, rounds)
    why = Reasons(problem, limits, lock_path, mode, node_id)
    verdict = describe.blank(problem, entry, mode)
    repeats = repeats_for_a_baseline(problem, limits.samples)
    try:
        run = LockedRun(problem, entry, rounds, lock_path, phase, repeats)
        for batch in (problem.datapoints[:FIRST_LOOK], problem.datapoints[FIRST_LOOK:]):
            if not run.cut_short and not all_failed(run.trials):
                run.measure(batch)
    except AgentoptError as error:
        if rounds.history:
            raise
        return replace(verdict, reasons=[why.cannot_run(str(error))]), None

    trials = run.trials
    old = entry.baseline or Baseline(entry.combo, {})
    diff = diff_dataset(problem, old)
    pairing = Pairing(old, diff, repeats)
    pairing.add(trials)
    comparison = BaselineComparison(pairing, limits, limits.alpha, looks=0)
    if entry.baseline:
        verdict = replace(
            describe.with_diff(verdict, diff),
            changes=comparison.described() if pairing else (),
            slices=comparison.slices(judge=False),
        )
    verdict = describe.with_results(verdict, problem, entry, trials, pairing)
    reasons = list(why.cut_short(run))
    failed = [trial for trial in trials if trial.is_unmeasured]
    if not reasons and (len(failed) > limits.max_missing * len(trials) or all_failed(trials)):
        reasons += why.missing(failed, len(trials))
    if not reasons and not any(trial.is_evidence for trial in trials):
        reasons.append(why.nothing_scored())
    if not reasons:
        reasons += why.not_called(rounds.table.trials, entry)
        reasons += broken_hard_limits(problem, limits, trials, old.prices, why)
        reasons += why.unknown_cost(trials) if problem.objective.max_cost is not None else ()
        if phase == "baseline":  # A search's own samples are judged by its decision.
            again = Confirmation(run, problem.datapoints, buys=True)
            failing, _ = again.must_pass(limits.must_pass)
            reasons += why.must_pass(failing, ())
    has_dropped = bool(pairing) and _is_plain_drop(comparison.judged()[0], limits.alpha)
    accepts_a_fall = accepts_a_fall or has_dropped or mode == "accept" or phase != "baseline"
    accepts_a_fall = accepts_a_fall or pairing.has_another_grader  # Its scale is a new one.
    fall = whole_fall(pairing, limits.max_score_drop, limits.alpha, without=pairing.edited)
    if fall and fall.regressed and not accepts_a_fall:
        reasons.append(why.whole_fall(fall))
    verdict = replace(verdict, fall=fall, what_changed=list(RoleChanges(pairing).sentences(None)))
    if reasons:
        return replace(verdict, reasons=reasons), None
    notes = unknown_cost_notes(trials) if limits.max_cost_rise is not None else []
    verdict = replace(verdict, notes=[*verdict.notes, *notes])
    is_for_the_dataset = bool(diff.added or diff.edited or diff.removed)
    keeps_rows = is_for_the_dataset and not comparison.has_moved()
    return verdict, to_lock(trials, repeats, keeps_rows=keeps_rows, accepts_a_fall=accepts_a_fall)


def _is_plain_drop(score: Change, alpha: float) -> bool:
    """Return whether this one step is as clear as a whole fall has to be."""
    return score.regressed and (not score.after or (score.p_value or 0) <= SHARE_OF_ALPHA * alpha)


def must_pass_notes(limits: GateLimits, trials: Sequence[Trial]) -> list[str]:
    """Return a warning if a search's winner failed datapoints that must pass."""
    own = (each for each in trials if each.is_evidence and each.datapoint in limits.must_pass)
    failed = sorted({each.datapoint for each in own if not has_passed(each)})
    note = f"In must_pass, but failed: {listed(failed, 10)}. No baseline excuses that in a gate."
    return [note] if failed else []
