"""Fits a cascade by a beam search over the order of combos, their checks and thresholds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pytest_agentopt.core.statistics import Flags, Floats
from pytest_agentopt.policies.cascade.attempts import NO_ANSWER, Attempts, TierOutcomes
from pytest_agentopt.policies.tuning import Options, standard_error, worth_another_combo
from pytest_agentopt.runtime.policy.cascade import Stage

# These limits are set by hand, to bound the search.
_MOST_EARLIER_STAGES = 3
_BEAM = 6  # How many cascades are extended at each depth, for each of two limits on the loss.
_MOST_TIERINGS = 10  # How many ways to check its answers are kept for each combo.
_LEAST_STEP_IN_SAVING = 0.002  # A riskier way must save this much more of the cost to be kept.


@dataclass(frozen=True)
class _StagePrefix:
    """A cascade's earlier stages, and what they do on each trial."""

    stages: tuple[Stage, ...]
    used: tuple[Attempts, ...]
    pending: Flags  # Whether no stage has accepted an answer yet.
    score: Floats  # The accepted answer's score, which is 0 while pending.
    cost: Floats
    latency: Floats


class _NextStage(NamedTuple):
    """One more stage after a prefix. There are thousands, so they hold no arrays of their own."""

    before: _StagePrefix
    attempts: Attempts
    agreement: bool
    checks: TierOutcomes


class StageSearch:
    """A search for the stages to try before the fixed combo.

    It measures every cascade on the trials that it is fitted on, so its figures are optimistic.
    """

    def __init__(
        self, fixed: Attempts, repeats: int, tolerance: float, max_latency: float | None
    ) -> None:
        self._fixed = fixed
        self._repeats = repeats
        self._tolerance = tolerance
        self._max_latency = max_latency
        zeros = np.zeros(len(fixed.score))
        self._empty = _StagePrefix((), (), zeros == 0, zeros, zeros, zeros)
        self._unchecked = TierOutcomes((), zeros != 0, zeros, zeros)

    def best(self, cheaper: Sequence[Attempts]) -> tuple[Stage, ...]:
        """Return the stages with the greatest `Options.expected_saving`, or none if none pay.

        A longer cascade replaces a shorter one only if it is `worth_another_combo`.
        """
        tier_options = {each: self._useful_tiers(each) for each in cheaper}
        best: tuple[Stage, ...] = ()
        best_saving = 0.0
        beam = [self._empty]
        for depth in range(_MOST_EARLIER_STAGES):
            steps = [step for prefix in beam for step in self._steps(prefix, tier_options)]
            options = _options([self._summary(step) for step in steps])
            expected = options.expected_saving(self._tolerance)
            if worth_another_combo(expected.max(initial=0.0), best_saving):
                best, best_saving = _extend(steps[expected.argmax()]).stages, expected.max()
            beam = [_extend(steps[each]) for each in self._worth_extending(options)]
            if not depth:
                # A first stage that accepts nothing can still give a later one an answer to match.
                beam += [
                    _extend(_NextStage(self._empty, each, False, self._unchecked))
                    for each in cheaper
                    if (each.answers != NO_ANSWER).any()
                ]
        return best

    def _steps(
        self, prefix: _StagePrefix, tier_options: dict[Attempts, list[TierOutcomes]]
    ) -> Iterator[_NextStage]:
        """Yield each stage that could follow `prefix`, with and without agreement."""
        for attempts, checks in tier_options.items():
            if attempts in prefix.used:
                continue
            yield from (_NextStage(prefix, attempts, False, each) for each in checks)
            if (prefix.pending & _agrees(prefix, attempts)).any():
                yield from (
                    _NextStage(prefix, attempts, True, each) for each in (self._unchecked, *checks)
                )

    def _useful_tiers(self, attempts: Attempts) -> list[TierOutcomes]:
        """Return the ways to check a combo's answers that are worth searching over.

        Each is measured as a cascade's only earlier stage. Those on the Pareto front of loss bound
        and saving are kept, and thinned evenly to `_MOST_TIERINGS`.
        """
        tried, rows = [], []
        for each in attempts.tier_options():
            tried.append(each.tiers)
            rows.append(self._summary(_NextStage(self._empty, attempts, False, each)))
        options = _options(rows)
        front, most = [], -math.inf
        for place in np.lexsort((-options.saving.round(9), options.loss_bound.round(9))):
            if options.saving[place] > most + _LEAST_STEP_IN_SAVING:
                front.append(place)
                most = options.saving[place]
        safe = int((options.loss[front] <= self._tolerance).sum())
        # Two more than the safe ones are kept, since an earlier stage may take away their mistakes.
        kept = front[: safe + 2]
        places = np.unique(np.linspace(0, len(kept) - 1, min(len(kept), _MOST_TIERINGS)).round())
        return list(filter(None, (attempts.apply_tiers(tried[kept[int(each)]]) for each in places)))

    def _worth_extending(self, options: Options) -> list[int]:
        """Return the next beam: the options that save most within the tolerance, or half of it."""
        order = np.argsort(-options.saving, kind="stable")
        order = order[np.isfinite(options.loss[order])]
        places: dict[int, None] = {}
        for room in (self._tolerance, self._tolerance / 2):
            places |= dict.fromkeys(order[options.loss[order] <= room][:_BEAM].tolist())
        return list(places)

    def _summary(self, step: _NextStage) -> tuple[float, float, float]:
        """Return the loss, its standard error and the saving, if the fixed combo came next.

        The loss is the mean paired difference from the fixed combo's score. Repeats are averaged
        first, so the error assumes only that datapoints are independent. The loss is infinite if
        the 95th percentile of latency is over the limit.
        """
        prefix, fixed = _extend(step), self._fixed
        saving = 1 - (prefix.cost.sum() + fixed.cost @ prefix.pending) / fixed.cost.sum()
        if self._max_latency is not None:
            latencies = prefix.latency + fixed.latency * prefix.pending
            if not np.quantile(latencies, 0.95) <= self._max_latency:
                return math.inf, 0.0, saving
        losses = fixed.score * ~prefix.pending - prefix.score
        by_datapoint = losses.reshape(-1, self._repeats).mean(axis=1)
        return by_datapoint.mean(), float(standard_error(by_datapoint)), saving


def _options(rows: Sequence[tuple[float, float, float]]) -> Options:
    return Options(*np.array(rows, dtype=float).reshape(-1, 3).T)


def _agrees(prefix: _StagePrefix, attempts: Attempts) -> Flags:
    """Return, for each trial, whether this combo gave the same answer as an earlier stage."""
    same = np.zeros_like(prefix.pending)
    for earlier in prefix.used:
        same |= earlier.answers == attempts.answers
    return np.asarray(same & (attempts.answers != NO_ANSWER))


def _extend(step: _NextStage) -> _StagePrefix:
    """Return the prefix with this stage added. An answer that agrees is not checked."""
    prefix, attempts, agreement, checks = step
    checked = prefix.pending & ~_agrees(prefix, attempts) if agreement else prefix.pending
    pending = checked & ~checks.accepted
    return _StagePrefix(
        (*prefix.stages, Stage(attempts.combo, agreement, checks.tiers)),
        (*prefix.used, attempts),
        pending,
        prefix.score + attempts.score * (prefix.pending & ~pending),
        prefix.cost + attempts.cost * prefix.pending + checks.cost * checked,
        prefix.latency + attempts.latency * prefix.pending + checks.latency * checked,
    )
