"""Fits either kind of policy on some of an eval's datapoints, whose rows are complete."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from pytest_agentopt.core.objective import Objective, Standing
from pytest_agentopt.core.problem import Combo, Datapoint, Problem
from pytest_agentopt.core.statistics import known_mean
from pytest_agentopt.core.trial import Check, End, Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.policies import shortlist
from pytest_agentopt.policies.cascade.attempts import Attempts
from pytest_agentopt.policies.cascade.fit import StageSearch
from pytest_agentopt.policies.logged_decisions import LoggedDecision
from pytest_agentopt.policies.router.fit import fit_routes
from pytest_agentopt.policies.router.training_data import gather
from pytest_agentopt.policies.tuning import LEAST_SAVING
from pytest_agentopt.runtime.policy.plan import Plan


@dataclass(frozen=True)
class Learner:
    """A way of fitting a policy, which cross-validation repeats on parts of the datapoints."""

    kind: str
    problem: Problem
    table: TrialTable
    combos: Sequence[Combo]
    tolerance: float
    logged: Sequence[LoggedDecision] = ()

    def fit(self, datapoints: Sequence[Datapoint]) -> tuple[Plan, str]:
        """Return a plan, and why it is that plan. If no policy helps, the plan is a fixed combo.

        The fixed combo, the cheaper ones and every threshold come from these datapoints and the log
        alone.
        """
        objective = self.problem.objective
        standings = shortlist.standings_on(
            self.table, self.combos, [each.id for each in datapoints]
        )
        # A part of the datapoints can miss a constraint that the whole meets.
        fixed = (
            shortlist.strongest(standings, objective)
            or shortlist.strongest(standings, Objective())
            or standings[0]
        )
        # The policy may not use the tolerance to fall below `min_score`.
        tolerance = max(min(self.tolerance, fixed.score - (objective.min_score or 0.0)), 0.0)
        limit = objective.max_latency
        fast = [each for each in standings if limit is None or (each.latency_p95_s or 0) <= limit]
        cheaper = shortlist.cheaper_than(fixed, fast)[: shortlist.MOST_CANDIDATES]
        if not cheaper:
            return Plan(self.table.roles, fixed.combo), "No working combo is cheaper than the best."
        if self.kind == "cascade":
            return self._cascade(datapoints, fixed, cheaper, tolerance)
        prompts = {each.id: each.prompt or "" for each in datapoints}
        data = gather(self.table, [fixed.combo, *cheaper], prompts, self.logged)
        return fit_routes(data, 0, tolerance)

    def _cascade(
        self,
        datapoints: Sequence[Datapoint],
        fixed: Standing,
        cheaper: Sequence[Combo],
        tolerance: float,
    ) -> tuple[Plan, str]:
        rows = {
            combo: [
                trial
                for each in datapoints
                for trial in sorted(self.table.row(combo)[each.id], key=lambda trial: trial.repeat)
            ]
            for combo in (fixed.combo, *cheaper)
        }
        rows = _with_explored(rows, self.logged, self.table.roles, self.problem.repeats)
        answer_ids: dict[str, int] = {}
        last, *earlier = (Attempts(trials, answer_ids) for trials in rows.values())
        limit = self.problem.objective.max_latency
        stages = StageSearch(last, self.problem.repeats, tolerance, limit).best(earlier)
        within = "the tolerance" if limit is None else "the tolerance and max_latency"
        why = "" if stages else f"No check or agreement saves {LEAST_SAVING:.0%} within {within}."
        return Plan(self.table.roles, fixed.combo, earlier=stages), why


def _with_explored(
    rows: dict[Combo, list[Trial]],
    logged: Sequence[LoggedDecision],
    roles: Sequence[str],
    repeats: int,
) -> dict[Combo, list[Trial]]:
    """Return the rows with a trial added for each logged query on which every stage ran.

    The first row is the fixed combo's. Only the combos of the latest such query are kept. A log has
    no costs or latencies, so the table's means stand in for them.
    """
    labels = {combo: frozenset(zip(roles, combo, strict=True)) for combo in rows}
    fixed = labels[next(iter(rows))]
    explored = [each for each in logged if each.explored and fixed in each.attempts]
    kept = [combo for combo in rows if explored and labels[combo] in explored[-1].attempts]
    if len(kept) < 2:
        return rows
    explored = [each for each in explored if all(labels[combo] in each.attempts for combo in kept)]
    extended = {}
    for combo in kept:
        typical = _typical(rows[combo])
        extended[combo] = list(rows[combo])
        for decision in explored:
            attempt = decision.attempts[labels[combo]]
            trial = replace(
                typical,
                # This end makes a check that gave nothing escalate, as it does after an error.
                end=End.AGENT_ERROR,
                score=decision.score_of_attempt(labels[combo]),
                answer=attempt.answer or "",
                checks={
                    name: typical.checks[name]._replace(value=value)
                    for name, value in attempt.checks.items()
                    if name in typical.checks
                },
            )
            extended[combo] += [trial] * repeats
    return extended


def _typical(trials: Sequence[Trial]) -> Trial:
    """Return a trial with the mean cost and latency of these trials, and of each check."""
    checks: dict[str, list[Check]] = {}
    for trial in trials:
        for name, check in trial.checks.items():
            checks.setdefault(name, []).append(check)
    return Trial(
        trials[0].combo,
        "",
        End.PASSED,
        cost_usd=known_mean([trial.cost_usd for trial in trials]),
        latency_s=known_mean([trial.latency_s for trial in trials]),
        checks={
            name: Check(
                0.0,
                known_mean([each.cost_usd for each in seen]),
                fmean(each.latency_s for each in seen),
            )
            for name, seen in checks.items()
        },
    )
