"""Scores a way of fitting by cross-validation, and checks that its policy beats a random mix."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.core.problem import Combo, Datapoint, Problem
from pytest_agentopt.core.text import rounded_up
from pytest_agentopt.core.trial import Halt, Trial
from pytest_agentopt.policies.comparison import Cells, PolicyComparison, compare, point_of
from pytest_agentopt.policies.learner import Learner
from pytest_agentopt.policies.measure import measure_policy, policy_trials
from pytest_agentopt.policies.result import PolicyResult
from pytest_agentopt.policies.router.regression import folds_of
from pytest_agentopt.policies.wording import points, rules_of, score_change
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.policy.plan import Plan, to_document

_FOLDS = 5  # This is the customary number.
_CRITICAL_Z = 1.96  # This is the normal's 97.5% quantile, for a one-sided test at 2.5%.


def cross_validate(
    learner: Learner, datapoints: Sequence[Datapoint], chosen: Combo, rounds: Rounds, seed: int
) -> PolicyResult:
    """Fit a policy on all the datapoints, and estimate how it does by K-fold cross-validation.

    The whole fit, thresholds included, is repeated without each fold. The figures are therefore
    those of the method on four fifths of the data, and not of the one policy that is returned. Only
    the choice of the learner's combos has seen every datapoint.

    Here a policy pays if it beats a random mix. `decision` then holds it to the tolerance.
    """
    kind = learner.kind
    plan, why_none = learner.fit(datapoints)
    if plan.kind != kind:
        return PolicyResult(kind, False, f"A {kind} does not pay. {why_none}", fixed_combo=chosen)

    cells, last_resorts = _held_out(learner, datapoints, seed)
    rows = {
        combo: [learner.table.row(combo)[each.id] for each in datapoints]
        for combo in learner.combos
    }
    held_out, fixed = point_of(cells), point_of(rows[chosen])
    comparison = compare(cells, rows)
    served = [trial for trials in cells for trial in trials]
    missed = sum(_missed(trial, last_resorts[trial.datapoint], learner) for trial in served)
    escalated = sum(trial.combo == last_resorts[trial.datapoint] for trial in served)
    result = PolicyResult(
        kind,
        pays=False,
        why="",
        datapoints=len(datapoints),
        held_out=held_out,
        fixed_combo=chosen,
        fixed=fixed,
        best_fixed_score=max(fixed.score, point_of(rows[plan.fixed]).score),
        held_out_trials=served,
        mix=comparison.mix,
        oracle=comparison.oracle,
        escalation_rate=escalated / len(served),
        missed_escalations=missed / len(served),
        shares={
            combo: count / len(served)
            for combo, count in Counter(trial.combo for trial in served).most_common()
        },
        rules=rules_of(plan),
    )
    if objection := _against_mix(comparison, len(datapoints)):
        return replace(result, why=f"The {kind} does not pay: on held-out datapoints {objection}")
    why = (
        f"The {kind} pays: on held-out datapoints it costs {result.saving or 0:.0%} less than "
        f"the fixed combo, {score_change(held_out.score - fixed.score)}, "
        f"and beats a random mix at its cost by {points(comparison.lead)}."
    )
    return _with_baseline(replace(result, why=why), plan, learner.problem, rounds)


def _held_out(
    learner: Learner, datapoints: Sequence[Datapoint], seed: int
) -> tuple[Cells, dict[str, Combo]]:
    """Return each datapoint's trials under a policy fitted without its fold.

    The second result maps each datapoint to that policy's fixed combo.
    """
    folds = folds_of([each.prompt or each.id for each in datapoints], _FOLDS, seed)
    cells: dict[str, list[Trial]] = {each.id: [] for each in datapoints}
    last_resorts = {}
    for fold in range(_FOLDS):
        held = [each for each, its in zip(datapoints, folds, strict=True) if its == fold]
        plan, _ = learner.fit(
            [each for each, its in zip(datapoints, folds, strict=True) if its != fold]
        )
        for trial in policy_trials(plan, held, learner.table, range(learner.problem.repeats)):
            if trial.cost_usd is None:
                raise AgentoptError(f"a held-out cost is unknown: {trial.unknown_cost}")
            cells[trial.datapoint].append(trial)
            last_resorts[trial.datapoint] = plan.fixed
    return list(cells.values()), last_resorts


def _missed(trial: Trial, last_resort: Combo, learner: Learner) -> bool:
    """Return whether the policy's fixed combo scored more on this datapoint and repeat."""
    return any(
        other.repeat == trial.repeat and (other.score or 0.0) > (trial.score or 0.0)
        for other in learner.table.row(last_resort)[trial.datapoint]
    )


def _against_mix(comparison: PolicyComparison, datapoints: int) -> str:
    """Return why the policy is not shown to beat the random mix, or "" if it is.

    This is a one-sided z-test. The number of datapoints that it suggests assumes that the lead is
    real and that its standard error falls as 1/sqrt(n). That many would pass about half the time.
    """
    if comparison.lead <= ROUNDING:
        return "a random mix of fixed combos scores as much for the same cost."
    if comparison.z_score < _CRITICAL_Z:
        needed = datapoints * (_CRITICAL_Z / comparison.z_score) ** 2
        return (
            f"its lead of {points(comparison.lead)} over a random mix at the same cost could be "
            f"luck. It would take about {rounded_up(needed):,} datapoints to tell."
        )
    return ""


def _with_baseline(
    result: PolicyResult, plan: Plan, problem: Problem, rounds: Rounds
) -> PolicyResult:
    """Measure the policy's baseline, and mark it as paying if that succeeds.

    The gate needs every datapoint, and a budget may have left some out of the fit.
    """
    kind = result.kind
    try:
        baseline = measure_policy(plan, problem.datapoints, rounds, "policy")
    except Halt as halt:
        return replace(
            result,
            why=f"The {kind} would pay, but is not locked without a baseline on every datapoint, "
            f"and the trials stopped: {halt}",
        )
    if any(trial.score is not None and trial.cost_usd is None for trial in baseline):
        return replace(result, why=f"The {kind} is not locked: some of its costs are unknown.")
    document = to_document(replace(plan, values=problem.values))
    return replace(result, pays=True, document=document, baseline=baseline)
