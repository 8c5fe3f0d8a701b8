"""A gate never passes on what it could not compare, nor blames the change for it."""

from dataclasses import replace

import pytest

from pytest_agentopt.core.calls import Refusal
from pytest_agentopt.core.problem import Space
from pytest_agentopt.core.trial import End
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.verdict import Cause
from tests.gate.scripted import (
    OUTAGE,
    SKIP,
    causes,
    change,
    gate,
    lock,
    problem_of,
    rebased,
    text,
    wrong_on,
)

PROBLEM = problem_of(100)
ENTRY = lock(PROBLEM)


def first(count, fields):
    return lambda n, job: fields if n < count else 1.0


def edited(problem, count):
    changed = [replace(each, fingerprint="edited") for each in problem.datapoints[:count]]
    return replace(problem, datapoints=(*changed, *problem.datapoints[count:]))


def test_edited_datapoints_are_still_compared_and_the_rest_are_listed():
    problem = edited(problem_of(102), 20)
    problem = replace(problem, datapoints=problem.datapoints[:99] + problem.datapoints[100:])
    assert causes(gate(problem, ENTRY, wrong_on(range(14)))) == [Cause.REGRESSION]
    assert rebased(problem, wrong_on(range(14)), ENTRY)[0].passed
    verdict = gate(problem, ENTRY, wrong_on([100, 101]))
    assert verdict.passed
    assert (verdict.compared, verdict.ran, len(verdict.edited)) == (99, 101, 20)
    assert "A rebase accepts a row that was made harder on purpose." in text(verdict)
    assert "Added, so not compared (2): q100, q101." in text(verdict)
    assert "Removed, so not compared (1): q99." in text(verdict)


@pytest.mark.parametrize("problem", [edited(PROBLEM, 51), problem_of(201), problem_of(49)])
def test_too_few_unchanged_datapoints_fail_before_anything_is_spent(problem):
    verdict = gate(problem, ENTRY)
    assert (causes(verdict), verdict.ran) == ([Cause.STALE], 0)
    assert "pytest --agentopt-rebase" in text(verdict)
    assert gate(problem, ENTRY, min_compared=0.2).passed


def test_a_baseline_that_skipped_most_of_what_now_runs_is_stale():
    entry = lock(PROBLEM, first(90, SKIP))
    assert gate(PROBLEM, entry, first(90, SKIP)).passed
    assert causes(gate(PROBLEM, entry, wrong_on(range(90)))) == [Cause.STALE]


def test_deselected_datapoints_are_not_removed():
    left_out = frozenset(each.id for each in PROBLEM.datapoints[10:])
    verdict = gate(replace(problem_of(10), deselected=left_out), ENTRY)
    assert (verdict.passed, verdict.removed) == (True, [])
    assert "90 datapoints were deselected" in text(verdict)


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        (None, "pytest --agentopt-selector=auto"),
        (LockEntry({"solver": "small"}), "no baseline to compare with. Measure one: pytest --ag"),
        (replace(ENTRY, combo={"solver": "gone"}), "solver=gone is no longer a candidate"),
        (replace(ENTRY, combo={"solvr": "small"}), "Did you mean 'solver'"),
    ],
)
def test_an_entry_that_cannot_be_run_fails_before_anything_is_spent(entry, said):
    verdict = gate(PROBLEM, entry)
    assert (verdict.passed, verdict.ran) == (False, 0)
    assert said in text(verdict)


@pytest.mark.parametrize(
    ("space", "said"),
    [
        (Space({"solver": ["small"], "critic": ["small"]}), "no candidate for the role 'critic'"),
        (Space({"solver": ["small", "large"]}, only=[("large",)]), "`where` leaves it out"),
    ],
)
def test_a_space_that_lost_the_locked_combo_says_how(space, said):
    assert said in text(gate(replace(PROBLEM, space=space), ENTRY))


def test_a_hand_edited_combo_is_run_against_the_old_baseline():
    def agent(n, job):
        return float(job.combo == ("small",) or n > 10)

    verdict = gate(PROBLEM, replace(ENTRY, combo={"solver": "large"}), agent)
    assert causes(verdict) == [Cause.REGRESSION]
    assert "compared with the baseline of solver=small" in text(verdict)


@pytest.mark.parametrize("fields", [OUTAGE, SKIP])
def test_a_few_missing_trials_are_left_out_and_listed(fields):
    verdict = gate(PROBLEM, ENTRY, first(5, fields))
    assert (verdict.passed, verdict.compared, len(verdict.missing)) == (True, 95, 5)
    assert change(verdict, "score").change == 0


@pytest.mark.parametrize("count", [8, 30, 100])
@pytest.mark.parametrize(("fields", "cause"), [(OUTAGE, Cause.OUTAGE), (SKIP, Cause.MISSING)])
def test_enough_missing_trials_to_hide_a_drop_fail_but_not_as_a_regression(count, fields, cause):
    assert causes(gate(PROBLEM, ENTRY, first(count, fields))) == [cause]


def test_an_outage_is_not_sat_through():
    verdict = gate(problem_of(1000), lock(problem_of(1000)), lambda n, job: OUTAGE)
    assert (causes(verdict), verdict.ran) == ([Cause.OUTAGE], 20)
    assert "pytest --agentopt-gate" in text(verdict)


def test_the_baselines_provider_failures_are_no_credit_to_spend():
    verdict = gate(PROBLEM, lock(PROBLEM, first(8, OUTAGE)), wrong_on(range(90, 98)))
    assert causes(verdict) == [Cause.REGRESSION]


def test_min_score_counts_provider_failures_but_blames_the_provider():
    problem = problem_of(100, min_score=0.99)
    assert causes(gate(problem, ENTRY, first(2, OUTAGE))) == [Cause.OUTAGE]


@pytest.mark.parametrize(
    ("fields", "cause", "said"),
    [
        (
            {"end": End.REFUSED, "refusal": Refusal("s", ("solver",), "retired")},
            "refused",
            "retired",
        ),
        ({"end": End.REFUSED, "refusal": Refusal("judge", (), "no")}, "refused", "in no role"),
        ({"end": End.BROKEN, "message": "no database"}, "missing", "no database"),
        ({"end": End.OUT_OF_BUDGET}, "unfinished", "--agentopt-budget"),
        ({"end": End.UNCACHED}, "unfinished", "--agentopt-cache=on"),
    ],
)
def test_a_run_that_is_cut_short_fails(fields, cause, said):
    verdict = gate(PROBLEM, ENTRY, first(1, {"score": None, **fields}))
    assert causes(verdict) == [cause]
    assert said in text(verdict)


def test_an_unknown_cost_fails_only_where_cost_is_gated():
    unpriced = first(1, {"cost_usd": None, "unknown_cost": "no price for small"})
    verdict = gate(PROBLEM, ENTRY, unpriced)
    assert causes(verdict) == [Cause.UNKNOWN_COST]
    assert "unknown in 1 trial: no price for small" in text(verdict)
    assert gate(PROBLEM, ENTRY, unpriced, max_cost_rise=None).passed
    assert not gate(problem_of(100, max_cost=1), ENTRY, unpriced, max_cost_rise=None).passed
    assert "the baseline's is unknown" in text(gate(PROBLEM, lock(PROBLEM, unpriced)))


def test_a_gated_metric_must_be_in_both_runs():
    counted = first(100, {"metrics": {"turns": 1}})
    limit = {"metrics": {"turns": {"max_rise": 1}}}
    assert "does not have the gated metric" in text(gate(PROBLEM, ENTRY, counted, **limit))
    assert "missing in 100 trials" in text(gate(PROBLEM, lock(PROBLEM, counted), **limit))
    misspelt = gate(PROBLEM, ENTRY, counted, metrics={"turn": {"max_rise": 1}})
    assert "Did you mean 'turns'" in text(misspelt)
