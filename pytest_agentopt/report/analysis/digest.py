"""Gives every view one place to ask about an eval's result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

from pytest_agentopt.core.metrics import breaches
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.summary import ComboSummary, summarise
from pytest_agentopt.core.text import beside_chosen, excerpt, listed, percent
from pytest_agentopt.core.trial import End, Ending
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.decision.result import Advice, policy_to_serve
from pytest_agentopt.policies.result import PolicyResult
from pytest_agentopt.report.analysis import comparison
from pytest_agentopt.report.analysis.advice import AdviceText
from pytest_agentopt.report.analysis.findings.finding import Finding
from pytest_agentopt.report.analysis.findings.gather import gather
from pytest_agentopt.report.analysis.group_by import group_by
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
    """An eval's report, with what can be worked out from it. Each part is computed on first use."""

    report: EvalReport
    include_outputs: bool = True  # If false, no text may quote a prompt, an output or a failure.

    @cached_property
    def rows(self) -> comparison.Rows:
        """Return each combo's mean results by datapoint."""
        return comparison.rows_of(self.report.table)

    @cached_property
    def table(self) -> TrialTable:
        """Return a table of every trial. The agent as it stands is in it as the empty combo."""
        table = self.report.table
        return TrialTable(table.roles, self.report.trials) if self.report.as_it_stands else table

    @cached_property
    def all_rows(self) -> comparison.Rows:
        """Return `rows`, with a row for the agent as it stands if that was run."""
        own = self.report.as_it_stands
        return {**self.rows, **comparison.rows_of(own)} if own else self.rows

    @cached_property
    def spend(self) -> Spend:
        return Spend(self.report)

    @cached_property
    def troubles(self) -> list[Trouble]:
        return troubles(self.report, self.include_outputs)

    @cached_property
    def advice(self) -> AdviceText | None:
        """Return the decision in words, if there was one.

        A group's search pays for itself as a whole, so its evals have no payback time.
        """
        if (decision := self.report.decision) is None:
            return None
        is_grouped = self.report.group_decision is not None
        return AdviceText(decision, None if is_grouped else price_of_finding_out([self.report]))

    @cached_property
    def combos(self) -> Sequence[ComboSummary]:
        """Return a summary of each combo, best score first, with its cost a month if known."""
        volume = self.report.problem.monthly_volume
        return [
            replace(x, monthly_usd=x.cost_usd * volume) if volume and x.cost_usd is not None else x
            for x in self._summaries()
        ]

    def _summaries(self) -> Sequence[ComboSummary]:
        """Return the search's own summaries, or new ones if there are trials that they lack."""
        search, table = self.report.search, self.table
        if search is None:
            return summarise(table)
        if table is search.table and not any(trial.is_extra for trial in table):
            return search.combos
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
        """Return the combo that was locked when the run began, if it is still a candidate."""
        before = self.report.locked_before
        return self.report.problem.combo_of(before) if before is not None else None

    @property
    def current(self) -> Combo | None:
        """Return the combo that the agent uses today, which the advice is measured against."""
        report = self.report
        if report.decision:
            return report.decision.unchanged.option.combo
        return report.current.combo if report.current else None

    @property
    def challenger(self) -> Combo | None:
        """Return the combo that looks better but is not proven, unless that is a policy."""
        change = self.report.decision.challenger if self.report.decision else None
        return change.option.combo if change and not change.option.policy else None

    @property
    def chosen(self) -> Combo | None:
        """Return the search's choice, or the combo that a gate ran."""
        if self.report.search:
            return self.report.search.chosen
        verdict = self.report.verdict
        return self.report.problem.space.find(verdict.combo) if verdict else None

    @cached_property
    def featured(self) -> list[Combo]:
        """Return the combos that a reader looks at first: the choice, and then its rivals."""
        tie = (self.tie.combo, self.tie.other) if self.tie and not self.advice else ()
        best = [each.combo for each in self.combos if each.combo not in self.thin][:2]
        named = dict.fromkeys(
            [self.chosen, self.challenger, self.current, self.locked, *tie, *best]
        )
        return [combo for combo in named if combo is not None and self.summary(combo)]

    @property
    def policy_to_use(self) -> PolicyResult | None:
        """Return the policy that is to run in place of the chosen combo, if there is one."""
        return policy_to_serve(self.report.decision, self.report.policy)

    def marks(self, summary: ComboSummary) -> list[str]:
        """Return what a table says of a combo: its part in the advice, and what it breaks."""
        parts = {
            "chosen": self.chosen,
            "current": self.current,
            "challenger": self.challenger,
            "locked before": None if self.locked in (self.chosen, self.current) else self.locked,
        }
        named = [name for name, combo in parts.items() if combo == summary.combo]
        return [*named, *(f"breaks {name}" for name in self.broken_constraints(summary))]

    def broken_constraints(self, summary: ComboSummary) -> list[str]:
        """Name the constraints and the limits on metrics that a combo is known to break.

        An unknown cost or latency is reported as a trouble, and is not counted here. A cost that
        has only bounds is judged by the lower one.
        """
        if summary.score is None or not self.report.search:
            return []
        problem, standing = self.report.problem, summary.standing
        if summary.cost_bounds:
            standing = standing._replace(cost_usd=summary.cost_bounds.low)
        missed = [name for name, by in problem.objective.breaches(standing).items() if by < inf]
        ranges = (x for x in problem.metric_ranges.items() if x[0] in summary.metrics)
        metrics = (
            name for name, limits in ranges if any(breaches({name: limits}, summary.metrics))
        )
        return [*missed, *(f"the limit on {name}" for name in metrics)]

    @cached_property
    def thin(self) -> set[Combo]:
        """Return the combos with under half as many datapoints as the best measured one."""
        search = self.report.search
        return set(self.rows) - comparison.well_measured(search, self.rows) if search else set()

    @cached_property
    def tie(self) -> comparison.ComboComparison | None:
        search = self.report.search
        return comparison.cheapest_tie(search, self.rows) if search else None

    @cached_property
    def dearest(self) -> Combo | None:
        search = self.report.search
        return comparison.dearest_combo(search) if search else None

    def chosen_against(self, other: Combo | None) -> comparison.ComboComparison | None:
        if self.chosen is None or other is None or other == self.chosen:
            return None
        return comparison.compare(self.rows, self.chosen, other)

    def describe(self, combo: Combo) -> str:
        space = self.report.problem.space
        return beside_chosen(space.by_role(combo), space.by_role(self.chosen or combo))

    def answer(self, combo: Combo) -> str:
        """Name what is to be served, where `combo` is the chosen one."""
        policy = self.policy_to_use
        return f"the {policy.kind}" if policy else self.describe(combo)

    @property
    def next_step(self) -> str:
        """The words that lead up to the report's `next_command`."""
        decision = self.report.decision
        if decision and decision.advice is Advice.UNPROVEN:
            return "To take the risk and switch now:"
        return "Commit the lockfile, and gate pull requests with:"

    def summary(self, combo: Combo | None) -> ComboSummary | None:
        return next((each for each in self.combos if each.combo == combo), None)

    def headline(self, search: SearchResult) -> str:
        """Return the title of the search's answer, such as "Chosen" or "No winner"."""
        stop = _STOPS.get(search.ending)
        if search.chosen is None:
            return f"No winner ({stop})" if stop else "No winner"
        if stop:
            return f"Best so far ({stop})"
        if search.unmeasured_rival:
            return "Best of those measured"
        if search.problem.deselected:
            return "Best on the selected datapoints"
        return "Chosen"

    def why(self, search: SearchResult) -> str:
        """Say why the search chose as it did, quoting no failure if outputs are left out."""
        if self.advice:
            return f"{self.advice.headline} {search.why}".rstrip()
        quotes_a_failure = search.chosen is None and any(t.end is End.BROKEN for t in search.table)
        if quotes_a_failure and not self.rows and not self.include_outputs:
            return "No combo worked."
        return search.why

    def reasons(self, search: SearchResult) -> list[str]:
        """Return the sentences that say why this combo was chosen, and how sure that is."""
        said = [self.why(search)] if search.why and not self.advice else []
        if (policy := self.policy_to_use) and not self.advice and search.chosen:
            said = [policy.why, f"The fixed combo is {self.describe(search.chosen)}.", *said]
        if search.unmeasured_rival:
            said.append(
                f"{search.unmeasured_rival} Search again when that has passed, or take it out of "
                "the marker."
            )
        if search.ending_message and search.ending_message not in search.why:
            private = search.ending in (Ending.ERROR, Ending.UNCACHED) and not self.include_outputs
            if not private and search.ending is not Ending.INTERRUPTED:
                said.append(f"Stopped: {excerpt(search.ending_message, 1500).rstrip('.')}.")
        if search.confidence is not None and search.chosen is not None:
            said.append(_how_sure(search))
        if search.holdout and search.holdout.score_interval and not self.advice:
            low, high = search.holdout.score_interval
            said.append(
                f"Holdout: {percent(search.holdout.score)} ({percent(low)} to {percent(high)}) on "
                f"{search.holdout.datapoints:,} datapoints that the search never saw."
            )
        return said

    def classes(self, search: SearchResult, most: int) -> list[str]:
        """List up to `most` combos of each class that a threshold search sorted them into."""
        said = []
        for name, combos in sorted(group_by(search.classes, search.classes.__getitem__).items()):
            names = listed(map(" + ".join, combos), most)
            said.append(f"Threshold, {name} ({len(combos):,}): {names}.")
        return said


def _how_sure(search: SearchResult) -> str:
    """Word the selector's confidence. `auto` and `pareto` say exactly what they are sure of."""
    sure = percent(search.confidence, 0)
    where = "in the mean over the group's evals" if search.group else "on this dataset"
    if search.selector not in ("auto", "pareto"):
        return f"The search is {sure} sure of this choice, {where}."
    problem = (search.group or search).problem
    beyond = " plus the tolerance" if problem.objective.tolerance else ""
    is_limited = problem.objective.has_constraints or problem.metric_ranges
    others = "combo that meets the constraints" if is_limited else "other combo"
    weights = ", net of the weights," if problem.objective.weighted else ""
    return (
        f"The search is {sure} sure that no {others} beats this one{weights} by more than 1 point"
        f"{beyond} {where}."
    )
