"""What the views say about an eval beyond its records, worked out once for each of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pytest_agentopt.core.metrics import breaches, metric_means
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.summary import ComboSummary, summarise
from pytest_agentopt.core.text import beside_chosen, excerpt, listed, percent
from pytest_agentopt.core.trial import End, Ending
from pytest_agentopt.policies.result import PolicyResult
from pytest_agentopt.report.analysis import comparison
from pytest_agentopt.report.analysis.findings.finding import Finding
from pytest_agentopt.report.analysis.findings.gather import gather
from pytest_agentopt.report.analysis.saving import Saving, saving_of
from pytest_agentopt.report.analysis.spend import Spend, price_of_finding_out
from pytest_agentopt.report.analysis.steps import StepUse, step_uses
from pytest_agentopt.report.analysis.troubles import Trouble, troubles
from pytest_agentopt.report.model import EvalReport
from pytest_agentopt.search.result import SearchResult

_STOPS = {
    Ending.BUDGET: "stopped by the budget",
    Ending.INTERRUPTED: "the run was interrupted",
    Ending.OUTAGE: "the provider was down",
    Ending.REFUSED: "the provider refused",
    Ending.ACCOUNT: "the account can make no more calls",
    Ending.UNCACHED: "a call was not in the cache",
    Ending.ERROR: "an error ended the run",
    Ending.OVERLAP: "overlapping trials disturbed each other",
}


@dataclass(frozen=True)
class Digest:
    report: EvalReport
    include_outputs: bool = True

    @cached_property
    def rows(self) -> comparison.Rows:
        return comparison.rows_of(self.report.table)

    @cached_property
    def spend(self) -> Spend:
        return Spend(self.report)

    @cached_property
    def troubles(self) -> list[Trouble]:
        return troubles(self.report, self.include_outputs)

    @cached_property
    def saving(self) -> Saving | None:
        if (search := self.report.search) is None:
            return None
        return saving_of(search, None if search.group else price_of_finding_out([self.report]))

    @cached_property
    def combos(self) -> Sequence[ComboSummary]:
        volume = self.report.problem.monthly_volume
        return [
            replace(x, monthly_usd=x.cost_usd * volume) if volume and x.cost_usd is not None else x
            for x in self._summaries()
        ]

    def _summaries(self) -> Sequence[ComboSummary]:
        search, table = self.report.search, self.report.table
        if search is None:
            return summarise(table)
        if self.report.policy is None and not any(trial.is_extra for trial in table):
            return search.combos
        # More trials have been run since the search summed up its own.
        return summarise(
            table, without=search.held_out, stopped=lambda c: not comparison.working(search, c)
        )

    @cached_property
    def findings(self) -> list[Finding]:
        verdict = self.report.verdict
        # Under a policy, the locked combo answers only some of the datapoints.
        return gather(self.report, self.rows, None if verdict and verdict.policy else self.chosen)

    @cached_property
    def steps(self) -> list[StepUse]:
        return list(step_uses(self.report))

    @cached_property
    def locked(self) -> Combo | None:
        before = self.report.locked_before
        return self.report.problem.space.find(before) if before is not None else None

    @property
    def current(self) -> Combo | None:
        search = self.report.search
        return search.current.combo if search and search.current else None

    @property
    def chosen(self) -> Combo | None:
        """The search's choice, or the combo that a gate ran."""
        if self.report.search:
            return self.report.search.chosen
        verdict = self.report.verdict
        return self.report.problem.space.find(verdict.combo) if verdict else None

    @cached_property
    def featured(self) -> list[Combo]:
        """The combos that a reader looks at first: the choice, and then its rivals."""
        tie = (self.tie.combo, self.tie.other) if self.tie else ()
        best = [each.combo for each in self.combos if each.combo not in self.thin][:2]
        named = dict.fromkeys([self.chosen, self.current, self.locked, *tie, *best])
        return [combo for combo in named if combo is not None and self.summary(combo)]

    @property
    def policy_to_use(self) -> PolicyResult | None:
        """The policy that is to run in place of the chosen combo."""
        policy, limits = self.report.policy, self.report.problem.metric_ranges
        if policy and policy.pays and not any(breaches(limits, metric_means(policy.baseline))):
            return policy
        return None

    @cached_property
    def thin(self) -> set[Combo]:
        search = self.report.search
        return set(self.rows) - comparison.well_measured(search, self.rows) if search else set()

    @cached_property
    def tie(self) -> comparison.Comparison | None:
        return (
            comparison.cheapest_tie(self.report.search, self.rows) if self.report.search else None
        )

    @cached_property
    def dearest(self) -> Combo | None:
        return (
            comparison.dearest_combo(self.report.search, self.rows) if self.report.search else None
        )

    def chosen_against(self, other: Combo | None) -> comparison.Comparison | None:
        if self.chosen is None or other is None or other == self.chosen:
            return None
        return comparison.compare(self.rows, self.chosen, other)

    def describe(self, combo: Combo) -> str:
        space = self.report.problem.space
        return beside_chosen(space.by_role(combo), space.by_role(self.chosen or combo))

    def summary(self, combo: Combo | None) -> ComboSummary | None:
        return next((each for each in self.combos if each.combo == combo), None)

    def headline(self, search: SearchResult) -> tuple[str, Combo | None]:
        """What to call the search's answer, and that answer."""
        stop = _STOPS.get(search.ending)
        if search.chosen is None and self.saving:
            return "No candidate will do", None
        if search.chosen is None:
            return (f"No winner ({stop})" if stop else "No winner"), None
        if stop:
            return f"Best so far ({stop})", search.chosen
        if search.unmeasured_rival:
            return "Best of those measured", search.chosen
        if search.problem.deselected:
            return "Best on the selected datapoints", search.chosen
        return "Chosen", search.chosen

    def why(self, search: SearchResult) -> str:
        quotes_a_failure = search.chosen is None and any(t.end is End.BROKEN for t in search.table)
        if quotes_a_failure and not self.rows and not self.include_outputs:
            return "No combo worked."
        return search.why

    def reasons(self, search: SearchResult) -> list[str]:
        """Why this combo, and how sure that is."""
        said = [self.why(search)] if search.why else []
        if search.unmeasured_rival:
            said.append(
                f"{search.unmeasured_rival} Search again when that has passed, or take the "
                "candidate out."
            )
        if search.ending_message and search.ending_message not in search.why:
            private = search.ending in (Ending.ERROR, Ending.UNCACHED) and not self.include_outputs
            if not private and search.ending is not Ending.INTERRUPTED:
                said.append(f"Stopped: {excerpt(search.ending_message, 1500).rstrip('.')}.")
        if search.confidence is not None and search.chosen is not None:
            said.append(_how_sure(search))
        if search.holdout and search.holdout.score_interval:
            low, high = search.holdout.score_interval
            said.append(
                f"Holdout: {percent(search.holdout.score)} ({percent(low)} to {percent(high)}) on "
                f"{search.holdout.datapoints:,} datapoints that the search never saw."
            )
        return said

    def classes(self, search: SearchResult, most: int) -> list[str]:
        by_class: dict[str, list[str]] = {}
        for combo, name in search.classes.items():
            by_class.setdefault(name, []).append(" + ".join(combo))
        return [
            f"Threshold, {name} ({len(names):,}): {listed(names, most)}."
            for name, names in sorted(by_class.items())
        ]


def _how_sure(search: SearchResult) -> str:
    sure = percent(search.confidence, 0)
    where = "in the mean over the group's evals" if search.group else "on this dataset"
    if search.selector not in ("auto", "pareto"):
        return f"The search is {sure} sure of this choice, {where}."
    beyond = " plus the tolerance" if (search.group or search).problem.objective.tolerance else ""
    return (
        f"The search is {sure} sure that no other combo beats this one by more than 1 point"
        f"{beyond} {where}."
    )
