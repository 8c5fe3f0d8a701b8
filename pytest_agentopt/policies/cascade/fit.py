"""Learns a cascade: a beam search over the order of combos, their checks and thresholds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pytest_agentopt.core.statistics import Flags, Floats
from pytest_agentopt.policies.cascade.attempts import NO_ANSWER, Attempts, Judged
from pytest_agentopt.policies.tuning import Options, standard_error, worth_another_combo
from pytest_agentopt.runtime.policy.cascade import Stage

_MOST_EARLIER_STAGES = 3
_BEAM = 6
_MOST_JUDGEMENTS = 10
_LEAST_STEP_IN_SAVING = 0.002


@dataclass(frozen=True)
class _Start:
    """A cascade's earlier stages, and what they do on each trial."""

    stages: tuple[Stage, ...]
    used: tuple[Attempts, ...]
    pending: Flags
    score: Floats  # Of the accepted answer; 0 while pending.
    cost: Floats
    latency: Floats


class _NextStage(NamedTuple):
    """One more stage after a start. There are thousands, so they hold no arrays of their own."""

    before: _Start
    attempts: Attempts
    agreement: bool
    judged: Judged


class StageSearch:
    def __init__(
        self, fixed: Attempts, repeats: int, tolerance: float, max_latency: float | None
    ) -> None:
        self._fixed = fixed
        self._repeats = repeats
        self._tolerance = tolerance
        self._max_latency = max_latency
        zeros = np.zeros(len(fixed.score))
        self._empty = _Start((), (), zeros == 0, zeros, zeros, zeros)
        self._unchecked = Judged((), zeros != 0, zeros, zeros)

    def best(self, cheaper: Sequence[Attempts]) -> tuple[Stage, ...]:
        judgements = {each: self._useful_judgements(each) for each in cheaper}
        best: tuple[Stage, ...] = ()
        best_saving = 0.0
        beam = [self._empty]
        for depth in range(_MOST_EARLIER_STAGES):
            steps = [step for start in beam for step in self._steps(start, judgements)]
            options = _options([self._summary(step) for step in steps])
            expected = options.expected_saving(self._tolerance)
            if worth_another_combo(expected.max(initial=0.0), best_saving):
                best, best_saving = _take(steps[expected.argmax()]).stages, expected.max()
            beam = [_take(steps[each]) for each in self._worth_extending(options)]
            if not depth:
                beam += [
                    _take(_NextStage(self._empty, each, False, self._unchecked))
                    for each in cheaper
                    if (each.answers != NO_ANSWER).any()
                ]
        return best

    def _steps(
        self, start: _Start, judgements: dict[Attempts, list[Judged]]
    ) -> Iterator[_NextStage]:
        for attempts, judged in judgements.items():
            if attempts in start.used:
                continue
            yield from (_NextStage(start, attempts, False, each) for each in judged)
            if (start.pending & _agrees(start, attempts)).any():
                yield from (
                    _NextStage(start, attempts, True, each) for each in (self._unchecked, *judged)
                )

    def _useful_judgements(self, attempts: Attempts) -> list[Judged]:
        """Those that no other beats on both loss and saving, thinned out."""
        judged, rows = [], []
        for each in attempts.judgements():
            judged.append(each.tiers)
            rows.append(self._summary(_NextStage(self._empty, attempts, False, each)))
        options = _options(rows)
        front, most = [], -math.inf
        for place in np.lexsort((-options.saving.round(9), options.loss_bound.round(9))):
            if options.saving[place] > most + _LEAST_STEP_IN_SAVING:
                front.append(place)
                most = options.saving[place]
        safe = int((options.loss[front] <= self._tolerance).sum())
        # Mostly safe ones, and a few more, since an earlier stage may take away their mistakes.
        kept = front[: safe + 2]
        places = np.unique(np.linspace(0, len(kept) - 1, min(len(kept), _MOST_JUDGEMENTS)).round())
        return list(filter(None, (attempts.judge(judged[kept[int(each)]]) for each in places)))

    def _worth_extending(self, options: Options) -> list[int]:
        """Those that save most within the tolerance, and within half of it."""
        order = np.argsort(-options.saving, kind="stable")
        order = order[np.isfinite(options.loss[order])]
        places: dict[int, None] = {}
        for room in (self._tolerance, self._tolerance / 2):
            places |= dict.fromkeys(order[options.loss[order] <= room][:_BEAM].tolist())
        return list(places)

    def _summary(self, step: _NextStage) -> tuple[float, float, float]:
        """The loss, its standard error and the saving, if the last stage came next."""
        start, fixed = _take(step), self._fixed
        saving = 1 - (start.cost.sum() + fixed.cost @ start.pending) / fixed.cost.sum()
        if self._max_latency is not None:
            latencies = start.latency + fixed.latency * start.pending
            if not np.quantile(latencies, 0.95) <= self._max_latency:
                return math.inf, 0.0, saving
        losses = fixed.score * ~start.pending - start.score
        by_datapoint = losses.reshape(-1, self._repeats).mean(axis=1)
        return by_datapoint.mean(), float(standard_error(by_datapoint)), saving


def _options(rows: Sequence[tuple[float, float, float]]) -> Options:
    return Options(*np.array(rows, dtype=float).reshape(-1, 3).T)


def _agrees(start: _Start, attempts: Attempts) -> Flags:
    same = np.zeros_like(start.pending)
    for earlier in start.used:
        same |= earlier.answers == attempts.answers
    return np.asarray(same & (attempts.answers != NO_ANSWER))


def _take(step: _NextStage) -> _Start:
    start, attempts, agreement, judged = step
    checked = start.pending & ~_agrees(start, attempts) if agreement else start.pending
    pending = checked & ~judged.accepted
    return _Start(
        (*start.stages, Stage(attempts.combo, agreement, judged.tiers)),
        (*start.used, attempts),
        pending,
        start.score + attempts.score * (start.pending & ~pending),
        start.cost + attempts.cost * start.pending + judged.cost * checked,
        start.latency + attempts.latency * start.pending + judged.latency * checked,
    )
