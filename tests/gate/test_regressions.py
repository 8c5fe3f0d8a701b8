"""Which changes fail a gate, and which pass."""

import pickle

import numpy as np
import pytest

from pytest_agentopt.core.trial import End
from pytest_agentopt.gate.verdict import Cause
from tests.gate.scripted import billed, call, causes, change, gate, lock, problem_of, text, wrong_on


def test_an_unchanged_agent_passes_and_says_what_it_could_have_seen():
    problem = problem_of(100)
    verdict = gate(problem, lock(problem, lambda n, job: 1 / 3), lambda n, job: 1 / 3)
    assert verdict.passed
    assert not verdict.flips
    assert 0.05 < verdict.detectable_drop < 0.08  # Five flips are the fewest that fail.
    assert f"could detect a drop of about {verdict.detectable_drop * 100:.1f}" in text(verdict)
    assert pickle.loads(pickle.dumps(verdict)) == verdict


def test_a_drop_fails_with_its_size_its_interval_and_its_flips():
    problem = problem_of(100)
    verdict = gate(problem, lock(problem, wrong_on([99])), wrong_on(range(11)))
    score = change(verdict, "score")
    assert causes(verdict) == [Cause.REGRESSION]
    assert (score.before, score.after, score.change) == pytest.approx((0.99, 0.89, -0.10))
    assert score.interval[0] < -0.10 < score.interval[1] < 0
    assert [flip.after for flip in verdict.flips] == [0] * 11 + [1]
    assert "pytest 'test_evals.py::test_qa[q3-0]'" in text(verdict)


def test_a_few_flips_and_any_improvement_pass():
    problem = problem_of(100)
    assert gate(problem, lock(problem), wrong_on(range(4))).passed
    assert gate(problem, lock(problem, wrong_on(range(60))), lambda n, job: {"cost_usd": 0}).passed


def test_a_small_steady_drop_in_graded_scores_fails_unless_it_is_allowed():
    problem = problem_of(20)
    entry = lock(problem, lambda n, job: 0.5 + n / 50)
    assert not gate(problem, entry, lambda n, job: 0.47 + n / 50).passed
    assert gate(problem, entry, lambda n, job: 0.47 + n / 50, max_score_drop=0.03).passed
    assert gate(problem, entry, lambda n, job: 0.0, max_score_drop=None).passed


@pytest.mark.parametrize("size", [6, 8, 10])
@pytest.mark.parametrize("evals", [1, 50])
def test_a_collapse_fails_on_a_tiny_dataset(size, evals):
    problem = problem_of(size)
    entry = lock(problem, wrong_on([0, 1]))
    assert causes(gate(problem, entry, lambda n, job: 0.0, evals=evals)) == [Cause.REGRESSION]


def test_an_agent_that_always_raises_fails_with_its_error():
    problem = problem_of(3)
    crash = {"end": End.AGENT_ERROR, "score": 0.0, "cause": "KeyError", "message": "'x'"}
    verdict = gate(problem, lock(problem, wrong_on([0, 1])), lambda n, job: crash)
    assert "raised or passed a limit in 3 trials. KeyError: 'x'" in text(verdict)


def test_a_dataset_too_small_to_detect_anything_says_so():
    problem = problem_of(3)
    verdict = gate(problem, lock(problem))
    assert verdict.passed
    assert "too small to detect any drop" in text(verdict)


def test_repeats_are_not_counted_as_datapoints():
    problem = problem_of(30, repeats=10)
    assert gate(problem, lock(problem), wrong_on([0, 1])).passed


def test_a_flip_names_the_repeat_that_went_wrong():
    problem = problem_of(10, repeats=3)
    verdict = gate(problem, lock(problem), lambda n, job: float((n, job.repeat) != (4, 2)))
    assert [flip.rerun_id for flip in verdict.flips] == ["test_evals.py::test_qa[q4-2]"]


def test_fewer_repeats_are_compared_with_as_many_of_the_baselines():
    def agent(n, job):
        return float(job.repeat == 4)

    verdict = gate(problem_of(30), lock(problem_of(30, repeats=5), agent), agent)
    assert verdict.passed
    assert "compared on its first 1" in text(verdict)


@pytest.mark.parametrize(("factor", "passes"), [(1.05, True), (1.1, True), (1.12, False)])
def test_cost_fails_above_ten_percent(factor, passes):
    problem = problem_of(8)
    entry = lock(problem, lambda n, job: {"cost_usd": 1 / 3})
    verdict = gate(problem, entry, lambda n, job: {"cost_usd": factor / 3})
    assert verdict.passed == passes


def test_one_dear_trial_is_within_noise():
    problem = problem_of(30)
    verdict = gate(
        problem, lock(problem), lambda n, job: {"cost_usd": 0.001 if n or job.repeat else 0.02}
    )
    assert verdict.passed
    assert "within noise" in text(verdict)


def test_a_cost_that_was_zero_can_rise():
    problem = problem_of(10)
    free = lock(problem, lambda n, job: {"cost_usd": 0.0})
    assert gate(problem, free, lambda n, job: {"cost_usd": 0.0}).passed
    assert "The cost rose from nothing" in text(gate(problem, free))


def test_the_role_that_grew_is_named():
    problem = problem_of(10)
    entry = lock(problem, lambda n, job: billed(call("planner"), call()))
    verdict = gate(problem, entry, lambda n, job: billed(call("planner"), call(), call(tokens=500)))
    assert "solver calls 1 -> 2 (+100%); solver input tokens 1,000 -> 1,500" in text(verdict)
    assert "planner" not in text(verdict)


def test_latency_is_gated_on_request_and_never_on_a_few_milliseconds():
    problem = problem_of(10)
    entry = lock(problem)
    assert gate(problem, entry, lambda n, job: {"latency_s": 2.0}).passed
    assert not gate(problem, entry, lambda n, job: {"latency_s": 2.0}, max_latency_rise=0.5).passed
    quick = lock(problem, lambda n, job: {"latency_s": 0.001})
    assert gate(problem, quick, lambda n, job: {"latency_s": 0.004}, max_latency_rise=0.5).passed


@pytest.mark.parametrize(
    ("limit", "turns", "passes"),
    [("max_rise", 5, False), ("max_rise", 4, True), ("max_rise", 0, True), ("max_drop", 1, False)],
)
def test_a_metric_is_gated_on_request_in_its_direction(limit, turns, passes):
    problem = problem_of(10)
    entry = lock(problem, lambda n, job: {"metrics": {"turns": 3}})

    def agent(n, job):
        return {"metrics": {"turns": turns}}

    assert gate(problem, entry, agent).passed
    assert gate(problem, entry, agent, metrics={"turns": {limit: 1}}).passed == passes


def test_a_slice_fails_though_gains_elsewhere_hide_it():
    problem = problem_of(60, slices=4)
    entry = lock(problem, wrong_on(range(1, 48, 4)))
    verdict = gate(problem, entry, wrong_on(range(0, 48, 4)))
    assert change(verdict, "score").change == 0
    assert [each.name for each in verdict.slices if each.regressed] == ["topic 0"]
    assert len(verdict.slices) == 4
    assert "dropped 80.0 points in the slice 'topic 0'" in text(verdict)


def test_a_significant_drop_of_five_points_or_less_in_a_slice_passes():
    problem = problem_of(60, slices=2)
    entry = lock(problem, lambda n, job: 0.5)
    assert gate(problem, entry, lambda n, job: 0.6 if n % 2 else 0.45).passed
    assert not gate(problem, entry, lambda n, job: 0.6 if n % 2 else 0.44).passed


def test_all_tests_of_all_evals_share_one_alpha():
    problem = problem_of(40, slices=4)
    limits = {"max_latency_rise": 1, "metrics": {"turns": {"max_rise": 1}}}

    def agent(n, job):
        return {"metrics": {"turns": 3}}

    verdict = gate(problem, lock(problem, agent), agent, evals=3, **limits)
    assert 0.045 < 3 * sum(each.level for each in [*verdict.changes, *verdict.slices]) < 0.05


def test_a_certain_regression_stops_early_unless_told_not_to():
    problem = problem_of(400)
    entry = lock(problem)
    early = gate(problem, entry, wrong_on(range(350)))
    assert (early.passed, early.stopped_early, early.ran) == (False, True, 20)
    assert gate(problem, entry, wrong_on(range(350)), stop_early=False).ran == 400
    assert gate(problem, entry, lambda n, job: {"cost_usd": 0.002}).ran == 20


def test_a_drop_near_its_limit_is_never_decided_early():
    problem = problem_of(400)
    verdict = gate(problem, lock(problem), wrong_on(range(196)), max_score_drop=0.5)
    assert (verdict.passed, verdict.ran) == (True, 400)


def test_the_order_in_which_trials_finish_changes_nothing():
    problem = problem_of(200)
    entry = lock(problem)
    agent = wrong_on(np.random.default_rng(0).choice(200, 50))
    backwards = gate(problem, entry, agent, order=lambda jobs: list(jobs)[::-1])
    assert backwards.stopped_early
    assert backwards == gate(problem, entry, agent)


@pytest.mark.parametrize(
    ("constraint", "fields"),
    [
        ({"min_score": 0.99}, {"score": 0.0}),
        ({"max_cost": 0.001}, {"cost_usd": 0.0011}),
        ({"max_latency": 1.0}, {"latency_s": 3.0}),
    ],
)
def test_the_markers_constraints_need_no_significance(constraint, fields):
    problem = problem_of(10, **constraint)
    entry = lock(problem)
    assert gate(problem, entry).passed
    verdict = gate(problem, entry, lambda n, job: {} if n else fields)
    assert causes(verdict) == [Cause.HARD_LIMIT]
    assert next(iter(constraint)) in text(verdict)
