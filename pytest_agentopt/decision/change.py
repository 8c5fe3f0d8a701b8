"""Works out what serving an option in place of the current combo would change."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from pytest_agentopt.core.calls import Bounds
from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.core.problem import Combo, Problem
from pytest_agentopt.core.statistics import Floats, Interval
from pytest_agentopt.decision import bounds
from pytest_agentopt.decision.paired import Paired
from pytest_agentopt.policies.result import PolicyResult
from pytest_agentopt.search.group.problem import traffic_shares

_INTERVAL_TAIL = 0.025  # The score's interval is a 95% one, as are those of the report's table.


class Option(NamedTuple):
    """Something that production could serve. Under a policy, `combo` is what `locked` gives."""

    combo: Combo
    policy: PolicyResult | None = None


class Stake(NamedTuple):
    """One eval's part in a change: the option in that eval's roles, and its paired results."""

    problem: Problem
    option: Option
    paired: Paired

    @property
    def tolerance(self) -> float:
        """Return the loss of score that this eval allows. A policy has a tolerance of its own."""
        policy = self.option.policy
        return policy.tolerance if policy else self.problem.objective.tolerance


@dataclass(frozen=True, eq=False)
class ProposedSwitch:
    """The estimated effect on score and cost of serving `option` in place of the current combo.

    A group has a stake for each eval. Its evals count equally in score, and by traffic in cost.
    """

    option: Option
    stakes: Sequence[Stake]
    rivals: float = 1.0  # How many options could have been picked by luck, this one included.
    is_unproven: bool = False  # It is true for a decision's challenger.

    def of_eval(self, at: int) -> "ProposedSwitch":
        return replace(self, option=self.stakes[at].option, stakes=[self.stakes[at]])

    @property
    def labels(self) -> dict[str, str]:
        by_eval = (each.problem.space.by_role(each.option.combo) for each in self.stakes)
        return {role: label for labels in by_eval for role, label in labels.items()}

    @property
    def label_count(self) -> int:
        return sum(each.paired.by_labels.labels for each in self.stakes if each.paired.by_labels)

    @property
    def is_same(self) -> bool:
        """Return whether the option is the current combo itself, in every eval."""
        return all(each.paired.is_same for each in self.stakes)

    @property
    def risk(self) -> float:
        """Return the one-sided error rate of its bounds, after Bonferroni's correction."""
        return bounds.RISK / self.rivals

    @property
    def datapoints(self) -> int:
        return sum(len(each.paired.ids) for each in self.stakes)

    @property
    def current_score(self) -> float:
        return fmean(each.paired.old_scores.mean() for each in self.stakes)

    @cached_property
    def score_change(self) -> float:
        return 0.0 - fmean(each.paired.losses.mean() for each in self.stakes)

    @cached_property
    def merit_change(self) -> float:
        """Return the change in score, less what the weights charge for cost and latency."""
        return 0.0 - fmean(each.paired.mean_net_loss for each in self.stakes)

    @property
    def worst_loss(self) -> float:
        """Return the largest loss in any one eval that is not ruled out, or 0 if a gain is shown.

        An unproven option is named only when it looks good, and so mostly after good luck. Its
        bound takes half of the risk, a hand-set correction for that selection, so that it holds
        about 90% of the times that it is shown.
        """
        risk = self.risk / 2 if self.is_unproven else self.risk
        changed = (each.paired.losses for each in self.stakes if not each.paired.is_same)
        return max([0.0, *(bounds.upper_bound(each, 1.0, risk) for each in changed)])

    @property
    def score_interval(self) -> Interval:
        """Return a 95% interval for the change in score, from two one-sided `upper_bound`s.

        Only the lower end has a Bonferroni correction for rivals, because a pick is lucky more
        often than not.
        """

        def interval(paired: Paired) -> Interval:
            low = -bounds.upper_bound(paired.losses, 1.0, _INTERVAL_TAIL / self.rivals)
            return low, bounds.upper_bound(-paired.losses, 1.0, _INTERVAL_TAIL)

        share = 1 / len(self.stakes)
        changed = [each.paired for each in self.stakes if not each.paired.is_same]
        return _mover_interval(
            [_Term(share, each.ids, -each.losses, interval(each)) for each in changed]
        )

    @cached_property
    def old_cost(self) -> Bounds:
        return self._mean_cost([each.paired.old_costs for each in self.stakes])

    @cached_property
    def new_cost(self) -> Bounds:
        return self._mean_cost([each.paired.new_costs for each in self.stakes])

    @property
    def current_cost_usd(self) -> float | None:
        """Return the current combo's mean cost for one task, or None unless it is exact."""
        return self.old_cost.low if self.old_cost.low == self.old_cost.high else None

    @property
    def cost_usd(self) -> float | None:
        """Return the option's mean cost for one task, or None unless it is exact."""
        return self.new_cost.low if self.new_cost.low == self.new_cost.high else None

    @property
    def cost_change(self) -> float | None:
        """Return the change in cost as a share of the current cost, or None if it is unknown."""
        if self.is_same:
            return 0.0
        ours, theirs = self.cost_usd, self.current_cost_usd
        return ours / theirs - 1 if ours is not None and theirs else None

    @cached_property
    def saving_interval(self) -> Interval | None:
        """Return a 90% interval for the saving on one task, or None if a cost is unbounded.

        Each end is a one-sided bound on the paired savings, with inexact costs at whichever end
        widens the interval. It has no correction for rivals.
        """
        terms = []
        for each, share in zip(self.stakes, self._traffic, strict=True):
            old, new = each.paired.old_costs, each.paired.new_costs
            if share and not each.paired.is_same:
                least, most = old[:, 0] - new[:, 1], old[:, 1] - new[:, 0]
                if not np.isfinite([least, most]).all():
                    return None
                low = -bounds.unbounded_upper_bound(-least, bounds.RISK / 2)
                high = bounds.unbounded_upper_bound(most, bounds.RISK / 2)
                terms.append(_Term(share, each.paired.ids, (least + most) / 2, (low, high)))
        return _mover_interval(terms)

    @property
    def monthly_volume(self) -> float | None:
        return sum(each.problem.monthly_volume or 0.0 for each in self.stakes) or None

    @property
    def monthly_saving_usd(self) -> float | None:
        ours, theirs = (0.0, 0.0) if self.is_same else (self.cost_usd, self.current_cost_usd)
        if not self.monthly_volume or ours is None or theirs is None:
            return None
        return (theirs - ours) * self.monthly_volume

    @property
    def monthly_saving_interval(self) -> Interval | None:
        if not (volume := self.monthly_volume) or not (interval := self.saving_interval):
            return None
        return interval[0] * volume, interval[1] * volume

    @property
    def fresh_score(self) -> float | None:
        """Return its score on the holdout and the baseline's samples, or None if it ran neither."""
        scores = [x.paired.fresh_scores.mean() for x in self.stakes if len(x.paired.fresh_scores)]
        return fmean(scores) if scores else None

    @property
    def contradiction(self) -> Stake | None:
        """Return an eval whose fresh trials contradict the search, if there is one.

        They do if their mean loss is over the tolerance by more than one standard error. That
        margin is a judgement, and this is a veto rather than a test with a stated level.
        """
        for each in self.stakes:
            if len(fresh := each.paired.fresh_losses) and not each.paired.is_same:
                loss = fresh.mean() + each.paired.penalties.mean()
                if loss - bounds.standard_error(fresh) > each.tolerance + ROUNDING:
                    return each
        return None

    @cached_property
    def _traffic(self) -> list[float]:
        return traffic_shares([each.problem for each in self.stakes])

    def _mean_cost(self, costs: Sequence[Floats]) -> Bounds:
        """Return the bounds of the mean cost of a task, with the evals weighted by traffic."""
        billed = zip(costs, self._traffic, strict=True)
        low, high = np.sum([share * x.mean(axis=0) for x, share in billed if share], axis=0)
        return Bounds(float(low), float(high))


class _Term(NamedTuple):
    """One eval's paired values, as a term of a weighted sum of means."""

    weight: float
    ids: Sequence[str]
    values: Floats
    interval: Interval  # The confidence interval for the mean of the values.


def _mover_interval(terms: Sequence[_Term]) -> Interval:
    """Return a confidence interval for the weighted sum of the terms' means.

    This is the method of variance estimates recovery (MOVER). On each side, the distances from the
    means to the ends of their intervals are added as correlated standard errors would be.
    """
    if not terms:
        return 0.0, 0.0
    by_id = [dict(zip(x.ids, (x.values - x.values.mean()).tolist(), strict=True)) for x in terms]
    correlations = np.array([[_correlation(a, b) for a in by_id] for b in by_id])
    margins = np.array([x.weight * np.abs(np.subtract(x.interval, x.values.mean())) for x in terms])
    below, above = (math.sqrt(each @ correlations @ each) for each in margins.T)
    mean = sum(x.weight * float(x.values.mean()) for x in terms)
    return mean - below, mean + above


def _correlation(first: Mapping[str, float], second: Mapping[str, float]) -> float:
    """Return the correlation of two evals' means, from their centred values by datapoint.

    Evals that run the same datapoints share their luck, so it does not average out. To be
    conservative, a negative correlation counts as 0, and an eval with no variance is taken to be
    fully correlated on the datapoints that are shared.
    """
    shared = first.keys() & second.keys()
    if (size := math.hypot(*first.values()) * math.hypot(*second.values())) < ROUNDING**2:
        return len(shared) / math.sqrt(len(first) * len(second))
    return max(math.fsum(first[id_] * second[id_] for id_ in shared) / size, 0.0)
