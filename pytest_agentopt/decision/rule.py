"""Holds the one rule that says `switch`, `unproven` or `keep`. It runs no trials.

An option looks good if its point estimates beat the current combo. It is proven if it also passes a
one-sided non-inferiority test: the upper confidence bound on its mean paired loss must be within
the tolerance. The bound's risk is `bounds.RISK`, divided among the options that could have been
picked.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.decision import bounds
from pytest_agentopt.decision.change import ProposedSwitch, Stake
from pytest_agentopt.decision.result import Advice, Decision
from pytest_agentopt.policies.tuning import LEAST_SAVING


@dataclass(frozen=True)
class SwitchRule:
    """Decides among measured options, given what the marker wants."""

    wants_cheapest: bool  # It does if some eval has a tolerance. If not, the best score is wanted.
    may_cost_more: bool  # Whether a gain in score can be worth a higher cost.
    breach: str = ""  # The constraint that the current combo breaks, if it does.

    def decide(
        self,
        unchanged: ProposedSwitch,
        options: Sequence[ProposedSwitch],
        served_before: Sequence[ProposedSwitch],
    ) -> Decision | None:
        """Serve the most preferred option that is proven, and name any better one as challenger.

        `options` are measured in full and meet the constraints. `served_before` is what the
        lockfile serves: its policy, if it has one, and then its combo. That stays, with no new
        proof, while it looks good and no proven option displaces it.

        If the current combo breaks a constraint, it is replaced even without proof. Return None
        only if it cannot stay and no option can replace it.
        """
        good = sorted(filter(self.looks_good, options), key=self._preference)
        held = next((each for each in served_before if each in good), None)
        better = [each for each in good if held is None or self._displaces(each, held)]
        served = next(filter(self.is_proven, better), held)
        if served is None and self.breach:
            if not good:
                return None
            served = max(good, key=lambda each: each.merit_change)  # It takes the least risk.
        rest = [each for each in better if served is None or self._displaces(each, served)]
        challenger = next((each for each in rest if not self.is_proven(each)), None)
        if served and (self.breach or self.is_proven(served)):
            advice = Advice.SWITCH
        else:
            advice = Advice.UNPROVEN if challenger else Advice.KEEP
        before = next(iter(served_before), unchanged)
        retried = (x for x in options if x is not served and x.fresh_score is not None)
        refuted = next((x for x in retried if x.contradiction or x not in good), None)
        sizes = [self._size_needed(challenger, x) for x in challenger.stakes] if challenger else ()
        return Decision(
            advice,
            unchanged,
            served or unchanged,
            challenger and replace(challenger, is_unproven=True),
            sizes,
            withdrawn=None if before.is_same or before is held else before,
            refuted=refuted,
            breach=self.breach,
            runner_up=max(options, key=self._interest, default=None),
        )

    def looks_good(self, change: ProposedSwitch) -> bool:
        """Return whether the estimates alone make it a better choice than the current combo."""
        if change.is_same:
            return False
        if self.breach and not self.wants_cheapest:
            return True
        if not self._may_use_tolerance(change):
            is_dearer = change.new_cost.high > change.old_cost.high * (1 + ROUNDING)
            if change.merit_change <= ROUNDING or (is_dearer and not self.may_cost_more):
                return False
        return all(
            each.paired.mean_net_loss <= self.allowed_loss(change, each) + ROUNDING
            for each in change.stakes
        )

    def could_have_been_picked(self, change: ProposedSwitch) -> bool:
        """Return whether an option counts among the rivals that share the risk.

        One that is clearly past the tolerance, or is ruled out by its cost, does not count, because
        luck was never going to prove it. The idea is that of Hansen's test of superior predictive
        ability, but the screen here is a z-test at a fixed level.
        """
        is_dearer = change.new_cost.low > change.old_cost.high
        if change.is_same or (is_dearer and not (self.may_cost_more or self.breach)):
            return False
        return not any(
            bounds.is_clearly_over(each.paired.net_losses, each.tolerance) for each in change.stakes
        )

    def is_proven(self, change: ProposedSwitch) -> bool:
        """Return whether every eval's bound on the loss is within its tolerance.

        All have to pass, so the evals of a group need not share the risk (an intersection-union
        test). A loss is allowed only if the interval for the saving is above 0, or the current
        combo cannot stay. Fresh trials that contradict the search veto the proof.
        """
        interval = change.saving_interval
        pays = bool(self.breach) or (interval is not None and interval[0] > 0)
        return not change.contradiction and all(
            loss_bound(change, each) <= pays * self.allowed_loss(change, each) + ROUNDING
            for each in change.stakes
        )

    def allowed_loss(self, change: ProposedSwitch, stake: Stake) -> float:
        """Return the non-inferiority margin in one eval: its tolerance, or else 0."""
        return stake.tolerance if self._may_use_tolerance(change) else 0.0

    def _may_use_tolerance(self, change: ProposedSwitch) -> bool:
        """Return whether a loss can be worth it: for a saving, or to mend a broken constraint."""
        return bool(self.breach) or _is_cheaper(change.new_cost.high, change.old_cost.high)

    def _preference(self, change: ProposedSwitch) -> tuple[float, ...]:
        """Return a key that sorts the most preferred option first.

        Where the best score is wanted, a policy comes first, because it has already been compared
        with the best fixed combo. Rounding keeps floating-point noise from breaking ties.
        """
        cost, shortfall = float(f"{change.new_cost.high:.9g}"), -round(change.merit_change, 9)
        if self.wants_cheapest:
            return cost, shortfall
        return (0, cost) if change.option.policy else (1, shortfall, cost)

    def _interest(self, change: ProposedSwitch) -> tuple[float, ...]:
        """Return a key that is highest for the option on which labels could matter most."""
        return change.label_count, self._may_use_tolerance(change), change.merit_change

    def _displaces(self, change: ProposedSwitch, held: ProposedSwitch) -> bool:
        """Return whether it is enough better than what is held, so that the lockfile is steady."""
        if self._preference(change) >= self._preference(held):
            return False
        if _is_cheaper(change.new_cost.high, held.new_cost.high):
            return True
        return not (self.wants_cheapest or change.option.policy) and _outscores(change, held)

    def _size_needed(self, change: ProposedSwitch, stake: Stake) -> int | None:
        """Return about how many datapoints this eval needs to prove the change, or None.

        An eval whose own bound already holds needs only those that it has, if another eval is still
        open. If none is open, something other than the score is in the way, and the result is None.
        """
        paired, limit = stake.paired, self.allowed_loss(change, stake)
        if change.saving_interval is None and limit and not self.breach:
            return None  # A price is lacking, and more datapoints would not give it.
        if loss_bound(change, stake) <= limit + ROUNDING:
            is_open_elsewhere = any(
                loss_bound(change, each) > self.allowed_loss(change, each) + ROUNDING
                for each in change.stakes
            )
            return len(paired.ids) if is_open_elsewhere else None
        return bounds.size_to_settle(paired.net_losses, paired.worst_net_loss, limit, change.risk)


def loss_bound(change: ProposedSwitch, stake: Stake) -> float:
    """Return the largest loss in one eval that is not ruled out, net of any weights.

    With labels, the corrected bound will do too. The grader's still counts, so that a spot check
    which agrees with it undoes no switch, but `looks_good` then goes by the corrected estimate.
    """
    paired = stake.paired
    if paired.is_same:
        return 0.0
    bound = bounds.upper_bound(paired.net_losses, paired.worst_net_loss, change.risk)
    if paired.by_labels:
        return min(bound, paired.mean_net_loss + paired.by_labels.loss.margin(change.risk))
    return bound


def _is_cheaper(cost: float, before: float) -> bool:
    """Return whether `cost` is bounded, and lower than `before` by at least `LEAST_SAVING`."""
    return cost < math.inf and cost < before and cost <= (1 - LEAST_SAVING) * before


def _outscores(change: ProposedSwitch, other: ProposedSwitch) -> bool:
    """Return whether it is shown to score more than the other, in the mean over the evals.

    It is if the evals' upper bounds on its paired loss against the other add up to less than 0. An
    eval in which they share no datapoint counts as a whole loss.
    """
    gaps = []
    for ours, theirs in zip(change.stakes, other.stakes, strict=True):
        before = dict(zip(theirs.paired.ids, theirs.paired.net_losses.tolist(), strict=True))
        own = zip(ours.paired.ids, ours.paired.net_losses.tolist(), strict=True)
        losses = np.array([loss - before[id_] for id_, loss in own if id_ in before] or [1.0])
        gaps.append(bounds.upper_bound(losses, max(1.0, losses.max()), change.risk))
    return sum(gaps) < 0
