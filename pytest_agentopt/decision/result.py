"""Holds the decision as plain data, for the report and the lockfile."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.decision.change import ProposedSwitch
from pytest_agentopt.policies.result import PolicyResult
from pytest_agentopt.search.result import SearchResult


class Advice(StrEnum):
    """Whether a better choice is proven, only looks good enough, or was not found."""

    SWITCH = "switch"
    UNPROVEN = "unproven"
    KEEP = "keep"


class Current(NamedTuple):
    """What production ran before any search: the marker's `current`, or the agent as it stands."""

    combo: Combo  # It is empty for an agent as it stands that is none of the combos.
    table: TrialTable  # The table that has its trials.
    is_gone: bool = False  # Its model is no longer served, so nothing is compared with it.


@dataclass(frozen=True)
class Decision:
    """The advice, with the comparisons that it rests on.

    Every change is against `unchanged`: the current combo or, with none, the locked one.
    """

    advice: Advice
    unchanged: ProposedSwitch
    served: ProposedSwitch  # What the lockfile is to serve.
    challenger: ProposedSwitch | None = None  # What looks better than `served`, but is not proven.
    sizes_needed: Sequence[int | None] = ()  # The datapoints that would prove it, by eval.
    # What was served until now, and no longer looks good enough.
    withdrawn: ProposedSwitch | None = None
    # What the search found, and its fresh trials then contradicted.
    refuted: ProposedSwitch | None = None
    breach: str = ""  # The constraint that the current combo breaks, for which it cannot stay.
    # This is the option that has the most labels, or else the best of the cheaper ones.
    runner_up: ProposedSwitch | None = None

    @property
    def current(self) -> Mapping[str, str]:
        return self.unchanged.labels

    @property
    def subject(self) -> ProposedSwitch:
        """Return the change that the advice is about."""
        return (self.advice is Advice.UNPROVEN and self.challenger) or self.served

    @property
    def rival(self) -> ProposedSwitch | None:
        """Return the option whose outputs a person should compare with the current combo's."""
        return self.runner_up if self.subject.is_same else self.subject

    @property
    def datapoints_needed(self) -> int | None:
        """Return about how many datapoints, in all, would settle an unproven challenger."""
        if self.advice is not Advice.UNPROVEN or None in self.sizes_needed:
            return None
        return sum(filter(None, self.sizes_needed))

    @property
    def price_to_settle_usd(self) -> float | None:
        """Return what running the current combo and the challenger on the further ones costs."""
        if self.datapoints_needed is None:
            return None
        total = 0.0
        for stake, size in zip(self.subject.stakes, self.sizes_needed, strict=True):
            if stake.paired.rerun_usd is None:
                return None
            total += stake.paired.rerun_usd * ((size or 0) - len(stake.paired.ids))
        return total

    def of_eval(self, at: int) -> "Decision":
        """Return one eval's side of a group's decision."""
        return replace(
            self,
            unchanged=self.unchanged.of_eval(at),
            served=self.served.of_eval(at),
            challenger=self.challenger and self.challenger.of_eval(at),
            sizes_needed=self.sizes_needed[at : at + 1],
            withdrawn=self.withdrawn and self.withdrawn.of_eval(at),
            refuted=self.refuted and self.refuted.of_eval(at),
            runner_up=self.runner_up and self.runner_up.of_eval(at),
        )


@dataclass(frozen=True)
class Conclusion:
    """How one eval's search ended. `search.chosen` is the fixed combo that is to be served."""

    search: SearchResult
    current: Current | None = None
    decision: Decision | None = None  # There is none if nothing was there to be replaced.
    # For an eval in a group, this is the whole group's decision.
    group_decision: Decision | None = None
    fitted_policy: PolicyResult | None = None

    @property
    def chosen_trials(self) -> list[Trial]:
        chosen, table = self.search.chosen, self.search.table
        if self.current and chosen == self.current.combo:
            table = self.current.table
        return [] if chosen is None else table.trials_of(chosen)


def policy_to_serve(decision: Decision | None, fitted: PolicyResult | None) -> PolicyResult | None:
    """Return the policy that the lockfile is to serve, if any.

    With no decision there was nothing to replace, so a fitted policy is served if it pays.
    """
    if decision:
        return decision.served.option.policy
    return fitted if fitted and fitted.pays else None
