"""Holds what a cascade learns from: each combo's trials as arrays, and its possible checks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from pytest_agentopt.core.statistics import Flags, Floats
from pytest_agentopt.core.trial import Check, End, Trial
from pytest_agentopt.policies.measure import answer_of, replied
from pytest_agentopt.runtime.policy.cascade import Tier, comparable

NO_ANSWER = -1
# These limits are set by hand, to bound the search.
_MOST_CHECKS = 5
_MOST_TIERS = 3
_CUTS_BY_TIERS = {1: 40, 2: 6, 3: 3}  # The most thresholds for a check, by the number of tiers.
_UNREPORTED = Check(math.nan)


@dataclass(frozen=True)
class TierOutcomes:
    """Whether some tiers of checks accept each trial's answer, and what asking them takes."""

    tiers: tuple[Tier, ...]
    accepted: Flags
    cost: Floats
    latency: Floats


class Attempts:
    """One combo's trials, as arrays.

    All combos list the same datapoints and repeats in the same order. They share `answer_ids`, so
    that equal answers get the same number in `answers`.
    """

    def __init__(self, trials: Sequence[Trial], answer_ids: dict[str, int]) -> None:
        self.combo = trials[0].combo
        self.score = np.array([trial.score for trial in trials], dtype=float)
        self.cost = np.array([trial.cost_usd for trial in trials], dtype=float)
        self.latency = np.array([trial.latency_s for trial in trials], dtype=float)
        self._replied = np.array([replied(trial) for trial in trials])
        self._passed = np.array([trial.end is End.PASSED for trial in trials])
        self._wrong = np.array([trial.end is End.WRONG for trial in trials])
        hidden = answers_come_too_late(trials)
        answers = ["" if hidden else comparable(answer_of(trial)) for trial in trials]
        self.answers: NDArray[np.int_] = np.array(
            [
                answer_ids.setdefault(each, len(answer_ids)) if each else NO_ANSWER
                for each in answers
            ]
        )
        # Each check has a row of values, one of costs and one of latencies. A check of unknown cost
        # is left out, as no saving could be shown with it.
        checks = {
            name: np.array([trial.checks.get(name, _UNREPORTED) for trial in trials], float).T
            for name in sorted({name for trial in trials for name in trial.checks})
        }
        self._checks = {name: rows for name, rows in checks.items() if np.isfinite(rows[1]).all()}

    def tier_options(self) -> Iterator[TierOutcomes]:
        """Yield the outcomes of each set of checks, cheapest check first, at each threshold."""
        informative = sorted(self._checks, key=self._separation, reverse=True)[:_MOST_CHECKS]
        # Of checks that cost the same, one that is reported more often may guard the other.
        names = sorted(
            informative,
            key=lambda name: (self._mean_cost(name), np.isnan(self._checks[name][0]).sum()),
        )
        for count in range(1, _MOST_TIERS + 1):
            for chosen in combinations(names, count):
                options = [self._tiers(name, count, name == chosen[-1]) for name in chosen]
                yield from filter(None, map(self.apply_tiers, product(*options)))

    def apply_tiers(self, tiers: tuple[Tier, ...]) -> TierOutcomes | None:
        """Apply the tiers to all trials at once, by the same rules as `measure` does to one.

        The result is None if a trial that passed did not report a check that the tiers reach. A
        wrong answer that did not is accepted: its assert came first, and to escalate would be to
        know the expected answer.
        """
        undecided = self._replied
        accepted = np.zeros_like(undecided)
        cost, latency = np.zeros((2, len(undecided)))
        for tier in tiers:
            values, costs, latencies = self._checks[tier.check]
            unreported = undecided & np.isnan(values)
            if (unreported & self._passed).any():
                return None
            cost += undecided * costs
            latency += undecided * latencies
            accepted |= (undecided & (values >= tier.accept_at)) | (unreported & self._wrong)
            undecided = undecided & (values >= tier.escalate_below) & ~accepted
        return TierOutcomes(tiers, accepted, cost, latency)

    def _tiers(self, name: str, count: int, last: bool) -> list[Tier]:
        """Return the tiers to try for a check, in a stage of `count` tiers.

        Thresholds lie midway between observed values. If there are too many, those at evenly spaced
        quantiles and the one in the widest gap are kept. The last tier must decide, so it has one
        threshold. An earlier tier has two, and leaves the values between them to the next.
        """
        values = self._checks[name][0]
        ordered = np.sort(values[np.isfinite(values)])
        distinct = np.unique(ordered)
        cuts = (distinct[:-1] + distinct[1:]) / 2
        if len(cuts) > (most := _CUTS_BY_TIERS[count]):
            quantiles = np.quantile(ordered, np.linspace(0, 1, most + 1)[1:-1])
            places = np.minimum(np.searchsorted(cuts, quantiles), len(cuts) - 1)
            cuts = cuts[np.union1d(places, [np.diff(distinct).argmax()])]
        bounds = [float(f"{cut:.6g}") for cut in cuts]
        if last:
            return [Tier(name, cut, cut) for cut in bounds]
        return [
            Tier(name, low, high)
            for low, high in combinations([-math.inf, *bounds, math.inf], 2)
            if math.isfinite(low) or math.isfinite(high)
        ]

    def _mean_cost(self, name: str) -> float:
        values, costs, _ = self._checks[name]
        return float(costs[np.isfinite(values)].mean())

    def _separation(self, name: str) -> float:
        """Return the covariance of the check's standardised value with the score."""
        values = self._checks[name][0]
        known = np.isfinite(values)
        values, scores = values[known], self.score[known]
        return float(np.mean((values - values.mean()) * scores) / (values.std() or 1.0))


def answers_come_too_late(trials: Sequence[Trial]) -> bool:
    """Return whether over half of the wrong trials reported no answer.

    The eval then seems to report answers after its assert, so having one gives away that it is
    right.
    """
    wrong = [trial for trial in trials if trial.end is End.WRONG]
    silent = sum(trial.answer is None and not trial.output for trial in wrong)
    return 2 * silent > len(wrong)
