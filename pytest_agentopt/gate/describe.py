"""Fills in what a verdict shows of a run, whatever it decides."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from pytest_agentopt.core.flakiness import Flakiness
from pytest_agentopt.core.metrics import metric_means
from pytest_agentopt.core.problem import Problem
from pytest_agentopt.core.statistics import known_mean
from pytest_agentopt.core.text import described
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.gate.baseline import Baseline
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.pairing import DatasetDiff, Pairing
from pytest_agentopt.gate.prices import price_changes
from pytest_agentopt.gate.verdict import Verdict


def blank(problem: Problem, entry: LockEntry | None, mode: str) -> Verdict:
    """Return a verdict that names the eval and what is locked, and has no results yet."""
    combo = entry.combo if entry else {}
    policy = entry.policy.kind if entry and entry.policy else ""
    return Verdict(problem.name, mode, combo, policy, datapoints=len(problem.datapoints))


def with_diff(verdict: Verdict, diff: DatasetDiff) -> Verdict:
    return replace(
        verdict,
        added=[datapoint.id for datapoint in diff.added],
        edited=[datapoint.id for datapoint in diff.edited],
        removed=diff.removed,
    )


def with_results(
    verdict: Verdict, problem: Problem, entry: LockEntry, trials: Sequence[Trial], pairing: Pairing
) -> Verdict:
    """Add the run's figures and notes to the verdict, without judging them."""
    sound = [trial for trial in trials if trial.is_evidence]
    calls = [call for trial in trials for call in trial.calls]
    new: dict[str, list[float]] = {key: [] for key in verdict.added}
    for trial in sound:
        new.get(trial.datapoint, []).append(trial.score or 0.0)
    is_rebase = verdict.mode != "gate"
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
        notes=[*_notes(problem, entry, verdict.mode), *_note_on_bounds(pairing)],
        new_scores={key: fmean(scores) for key, scores in new.items() if scores},
        metrics=metric_means(sound),
        flakiness=Flakiness.among(sound) if is_rebase else _flakiness(pairing.baseline),
        has_samples=pairing.is_sampled,
    )


def _flakiness(baseline: Baseline) -> Flakiness | None:
    rows = {key: [x.is_a_pass for x in row.samples if x] for key, row in baseline.rows.items()}
    return Flakiness.of(rows)


def _note_on_bounds(pairing: Pairing) -> Iterator[str]:
    pairs = pairing.by_trial
    if bounded := sum(bool(each.before.cost_bounds or each.after.cost_bounds) for each in pairs):
        yield (
            f"Cost is known only within bounds in {bounded:,} of the compared trials. The cost "
            "shown leaves them out, and the verdict allows for either end."
        )


def _notes(problem: Problem, entry: LockEntry, mode: str) -> Iterator[str]:
    """Yield a note for each way in which this run is not like the baseline's."""
    if problem.deselected:
        yield (
            f"Filtered: {len(problem.deselected):,} datapoints were deselected. This verdict is "
            "for the rest alone, and the marker's hard limits were not checked."
        )
    if (baseline := entry.baseline) is None:
        return
    if mode == "accept":
        yield f"It is compared with the baseline of {described(baseline.combo)}."
    elif baseline.policy != (entry.policy.sha256 if entry.policy else ""):
        yield "The locked policy was edited: the baseline is of what was locked before."
    elif baseline.combo != entry.combo and not entry.policy:
        was = described(baseline.combo)
        yield f"The combo was edited or pinned: it is compared with the baseline of {was}."
    repeats = max((len(row.samples) for row in baseline.rows.values()), default=problem.repeats)
    if repeats != problem.repeats and not baseline.first_sample:
        yield (
            f"The baseline has repeats={repeats} and this run has {problem.repeats}, so each "
            f"datapoint is compared on its first {min(repeats, problem.repeats)}."
        )
