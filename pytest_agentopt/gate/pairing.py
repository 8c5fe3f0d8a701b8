"""Lines a run up with its baseline, datapoint by datapoint and repeat by repeat."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from pytest_agentopt.core.problem import Datapoint, Problem
from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.gate.baseline import Baseline, RoleUsage, Sample, fingerprint_of, sample_of
from pytest_agentopt.gate.verdict import Flip, RoleChange
from pytest_agentopt.rounds.prompt_cache import most_saved_by_sharing

Read = Callable[[Sample], float | None]

# A role's calls or tokens are reported if they change by more than this share.
_LEAST_ROLE_CHANGE = 0.02
_ANY_COST_USD = 1000.0  # This stands for an infinite upper bound, which the tests could not take.


@dataclass(frozen=True)
class DatasetDiff:
    """How the dataset differs from the one on which the baseline was measured."""

    unchanged: Sequence[Datapoint]
    added: Sequence[Datapoint]
    edited: Sequence[Datapoint]
    removed: Sequence[str]

    @property
    def compared(self) -> list[Datapoint]:
        """Return the datapoints that the baseline has too, edited or not.

        An edit may be only to a note, so a datapoint that keeps its id is still evidence.
        """
        return [*self.unchanged, *self.edited]


class Pair(NamedTuple):
    """A sample of the baseline, and the sample and trial of this run that are compared with it."""

    before: Sample
    after: Sample
    trial: Trial


class PairedMeans(NamedTuple):
    """One quantity's mean on each datapoint, over the repeats where both runs know it."""

    ids: list[str]
    before: Floats
    after: Floats
    # A sampled baseline's values. Each id has a row, and short rows are padded with NaN.
    samples: Floats | None = None
    repeats: int = 1  # The number of trials in each mean.

    @property
    def table(self) -> Floats:
        """Return a new array with a row for each id: the baseline's values, and last the run's."""
        return np.column_stack([self.before if self.samples is None else self.samples, self.after])

    def part(self, at: list[int]) -> "PairedMeans":
        """Return the datapoints at these positions. The result does not keep `repeats`."""
        samples = None if self.samples is None else self.samples[at]
        return PairedMeans(
            [self.ids[each] for each in at], self.before[at], self.after[at], samples
        )


def diff_dataset(problem: Problem, baseline: Baseline) -> DatasetDiff:
    unchanged, added, edited = [], [], []
    for datapoint in problem.datapoints:
        if datapoint.id not in baseline.rows:
            added.append(datapoint)
        elif baseline.rows[datapoint.id].fingerprint == fingerprint_of(datapoint):
            unchanged.append(datapoint)
        else:
            edited.append(datapoint)
    present = {datapoint.id for datapoint in problem.datapoints} | problem.deselected
    return DatasetDiff(
        unchanged, added, edited, [key for key in baseline.rows if key not in present]
    )


class Pairing:
    """The trials of a run so far, each beside the baseline's sample of the same repeat.

    Only the repeats that both runs have are paired, because the difference between means of unequal
    counts is not symmetric, as the sign-flip test needs. With a sampled baseline, a trial is paired
    with each of its datapoint's samples.
    """

    def __init__(self, baseline: Baseline, diff: DatasetDiff, repeats: range) -> None:
        self.baseline = baseline
        self.categories = {datapoint.id: datapoint.category for datapoint in diff.compared}
        self.edited = {datapoint.id for datapoint in diff.edited}
        self.is_sampled = bool(baseline.first_sample) and len(repeats) == 1
        # These are the baseline's samples for each datapoint and repeat that the run should have.
        self.wanted = {
            (key, repeat): samples
            for key in self.categories
            for at, repeat in enumerate(repeats)
            for row in [baseline.rows[key].samples]
            if (samples := [x for x in (row if self.is_sampled else row[at : at + 1]) if x])
        }
        self.pairs: dict[str, list[Pair]] = {}
        # These trials have a sample in the baseline, but no usable score in this run.
        self.missing: list[Trial] = []

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def every(self) -> list[Pair]:
        return [pair for pairs in self.pairs.values() for pair in pairs]

    @property
    def has_another_grader(self) -> bool:
        """Return whether a rubric or a judge's model is not one that the baseline was graded by.

        An edited datapoint may bring its own rubric. An assert that became a function is no change.
        """
        known = self.baseline.graders
        grades = (x.trial.graded for x in self.every if x.trial.datapoint not in self.edited)
        return any(x and x.graders - known and (known or x.by_a_judge) for x in grades)

    @property
    def by_trial(self) -> list[Pair]:
        """Return one pair for each trial, though a sampled baseline gives it several."""
        return list({id(pair.trial): pair for pair in self.every}.values())

    def add(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            if before := self.wanted.get((trial.datapoint, trial.repeat)):
                if after := sample_of(trial, self.baseline.prices):
                    if len(before) > 1 and _is_a_replay_of(before[0], after, trial):
                        # A replay is no independent draw, so it is compared only with itself.
                        before = before[:1]
                    pairs = (Pair(each, after, trial) for each in before)
                    self.pairs.setdefault(trial.datapoint, []).extend(pairs)
                else:
                    self.missing.append(trial)

    def column(self, read: Read) -> PairedMeans:
        """Return the paired means of the quantity that `read` takes from a sample."""
        return self._column(lambda pair: (read(pair.before), read(pair.after)))

    def costs(self, *, at_worst: bool, is_partial: bool = False) -> PairedMeans:
        """Return the paired costs, with bounded ones at their worst ends or else at their best.

        If the run `is_partial`, its best case also takes off what the provider's prompt cache could
        have saved, had the other datapoints run too.
        """

        def ends(pair: Pair) -> tuple[float | None, float | None]:
            before, after = pair.before.cost_range, pair.after.cost_range
            if before is None or after is None:
                return None, None
            if at_worst:
                return before.low, min(after.high, _ANY_COST_USD)
            least = after.low - (most_saved_by_sharing(pair.trial) if is_partial else 0.0)
            return min(before.high, _ANY_COST_USD), max(least, 0.0)

        return self._column(ends)

    def _column(self, read: Callable[[Pair], tuple[float | None, float | None]]) -> PairedMeans:
        ids, means, rows = [], [], []
        for key, pairs in self.pairs.items():
            olds, after = [], 0.0
            for old, new in map(read, pairs):
                if old is not None and new is not None:
                    olds.append(old)
                    after += new
            if olds:
                ids.append(key)
                means.append((sum(olds) / len(olds), after / len(olds)))
                rows.append(olds)
        both = np.array(means, float).reshape(-1, 2)
        samples = None
        if self.is_sampled and rows:
            samples = np.array(list(zip_longest(*rows, fillvalue=np.nan)), float).T
        repeats = 1 if self.is_sampled else max(map(len, rows), default=1)
        return PairedMeans(ids, both[:, 0], both[:, 1], samples, repeats)

    def flips(self) -> list[Flip]:
        """Return the datapoints whose score is outside the baseline's range, the worst first."""
        flips = []
        column = self.column(lambda sample: sample.score)
        for key, before, (*samples, after) in zip(*column[:2], column.table.tolist(), strict=True):
            if not min(samples) - 1e-9 <= after <= max(samples) + 1e-9:  # NaN is never first.
                sign = 1 if after < before else -1
                shown = min(self.pairs[key], key=lambda p: sign * (p.after.score - p.before.score))
                trial, scores = shown.trial, (float(before), float(after))
                reason = trial.graded.reason if trial.graded else ""
                flips.append(Flip(key, *scores, trial.rerun_id, reason=reason))
        return sorted(flips, key=lambda flip: (flip.after - flip.before, flip.datapoint))

    def role_changes(self) -> list[RoleChange]:
        """Return the notable changes in each role's calls and tokens, the greatest growth first."""
        roles = {role for pair in self.every for role in (*pair.before.usage, *pair.after.usage)}
        changes = []
        for role in sorted(roles):
            for index, name in enumerate(RoleUsage._fields):
                ids, before, after, *_ = self.column(_usage_reader(role, index))
                if ids and abs(after.sum() - before.sum()) > _LEAST_ROLE_CHANGE * before.sum():
                    what = name.replace("_", " ")
                    changes.append(
                        RoleChange(role, what, float(before.mean()), float(after.mean()))
                    )
        return sorted(changes, key=lambda each: each.before / (each.before + each.after))


def _is_a_replay_of(before: Sample, after: Sample, trial: Trial) -> bool:
    """Return whether the trial came from the cache, and looks like this very sample."""
    is_replayed = bool(trial.calls) and all(call.replayed for call in trial.agent_calls)
    return is_replayed and (before.score, before.usage) == (after.score, after.usage)


def _usage_reader(role: str, index: int) -> Read:
    return lambda sample: sample.usage.get(role, RoleUsage())[index]
