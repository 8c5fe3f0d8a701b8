"""Gathers the options that could replace one combo, and runs the trials that settle which does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.trial import Ending, Halt
from pytest_agentopt.decision.change import Option, ProposedSwitch
from pytest_agentopt.decision.measurements import Measurements
from pytest_agentopt.decision.result import Advice, Decision
from pytest_agentopt.decision.rule import SwitchRule, loss_bound
from pytest_agentopt.decision.searcher import Searcher
from pytest_agentopt.policies.result import PolicyResult
from pytest_agentopt.search.target import Target

_MOST_SEARCHES_FOR_PROOF = 3


@dataclass
class Contest:
    """The comparison of every measured option with one reference combo."""

    measurements: Measurements
    reference: Combo  # The current combo or, with none, the locked one.
    locked: Combo | None
    # This is the search's winner, and is set only if there is no current combo. The tolerance then
    # counts from the best combo, and the pick is the cheapest within it.
    pick: Combo | None = None
    policies: Sequence[PolicyResult] = ()  # Newly fitted policies that may be served.
    locked_policy: PolicyResult | None = None

    @property
    def rule(self) -> SwitchRule:
        """Return the rule for this contest.

        Where the cheapest is wanted, a dearer option may win only if the search's own pick is
        dearer than the reference.
        """
        wants_cheapest = self.measurements.wants_cheapest
        pick = self.pick and self.change(Option(self.pick))
        is_outclassed = bool(pick and pick.new_cost.high > pick.old_cost.high)
        breach = self.measurements.breach(self.reference)
        return SwitchRule(wants_cheapest, is_outclassed or not wants_cheapest, breach)

    def change(self, option: Option) -> ProposedSwitch | None:
        return self.measurements.change(option, self.reference)

    def decide(self) -> Decision | None:
        """Apply the rule to the trials so far. A policy competes once the fixed combo is known."""
        rule, unchanged = self.rule, self.change(Option(self.reference))
        assert unchanged is not None
        changes = self._fixed_changes(rule)
        options = [x for x in changes.values() if self.measurements.is_sound_option(x, unchanged)]
        if rule.wants_cheapest and self.pick is not None and self.pick in changes:
            options = _no_worse_than(changes[self.pick], options)
        before = [changes[self.locked]] if self.locked in changes else []
        decision = rule.decide(unchanged, options, before)
        if decision is None or not (self.policies or self.locked_policy):
            return decision
        fixed = decision.served.option.combo
        # A locked policy was built round the locked combo, so it goes when that does.
        kept = [self.locked_policy] if self.locked_policy and fixed == (self.locked or ()) else []
        held, new = (
            [x for policy in some if (x := self.change(Option(fixed, policy)))]
            for some in (kept, self.policies)
        )
        decision = rule.decide(unchanged, [*options, *held, *new], [*held, *before])
        if decision and self.pick is not None and decision.served in held:
            # No marker names an earlier combo, so what is locked is all there is to keep.
            return replace(decision, advice=Advice.UNPROVEN if decision.challenger else Advice.KEEP)
        return decision

    def seek_proof(self, searcher: Searcher) -> None:
        """Search for a combo that can be proven, if the cheapest that looks good cannot be.

        Each search asks for the score at which the last one's pick would have been proven, and for
        no higher cost than that of what would be served. This may raise `Halt`.
        """
        if not searcher.plan.selector.seeks_proof:
            return
        rule, decision = self.rule, self.decide()
        unproven = decision.challenger if decision and rule.wants_cheapest else None
        for _ in range(_MOST_SEARCHES_FOR_PROOF):
            if decision is None or unproven is None:
                return
            shortfalls = [
                loss_bound(unproven, x) - rule.allowed_loss(unproven, x) for x in unproven.stakes
            ]
            scores = self.measurements.scores(unproven.option.combo)
            least = [score + gap for score, gap in zip(scores, shortfalls, strict=True)]
            if max(shortfalls) <= ROUNDING or max(least) > 1:
                return
            most_usd = decision.served.new_cost.high
            result = searcher.search(Target(least, True, most_usd if most_usd < inf else None))
            if result.ending is not Ending.COMPLETE:
                raise Halt(result.ending, result.ending_message)
            decision, unproven = self.decide(), self._fixed_changes(rule).get(result.chosen or ())

    def decide_on_all_evidence(self) -> Decision | None:
        """Run the holdout and the fresh samples, and decide again, until no trial is left to run.

        New trials can change what would be served, which then needs its own. This may raise `Halt`.
        """
        while decision := self.decide():
            known = self.measurements.trial_count
            for each in filter(None, (decision.unchanged, decision.served, decision.challenger)):
                self.measurements.run_holdout(each.option.combo)
            if self.measurements.trial_count == known:
                self.measurements.run_samples(decision.served.option)
            if self.measurements.trial_count == known:
                break
        return decision

    def _fixed_changes(self, rule: SwitchRule) -> dict[Combo, ProposedSwitch]:
        """Return each tried combo's change, with the number of rivals that share its risk.

        That number is the divisor of a Bonferroni correction. The combo itself counts as 1. Each
        other counts by the share of the datapoints that it ran, since it could be lucky on no more.
        That weighting is a heuristic, and is less strict than counting every rival in full.
        """
        found = (self.change(Option(combo)) for combo in self.measurements.tried())
        changes = {x.option.combo: x for x in found if x and not x.is_same}
        shares = {
            combo: self.measurements.share_run(combo)
            for combo, change in changes.items()
            if rule.could_have_been_picked(change)
        }
        total = sum(shares.values())
        return {x: replace(y, rivals=1 + total - shares.get(x, 0.0)) for x, y in changes.items()}


def _no_worse_than(pick: ProposedSwitch, options: Sequence[ProposedSwitch]) -> list[ProposedSwitch]:
    """Return the options that are sure to be within the tolerance of the best, as the pick is.

    Without this, each search could lose the tolerance anew against what the last one locked.
    """
    return [
        each
        for each in options
        if each.new_cost.high >= pick.new_cost.high
        and each.merit_change >= pick.merit_change - ROUNDING
    ]
