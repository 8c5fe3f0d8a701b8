"""Measures each change from the baseline, and decides which of them are regressions.

A change is a regression if it is both significant and, as measured, past its limit. The eval's
alpha is divided among the tests by a weighted Bonferroni correction.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pytest_agentopt.core.statistics import Floats, mean_interval, score_change_interval
from pytest_agentopt.core.trial import End
from pytest_agentopt.gate.baseline import Sample
from pytest_agentopt.gate.limits import GateLimits
from pytest_agentopt.gate.pairing import PairedMeans, Pairing, Read
from pytest_agentopt.gate.statistics.drift import Drift
from pytest_agentopt.gate.statistics.selection_bias import allow_for, level_after, near_rivals
from pytest_agentopt.gate.statistics.significance import (
    detectable_drop,
    log_rises,
    p_value,
    rise_interval,
    share_as_great,
)
from pytest_agentopt.gate.verdict import Change

# These are shares of an eval's alpha, and all are set by hand. The score needs the most, because it
# has no margin and a datapoint often gives it only one bit. What the score and early stopping leave
# goes in equal parts to cost, latency, each gated metric, and the slices together.
_SCORE_SHARE = 0.70
# With a sampled baseline, these two take the place of the score's share. The streaks' share is just
# enough for three failures to suffice at an alpha of 0.05, with three samples and no flaky
# datapoint.
_SAMPLED_MEAN_SHARE = 0.20
_STREAKS_SHARE = 0.42
_EARLY_SHARE = 0.04  # It is divided equally among the early looks, and between score and cost.
# This share comes on top of alpha. Its test is conservative, since it corrects for every set of
# datapoints, and so uses little of it.
_RUNAWAYS_SHARE = 0.4
_ASSERTS_SHARE = 0.2  # This part of the score's share goes to asserts, if grades hide failed ones.
_SMALLEST_TESTED_SLICE = 4  # Fewer can never be significant, so they get no alpha.
# The hand-set level at which the rest of the cost counts as having fallen.
_CLEAR_FALL_LEVEL = 0.03
# By judgement, an agent always fails if it raises on all of this many datapoints.
_SMALLEST_CRASH = 3
_SMALLEST_COLLAPSE = 5  # It also fails if it falls from 50% or more to 0 on this many.
_ROUNDING = 1e-9
AT_THE_LIMIT = 1.001  # A baseline is rounded, which must not tip exactly 10% over 10%.

LATENCY_JITTER_S = 0.005  # A change in mean latency of this many seconds or fewer never counts.


@dataclass(frozen=True)
class _Quantity:
    """Something that the gate compares, such as the score, the cost or one metric."""

    name: str
    kind: str
    read: Read
    most: float | None  # The harm that is let through, or None if it is only reported.
    rise_is_worse: bool

    @property
    def relative(self) -> bool:
        """Return whether its changes are shares of the baseline, and not differences."""
        return self.kind in ("cost", "latency")

    def harm(self, column: PairedMeans, margin: float = 0.0) -> Floats:
        """Return each datapoint's change beyond `margin`, positive where the run is worse."""
        if self.relative:
            return log_rises(column.before * (1 + margin), column.after)
        return (column.after - column.before) * (1 if self.rise_is_worse else -1) - margin

    def p_value(self, column: PairedMeans, margin: float = 0.0) -> float:
        """Return the one-sided p-value for harm beyond `margin`, by a permutation test.

        A cost or a latency must also pass the z-test that allows for drift, so it gets the larger
        of the two p-values.
        """
        table = column.table
        if self.relative:
            table[:, :-1] *= 1 + margin
            drift = Drift(self.kind, table, column.repeats)
            table, by_drift = drift.logs, drift.p_value()
        else:
            table, by_drift = table * (1 if self.rise_is_worse else -1), 0.0
            table[:, -1] -= margin
        if column.samples is not None:
            return max(share_as_great(table), by_drift)
        of_scores = self.kind in ("score", "asserts", "slice")
        return max(p_value(self.harm(column, margin), of_scores=of_scores), by_drift)

    def past_limit(self, column: PairedMeans) -> bool:
        """Return whether the mean, as measured, has worsened by more than its limit."""
        if self.most is None:
            return False
        before, after = float(column.before.mean()), float(column.after.mean())
        if self.kind == "latency" and after - before <= LATENCY_JITTER_S:
            return False
        most = self.most * AT_THE_LIMIT + _ROUNDING
        if self.relative:
            return after > before * (1 + most)
        return (after - before) * (1 if self.rise_is_worse else -1) > most


class BaselineComparison:
    """Tests a run against its baseline, in every quantity and slice.

    The levels of its tests over all `looks`, with `streaks_level`, add up to no more than `alpha`.
    `runaways_level` comes on top of that.
    """

    def __init__(self, pairing: Pairing, limits: GateLimits, alpha: float, looks: int) -> None:
        self._pairing = pairing
        self._limits = limits
        self._score = _Quantity("score", "score", lambda s: s.score, limits.max_score_drop, False)
        self._asserts = replace(self._score, name="asserts pass", kind="asserts", read=_passed)
        self._cost = _Quantity("cost", "cost", lambda s: s.cost_usd, limits.max_cost_rise, True)
        self._latency = _Quantity(
            "latency", "latency", lambda s: s.latency_s, limits.max_latency_rise, True
        )
        sliced = any(category is not None for category in pairing.categories.values())
        others = [self._cost.most, self._latency.most, limits.max_slice_drop if sliced else None]
        parts = sum(most is not None for most in others) + len(limits.metrics)
        mean, streaks = (
            (_SAMPLED_MEAN_SHARE, _STREAKS_SHARE) if pairing.is_sampled else (_SCORE_SHARE, 0)
        )
        self._score_level, self.streaks_level = alpha * mean, alpha * streaks
        self._other_level = alpha * (1 - mean - streaks - _EARLY_SHARE) / max(1, parts)
        self.runaways_level = alpha * _RUNAWAYS_SHARE / (1 + len(limits.metrics))
        self._early_level = alpha * _EARLY_SHARE / (2 * max(1, looks))

    def described(self) -> list[Change]:
        """Return each quantity's change with no test, for a rebase or a run that was cut short."""
        return [_described(each, self._pairing.column(each.read)) for each in self._quantities()]

    def certain(self) -> list[Change]:
        """Return the regressions in score or cost that justify stopping at an early look.

        Unlike the final test, this one asks that the harm beyond the limit be significant.
        """
        score = self._judged(self._score, self._early_level, self._score.most or 0.0)
        cost = self._judged_cost(self._early_level, self._cost.most or 0.0, is_partial=True)
        return [change for change in (score, cost) if change.regressed]

    def judged(self, *, is_partial: bool = False) -> list[Change]:
        """Return each quantity's change with its test: score first, cost second, then the rest.

        `is_partial` says that only some of the dataset has run.
        """
        asserts_level = self._score_level * _ASSERTS_SHARE * self._grades_hide_asserts

        def judge(quantity: _Quantity) -> Change:
            if quantity is self._score:
                return self._judged_or_collapsed(quantity, self._score_level - asserts_level)
            if quantity is self._asserts:
                return self._judged_or_collapsed(quantity, asserts_level)
            if quantity is self._cost:
                return self._judged_cost(self._other_level, 0.0, is_partial=is_partial)
            return self._judged(quantity, self._other_level)

        return [judge(each) for each in self._quantities()]

    def is_made_up_for(self, certain_rise: float, without: Container[str] = ()) -> bool:
        """Return whether the rest of the cost has clearly fallen, as with shorter replies.

        The rest is what remains without `certain_rise` and the datapoints in `without`. Its fall
        must pass both the sign-flip test and the z-test that allows for drift.
        """
        column = self._pairing.column(self._cost.read)
        table = column.table[[key not in without for key in column.ids]]
        if not len(table):  # No cost is known exactly, so no fall can be shown.
            return False
        table[:, -1] /= 1 + certain_rise
        drift = Drift("cost", table, column.repeats)
        by_drift = 1 - drift.p_value() if drift.deviation else 0.0
        return max(p_value(-drift.rises), by_drift) <= _CLEAR_FALL_LEVEL

    def has_moved(self) -> bool:
        """Return whether cost or latency has changed, by a two-sided test of each at alpha."""
        for quantity in (self._cost, self._latency):
            ids, before, after, *_ = self._pairing.column(quantity.read)
            least = LATENCY_JITTER_S if quantity is self._latency else 0.0
            if ids and abs((after - before).mean()) > least:
                both_ways = PairedMeans(ids, before, after), PairedMeans(ids, after, before)
                if min(map(quantity.p_value, both_ways)) <= self._limits.alpha / 2:
                    return True
        return False

    def cost_regresses_at_worst(self) -> bool:
        """Return whether the cost would regress with each bounded cost at its worst end."""
        worst = self._pairing.costs(at_worst=True)
        return self._judged(self._cost, self._other_level, column=worst).regressed

    def slices(self, *, judge: bool) -> list[Change]:
        """Return the change in score in each slice, the worst first, and test it if `judge`.

        The slices that are large enough to be tested share one part of alpha equally.
        """
        whole = self._pairing.column(self._score.read)
        drops = self._score.harm(whole)
        members: dict[str, list[int]] = {}
        for index, key in enumerate(whole.ids):
            if (category := self._pairing.categories[key]) is not None:
                members.setdefault(category, []).append(index)
        tested = sum(len(each) >= _SMALLEST_TESTED_SLICE for each in members.values())
        rivals = self._rivals(self._score, drops)
        most = self._limits.max_slice_drop
        changes = []
        for category, at in members.items():
            slice_ = _Quantity(category, "slice", self._score.read, most, False)
            column = whole.part(at)
            change = _described(slice_, column)
            if judge and most is not None and len(at) >= _SMALLEST_TESTED_SLICE:
                # A slice has as much of the baseline's luck as it has of the variance.
                share = float((drops[at] ** 2).sum() / ((drops**2).sum() or 1))
                p = allow_for(rivals, slice_.p_value(column), share)
                level = self._other_level / tested
                regressed = p <= level and change.past_limit
                change = replace(change, p_value=p, level=level, rivals=rivals, regressed=regressed)
            changes.append(change)
        return sorted(changes, key=lambda each: (not each.regressed, each.change, each.name))

    def detectable_drop(self) -> float | None:
        """Return the least drop in score that the gate would catch in four runs out of five.

        Return None if there is not that much score to lose.
        """
        column = self._pairing.column(self._score.read)
        drops = self._score.harm(column)
        level = level_after(self._rivals(self._score, drops), self._score_level)
        drop = detectable_drop(drops, level)
        return max(drop, self._score.most or 0.0) if drop < column.before.mean() else None

    def could_hide_drop(self, least: float) -> bool:
        """Return whether the score would fail by over `least`, had the missing trials scored 0."""
        pairing = self._pairing
        if self._score.most is None or not pairing.missing:
            return False
        lost = {
            key: [pair.before.score - pair.after.score for pair in pairs]
            for key, pairs in pairing.pairs.items()
        }
        for trial in pairing.missing:
            before = pairing.wanted[trial.datapoint, trial.repeat]
            lost.setdefault(trial.datapoint, []).extend(each.score for each in before)
        drops = np.array([sum(each) / len(each) for each in lost.values()])
        p = allow_for(self._rivals(self._score, drops), p_value(drops, of_scores=True))
        return p <= self._score_level and drops.mean() > max(least, self._score.most) + _ROUNDING

    @property
    def _grades_hide_asserts(self) -> bool:
        """Return whether some trial newly fails an assert, but still has a grade above 0."""
        return any(
            pair.before.passed and pair.after.score and not pair.after.passed
            for pair in self._pairing.every
        )

    def _quantities(self) -> Iterator[_Quantity]:
        yield from (self._score, self._cost, self._latency)
        if self._grades_hide_asserts:
            yield self._asserts
        limits = self._limits.metrics
        reported = {name for pair in self._pairing.every for name in pair.after.metrics}
        for name in sorted({*limits, *reported}):
            rise_is_worse, most = limits.get(name, (True, None))
            yield _Quantity(name, "metric", _metric_reader(name), most, rise_is_worse)

    def _judged_cost(self, level: float, margin: float, *, is_partial: bool) -> Change:
        """Return the change in the exact costs, as a regression only if bounds cannot undo it.

        The verdict is that of the costs at their most favourable ends. If only those regress, their
        figures are shown in place of the exact ones.
        """
        exact = self._judged(self._cost, level, margin)
        column = self._pairing.costs(at_worst=False, is_partial=is_partial)
        at_best = self._judged(self._cost, level, margin, column)
        if exact.regressed == at_best.regressed:
            return exact
        return at_best if at_best.regressed else replace(exact, regressed=False, p_value=None)

    def _judged(
        self,
        quantity: _Quantity,
        level: float,
        margin: float = 0.0,
        column: PairedMeans | None = None,
    ) -> Change:
        """Return the change with its p-value, corrected for the winner's curse, and its verdict."""
        column = column or self._pairing.column(quantity.read)
        change = _described(quantity, column)
        if quantity.most is None or not column.ids:
            return change
        rivals = self._rivals(quantity, quantity.harm(column))
        share = len(column.ids) / len(self._pairing.baseline.rows)
        p = allow_for(rivals, quantity.p_value(column, margin), share)
        regressed = p <= level and change.past_limit
        return replace(change, p_value=p, level=level, rivals=rivals, regressed=regressed)

    def _rivals(self, quantity: _Quantity, harm: Floats) -> int:
        kind = "score" if quantity is self._asserts else quantity.kind
        return near_rivals(self._pairing.baseline.rivals.get(kind, {}), harm)

    def _judged_or_collapsed(self, quantity: _Quantity, level: float) -> Change:
        change = self._judged(quantity, level)
        return replace(change, regressed=True) if self._collapsed(change) else change

    def _collapsed(self, score: Change) -> bool:
        """Return whether the agent no longer works at all, which fails whatever its p-value."""
        if score.after != 0 or score.limit is None or (score.before or 0) <= -score.limit:
            return False
        if all(pair.trial.end is End.AGENT_ERROR for pair in self._pairing.every):
            return score.datapoints >= _SMALLEST_CRASH
        return score.datapoints >= _SMALLEST_COLLAPSE and (score.before or 0) >= 0.5


def _described(quantity: _Quantity, column: PairedMeans) -> Change:
    """Return the quantity's means, its change and the change's 95% interval, with no test."""
    limit = quantity.most and quantity.most * (1 if quantity.rise_is_worse else -1)
    if not column.ids:
        return Change(quantity.name, quantity.kind, 0, limit=limit)
    before, after = float(column.before.mean()), float(column.after.mean())
    change: float | None = after - before
    if quantity.relative:
        change = after / before - 1 if before else None if after else 0.0
        drift = Drift(quantity.kind, column.table, column.repeats).deviation
        interval = rise_interval(column.before, column.after, drift)
    else:
        interval_of = mean_interval if quantity.kind == "metric" else score_change_interval
        interval = interval_of(column.after - column.before) if len(column.ids) > 1 else None
    figures = before, after, change, interval, limit, quantity.past_limit(column)
    return Change(quantity.name, quantity.kind, len(column.ids), *figures)


def _passed(sample: Sample) -> float | None:
    return sample.passed


def _metric_reader(name: str) -> Read:
    return lambda sample: sample.metrics.get(name)
