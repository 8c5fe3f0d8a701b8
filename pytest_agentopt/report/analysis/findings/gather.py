"""Collects every finding of one eval."""

from collections.abc import Iterator, Sequence

from pytest_agentopt.core.flakiness import Flakiness
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.text import usd
from pytest_agentopt.core.trial import Ending, Trial
from pytest_agentopt.core.trial_table import cell_means
from pytest_agentopt.report.analysis.comparison import Rows
from pytest_agentopt.report.analysis.findings.calls import call_cap, cost_by_role, idle_roles
from pytest_agentopt.report.analysis.findings.datapoints import more_datapoints, unsolved
from pytest_agentopt.report.analysis.findings.finding import Finding
from pytest_agentopt.report.analysis.findings.prompt_cache import hit_rates, wasted_cache
from pytest_agentopt.report.analysis.findings.roles import role_findings
from pytest_agentopt.report.model import EvalReport


def gather(report: EvalReport, rows: Rows, chosen: Combo | None) -> list[Finding]:
    """Return the eval's findings, the most useful first."""
    search = report.search
    found: list[Finding] = []
    if search and chosen and chosen in rows:
        found += role_findings(search, rows, chosen, has_advice=report.decision is not None)
    found += idle_roles(report.problem.space, report.table)
    if search:
        found += unsolved(search)
        is_about_the_best = not (search.group or report.decision)
        if chosen and chosen in rows and search.ending is Ending.COMPLETE and is_about_the_best:
            found += more_datapoints(search, rows, chosen)
    if chosen is not None and chosen in rows:
        row, held_out = report.table.row(chosen), search.held_out if search else ()
        every = (trial for id_, repeats in row.items() if id_ not in held_out for trial in repeats)
        trials = [trial for trial in every if trial.score is not None]
        if flakiness := Flakiness.among(_samples_of(report, chosen)):
            data = {"pass_k": flakiness.pass_k, "flaky": flakiness.flaky}
            found.append(Finding("flakiness", flakiness.text, data))
        for finder in (wasted_cache, call_cap, _cost_of_pass, cost_by_role, hit_rates):
            found += finder(trials)
    return found


def _samples_of(report: EvalReport, chosen: Combo) -> list[Trial]:
    """Return the trials to judge flakiness by: the fresh samples, or else the search's own.

    A gate has none here, because its verdict reports flakiness itself.
    """
    extras = [trial for cell in report.table.extras(chosen).values() for trial in cell]
    return (extras or report.table.trials_of(chosen)) if report.search else []


def _cost_of_pass(trials: Sequence[Trial]) -> Iterator[Finding]:
    """Report the mean cost over the mean score, which is what one correct answer costs."""
    score, cost, *_ = cell_means(trials)
    if score and cost:
        graded = any(trial.score not in (0, 1) for trial in trials)
        unit = "full score's worth of answers" if graded else "correct answer"
        text = f"Cost of pass: {usd(cost / score)} per {unit}."
        yield Finding("cost_of_pass", text, {"cost_usd": cost / score})
