"""Runs what is locked: to judge it against its baseline, or to make that the baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import pairwise
from pathlib import Path

from pytest_agentopt.core.problem import Datapoint, Problem
from pytest_agentopt.core.statistics import known_mean
from pytest_agentopt.core.text import described
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.gate.baseline import Baseline
from pytest_agentopt.gate.changes import Comparison
from pytest_agentopt.gate.limits import GateLimits
from pytest_agentopt.gate.lock_update import entry_after_rebase, unknown_cost_notes
from pytest_agentopt.gate.locked_run import LockedRun
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.pairing import DatasetDiff, Pairing, diff_dataset
from pytest_agentopt.gate.prices import price_changes
from pytest_agentopt.gate.reasons import Reasons
from pytest_agentopt.gate.verdict import Change, Reason, Verdict
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError

_FIRST_LOOK = 20
_MOST_HIDDEN_DROP = 0.05


def run_gate(
    problem: Problem,
    limits: GateLimits,
    entry: LockEntry | None,
    rounds: Rounds,
    *,
    evals_in_run: int,
    lock_path: Path,
    node_id: str = "",
) -> Verdict:
    """`node_id` selects this eval in pytest, so that the verdict's commands touch no other."""
    why = Reasons(problem, limits, lock_path, "gate", node_id)
    verdict = _blank(problem, entry, "gate")
    if entry is None:
        return replace(verdict, reasons=[why.not_locked()])
    try:
        run = LockedRun(problem, entry, rounds, lock_path, "gate")
        if entry.baseline is None:
            return replace(verdict, reasons=[why.no_baseline()])
        diff = diff_dataset(problem, entry.baseline)
        pairing = Pairing(entry.baseline, diff.unchanged, problem.repeats)
        verdict = _with_diff(verdict, diff)
        if stale := list(why.stale(diff, pairing)):
            return replace(verdict, reasons=stale)
        batches = _batches(diff, limits)
        alpha = limits.alpha / max(1, evals_in_run)
        comparison = Comparison(pairing, limits, alpha, looks=len(batches) - 1)
        certain = _measure(run, batches, pairing, comparison, limits)
    except AgentoptError as error:
        if rounds.history:
            raise
        return replace(verdict, reasons=[why.cannot_run(str(error))])
    verdict = _with_results(verdict, problem, entry, run.trials, pairing)

    reasons = list(why.cut_short(run))
    if not reasons and _too_many_missing(pairing, limits):
        reasons += why.missing(pairing.missing, len(pairing.every) + len(pairing.missing))
    if not reasons and not pairing:
        reasons.append(why.nothing_scored())
    if reasons or certain:
        found = {change.kind: change for change in certain}
        return replace(
            verdict,
            reasons=[*why.regressions(certain, pairing), *reasons],
            changes=[found.get(change.kind, change) for change in comparison.described()],
            slices=comparison.slices(judge=False),
            stopped_early=bool(certain),
        )

    changes, slices = (
        comparison.judged(is_partial=bool(problem.deselected)),
        comparison.slices(judge=True),
    )
    reasons += why.regressions([*changes, *slices], pairing)
    if not changes[0].regressed and comparison.could_hide_drop(_MOST_HIDDEN_DROP):
        reasons += why.missing(pairing.missing, len(pairing.wanted))
    if not changes[1].regressed and comparison.cost_regresses_at_worst():
        reasons.append(why.open_cost(pairing))
    reasons += why.not_called(rounds.table.trials, entry)
    reasons += why.swaps_differ(entry)
    reasons += why.mostly_unscored_before(run.trials, pairing)
    reasons += _unknowns_and_hard_limits(problem, limits, why, run.trials, pairing)
    drop = comparison.detectable_drop() if limits.max_score_drop is not None else None
    return replace(
        verdict,
        reasons=reasons,
        changes=changes,
        slices=slices,
        detectable_drop=drop,
        too_small=drop is None and limits.max_score_drop is not None,
    )


def rebase(
    problem: Problem,
    entry: LockEntry | None,
    rounds: Rounds,
    *,
    lock_path: Path,
    limits: GateLimits | None = None,
    node_id: str = "",
) -> tuple[Verdict, LockEntry | None]:
    """Accepts any change, but not a run that is incomplete or that breaks a hard limit."""
    limits = limits or GateLimits()
    why = Reasons(problem, limits, lock_path, "rebase", node_id)
    if not problem.space.roles:  # There is nothing to choose, so no search need come first.
        entry = LockEntry({}, entry.baseline if entry else None)
    verdict = _blank(problem, entry, "rebase")
    if entry is None or problem.deselected:
        return replace(verdict, reasons=[why.filtered() if entry else why.not_locked()]), None
    try:
        run = LockedRun(problem, entry, rounds, lock_path, "baseline")
        for batch in (problem.datapoints[:_FIRST_LOOK], problem.datapoints[_FIRST_LOOK:]):
            if not run.cut_short and not _all_failed(run.trials):
                run.measure(batch)
    except AgentoptError as error:
        if rounds.history:
            raise
        return replace(verdict, reasons=[why.cannot_run(str(error))]), None

    trials = run.trials
    old = entry.baseline or Baseline(entry.combo, {})
    diff = diff_dataset(problem, old)
    pairing = Pairing(old, diff.unchanged, problem.repeats)
    pairing.add(trials)
    verdict = _with_results(verdict, problem, entry, trials, pairing)
    if entry.baseline:
        comparison = Comparison(pairing, limits, limits.alpha, looks=0)
        verdict = replace(
            _with_diff(verdict, diff),
            changes=comparison.described() if pairing else (),
            slices=comparison.slices(judge=False),
        )
    reasons = list(why.cut_short(run))
    failed = [trial for trial in trials if trial.is_unmeasured]
    if not reasons and (len(failed) > limits.max_missing * len(trials) or _all_failed(trials)):
        reasons += why.missing(failed, len(trials))
    if not reasons and not any(trial.is_evidence for trial in trials):
        reasons.append(why.nothing_scored())
    if not reasons:
        reasons += why.not_called(rounds.table.trials, entry)
        reasons += why.hard_limits(trials, old.prices)
        reasons += why.unknown_cost(trials) if problem.objective.max_cost is not None else ()
    if reasons:
        return replace(verdict, reasons=reasons), None
    notes = unknown_cost_notes(trials) if limits.max_cost_rise is not None else []
    verdict = replace(verdict, notes=[*verdict.notes, *notes])
    return verdict, entry_after_rebase(problem, entry, trials)


def _batches(diff: DatasetDiff, limits: GateLimits) -> list[Sequence[Datapoint]]:
    """Fixed sizes in a fixed order, so that neither concurrency nor file order sways a verdict."""
    order = sorted(diff.unchanged, key=lambda each: sha256(f"gate {each.id!a}".encode()).digest())
    ends = [0]
    # Past halfway, a whole verdict is worth more than what stopping would save.
    while limits.stop_early and (end := 2 * ends[-1] or _FIRST_LOOK) <= len(order) / 2:
        ends.append(end)
    order += [*diff.edited, *diff.added]
    return [order[start:end] for start, end in pairwise([*ends, len(order)])]


def _measure(
    run: LockedRun,
    batches: Sequence[Sequence[Datapoint]],
    pairing: Pairing,
    comparison: Comparison,
    limits: GateLimits,
) -> list[Change]:
    """Returns the regressions that stopped it early, if any."""
    for batch in batches:
        pairing.add(run.measure(batch))
        if batch is batches[-1] or run.cut_short or _too_many_missing(pairing, limits):
            break
        if certain := comparison.certain():
            return certain
    return []


def _too_many_missing(pairing: Pairing, limits: GateLimits) -> bool:
    if not pairing and _all_failed(pairing.missing):
        return True
    return len(pairing.missing) > limits.max_missing * len(pairing.wanted) + 1e-9


def _all_failed(trials: Sequence[Trial]) -> bool:
    return bool(trials) and all(trial.is_unmeasured for trial in trials)


def _unknowns_and_hard_limits(
    problem: Problem, limits: GateLimits, why: Reasons, trials: Sequence[Trial], pairing: Pairing
) -> Iterator[Reason]:
    if limits.max_cost_rise is not None or problem.objective.max_cost is not None:
        yield from why.unknown_cost(trials)
    if limits.max_cost_rise is not None:
        yield from why.unknown_baseline_cost(pairing)
    if limits.max_score_drop is not None:
        yield from why.unknown_asserts(pairing)
    yield from why.unknown_metrics(pairing)
    if not problem.deselected:
        yield from why.hard_limits(trials, pairing.baseline.prices)


def _blank(problem: Problem, entry: LockEntry | None, mode: str) -> Verdict:
    combo = entry.combo if entry else {}
    policy = entry.policy.kind if entry and entry.policy else ""
    return Verdict(problem.name, mode, combo, policy, datapoints=len(problem.datapoints))


def _with_diff(verdict: Verdict, diff: DatasetDiff) -> Verdict:
    return replace(
        verdict,
        added=[datapoint.id for datapoint in diff.added],
        edited=[datapoint.id for datapoint in diff.edited],
        removed=diff.removed,
    )


def _with_results(
    verdict: Verdict, problem: Problem, entry: LockEntry, trials: Sequence[Trial], pairing: Pairing
) -> Verdict:
    sound = [trial for trial in trials if trial.is_evidence]
    calls = [call for trial in trials for call in trial.calls]
    return replace(
        verdict,
        ran=len({trial.datapoint for trial in trials}),
        compared=len(pairing),
        score=known_mean([trial.score for trial in sound]),
        cost_usd=known_mean([trial.cost_usd for trial in sound]),
        flips=pairing.flips(),
        roles=pairing.role_changes(),
        prices=price_changes(pairing.baseline.prices, trials),
        missing=sorted({trial.datapoint for trial in pairing.missing}),
        calls=len(calls),
        replayed_calls=sum(call.replayed for call in calls),
        notes=[*_notes(problem, entry), *_note_on_bounds(pairing)],
    )


def _note_on_bounds(pairing: Pairing) -> Iterator[str]:
    if bounded := sum(
        bool(each.before.cost_bounds or each.after.cost_bounds) for each in pairing.every
    ):
        yield (
            f"Cost is known only within bounds in {bounded:,} of the compared trials. The cost "
            "shown leaves them out, and the verdict allows for either end."
        )


def _notes(problem: Problem, entry: LockEntry) -> Iterator[str]:
    if problem.deselected:
        yield (
            f"Filtered: {len(problem.deselected):,} datapoints were deselected. This verdict is "
            "for the rest alone, and the marker's hard limits were not checked."
        )
    if (baseline := entry.baseline) is None:
        return
    if baseline.policy != (entry.policy.sha256 if entry.policy else ""):
        yield "The locked policy was edited: the baseline is of what was locked before."
    elif baseline.combo != entry.combo and not entry.policy:
        was = described(baseline.combo)
        yield f"The combo was edited or pinned: it is compared with the baseline of {was}."
    repeats = max((len(row.samples) for row in baseline.rows.values()), default=problem.repeats)
    if repeats != problem.repeats:
        yield (
            f"The baseline has repeats={repeats} and this run has {problem.repeats}, so each "
            f"datapoint is compared on its first {min(repeats, problem.repeats)}."
        )
