"""Confirming a surprise, `must_pass`, drift and passing early, on a scripted agent."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from pytest_agentopt.gate.lockfile import read_lock, update_lock
from pytest_agentopt.gate.statistics.early_pass import rules_out
from pytest_agentopt.gate.statistics.significance import share_as_great
from pytest_agentopt.gate.statistics.streaks import rule_for
from pytest_agentopt.gate.verdict import Cause
from tests.gate.scripted import (
    OUTAGE,
    SKIP,
    billed,
    call,
    causes,
    change,
    gate,
    lock,
    problem_of,
    rebased,
    right,
    searched,
    text,
    wrong_on,
)

PROBLEM = problem_of(30)


def scripted(**scores):
    """Each named datapoint gives these in turn, and then the last again. The others pass."""
    turns = {key: itertools.chain(each, itertools.repeat(each[-1])) for key, each in scores.items()}
    return lambda n, job: next(turns[job.datapoint]) if job.datapoint in turns else 1.0


def flaky_on(numbers):
    return lambda n, job: float(n not in numbers or job.repeat % 2)


def test_one_steady_datapoint_that_fails_three_times_running_fails_the_gate():
    verdict = gate(PROBLEM, lock(PROBLEM, samples=3), wrong_on([7]))
    assert (causes(verdict), verdict.broken, verdict.extra_trials) == (
        [Cause.REGRESSION],
        ["q7"],
        2,
    )
    assert "failed every time now: q7 (3 times)" in text(verdict)
    assert "1 -> 0 (then 0, 0)" in text(verdict)
    assert change(verdict, "score").after == pytest.approx(29 / 30)
    assert gate(PROBLEM, lock(PROBLEM), wrong_on([7])).passed


@pytest.mark.parametrize(("scores", "extra"), [([1], 0), ([0, 1], 1), ([0, 0, 1], 2)])
def test_only_a_surprise_is_run_again_and_only_until_it_passes(scores, extra):
    verdict = gate(PROBLEM, lock(PROBLEM, samples=3), scripted(q7=scores))
    assert (verdict.passed, verdict.extra_trials) == (True, extra)


def test_a_flaky_baseline_names_its_datapoints_and_asks_for_a_longer_streak():
    entry = lock(PROBLEM, flaky_on(range(6)), samples=3)
    verdict = gate(PROBLEM, entry, scripted(q0=[0], q7=[0, 0, 0, 0, 1]))
    assert verdict.passed
    assert "6 flaky datapoints: q0, q1, q2, q3, q4, q5." in text(verdict)
    assert verdict.flakiness.pass_all == 0.8
    assert gate(PROBLEM, entry, wrong_on([7])).extra_trials + 1 == verdict.streak_to_fail > 3


def test_the_limit_on_score_holds_for_broken_datapoints_less_mended_ones():
    entry = lock(PROBLEM, wrong_on([0, 1]), samples=3)
    assert not gate(PROBLEM, entry, wrong_on([0, 7])).passed
    assert "Broken, but 2 others were mended: q7." in text(gate(PROBLEM, entry, wrong_on([7])))
    assert gate(PROBLEM, entry, wrong_on([0, 1, 7]), max_score_drop=0.05).passed
    assert not gate(PROBLEM, entry, wrong_on([0, 1, 7, 8]), max_score_drop=0.05).passed
    assert gate(PROBLEM, entry, wrong_on([0, 1, 7]), max_score_drop=None).extra_trials == 0


def test_an_outage_confirms_nothing():
    verdict = gate(PROBLEM, lock(PROBLEM, samples=3), scripted(q7=[0, OUTAGE]))
    assert verdict.passed
    assert "could not be run again to confirm it: q7" in text(verdict)


def test_a_replay_of_the_baselines_first_sample_is_no_change():
    def agent(replayed):
        def answer(n, job):
            is_first = job.repeat == 1
            made = call(tokens=3000 if is_first else 1000, replayed=replayed)
            return billed(made, score=float(n > 9 or not is_first))

        return answer

    entry = lock(PROBLEM, agent(False), samples=3)
    assert [each.change for each in gate(PROBLEM, entry, agent(True)).changes] == [0, 0, 0]
    assert not gate(PROBLEM, entry, agent(False)).passed


def test_samples_survive_the_lockfile_and_do_not_multiply_a_gate(tmp_path):
    problem = problem_of(30, repeats=2)
    entry = lock(problem, flaky_on([3]), samples=3)
    update_lock(tmp_path / "lock.yaml", {"test_qa": entry})
    assert read_lock(tmp_path / "lock.yaml").evals["test_qa"] == entry
    jobs = []
    gate(problem, entry, lambda n, job: jobs.append(job.repeat) or 1.0)
    assert jobs == [2] * 30


def test_a_weak_gate_recommends_samples_with_their_price():
    said = text(gate(PROBLEM, lock(PROBLEM)))
    assert 'gate={"samples": 3}' in said
    assert "90 trials, about $0.09" in said
    assert "samples" not in text(gate(problem_of(200), lock(problem_of(200))))
    assert "does not have samples=3 yet" in text(gate(PROBLEM, lock(PROBLEM), samples=3))


@pytest.mark.parametrize("seed", range(10))
def test_the_test_of_the_mean_counts_every_way_to_choose_the_runs_sample(seed):
    values = np.random.default_rng(seed).integers(0, 3, (6, 4)) / 2
    values[:3, -1], values[0, 0] = 1, np.nan
    sums = np.array([sum(each) for each in itertools.product(*values)])
    sums, seen = sums[~np.isnan(sums)], values[:, -1].sum()
    assert share_as_great(values) == pytest.approx(
        (sums >= seen).mean() if seen > sums.mean() else 1
    )


@pytest.mark.parametrize("chance", [0.15, 0.3, 0.5, 0.7, 0.9])
@pytest.mark.parametrize("flaky", [1, 4, 30, 300])
def test_streaks_come_by_luck_no_more_often_than_promised(chance, flaky):
    mixing, alarm = 3 * chance * (1 - chance), 0.0
    for mixed in range(flaky + 1):
        rule = rule_for(3, mixed, 0.02)
        streaking = chance**3 * (1 - chance) ** rule.failures / (1 - mixing)
        by_luck = binom.sf(rule.datapoints - 1, flaky - mixed, streaking)
        alarm += binom.pmf(mixed, flaky, mixing) * by_luck
    assert 0 < alarm <= 0.02


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([1], []),
        ([0, 1], []),
        ([0, 0, 1], [Cause.MUST_PASS]),
        ([0, OUTAGE], [Cause.MISSING]),
        ([SKIP], [Cause.MISSING]),
    ],
)
def test_must_pass_fails_by_itself_on_its_second_failure(samples, scores, expected):
    entry = lock(PROBLEM, samples=samples)
    assert causes(gate(PROBLEM, entry, scripted(q7=scores), must_pass=["q7"])) == expected


def test_must_pass_is_not_excused_by_the_baseline_or_by_being_new():
    verdict, entry = rebased(PROBLEM, wrong_on([7]), must_pass=["q7"])
    assert (causes(verdict), entry) == ([Cause.MUST_PASS], None)
    entry = lock(PROBLEM, wrong_on([7]))
    verdict = gate(problem_of(31), entry, wrong_on([7, 30]), must_pass=["q7", "q30"])
    assert "failed and failed again: q30, q7" in text(verdict)
    assert "The new datapoints scored 0.0%: q30 0." in text(verdict)


def noisy(field, seed, noise, factor=1.0):
    draw = random.Random(seed)
    return lambda n, job: {field: factor * (1 + n % 7) * draw.lognormvariate(0, noise)}


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize(
    ("field", "noise", "factor", "passes"),
    [
        ("cost_usd", 0.8, 1.35, True),
        ("cost_usd", 0.8, 2.2, False),
        ("cost_usd", 0.1, 1.15, False),
        ("cost_usd", 0.0, 1.12, False),
        ("latency_s", 0.3, 1.35, True),
        ("latency_s", 0.3, 2.2, False),
    ],
)
def test_a_noisy_agent_may_drift_and_a_steady_one_may_not(samples, field, noise, factor, passes):
    problem = problem_of(300)
    entry = lock(problem, noisy(field, 0, noise), samples=samples)
    verdict = gate(problem, entry, noisy(field, 1, noise, factor), max_latency_rise=0.1)
    assert verdict.passed == passes


def test_a_rise_in_a_few_exact_costs_is_not_taken_for_noise():
    problem = problem_of(100)
    verdict = gate(problem, lock(problem), lambda n, job: {"cost_usd": 0.01 if n < 10 else 0.001})
    assert change(verdict, "cost").regressed


def test_drift_between_a_baselines_samples_is_allowed_for():
    problem = problem_of(100)
    entry = lock(problem, lambda n, job: {"cost_usd": [1, 0.9, 1.1, 1][job.repeat]}, samples=3)
    assert gate(problem, entry, lambda n, job: {"cost_usd": 1.25}).passed
    assert not gate(problem, entry, lambda n, job: {"cost_usd": 2.0}).passed


BIG = problem_of(1000)


@pytest.fixture(scope="module")
def big_entry():
    return lock(BIG)


def test_an_unchanged_agent_passes_early_after_all_that_must_run(big_entry):
    ran = []
    problem = replace(BIG, datapoints=problem_of(1001).datapoints)
    must_pass = [f"q{n}" for n in range(100)]
    verdict = gate(
        problem, big_entry, lambda n, job: ran.append(n) or 1, pass_early=0.05, must_pass=must_pass
    )
    assert (verdict.passed, verdict.passed_early) == (True, 0.05)
    assert {*range(100), 1000} < set(ran)
    assert len(ran) < 250
    assert "a drop of 5 points is ruled out" in text(verdict)
    assert gate(BIG, big_entry, right).ran == 1000


@pytest.mark.parametrize(
    "agent",
    [
        wrong_on(range(0, 1000, 14)),
        lambda n, job: {"cost_usd": 0.0012},
        lambda n, job: SKIP if n % 12 == 0 else 1,
    ],
    ids=["worse", "dearer", "skipping"],
)
def test_nothing_that_would_fail_passes_early(big_entry, agent):
    assert not gate(BIG, big_entry, agent, pass_early=0.05).passed


def test_a_drop_is_wrongly_ruled_out_at_most_alpha_of_the_time_however_often_it_is_asked():
    drops, rng = np.repeat([1.0, -1.0, 0.0], [20, 10, 170]), np.random.default_rng(0)
    orders = (rng.permutation(drops).tolist() for _ in range(300))
    wrong = [any(rules_out(0.05, 0.1, [], x[:n], 200) for n in range(8, 200, 8)) for x in orders]
    assert 0 < np.mean(wrong) <= 0.1


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize("noise", [0.0, 0.5])
def test_adding_a_datapoint_rewrites_a_few_lines(tmp_path, samples, noise):
    def agent(seed):
        cost, latency = noisy("cost_usd", seed, noise), noisy("latency_s", seed, 0.3)
        return lambda n, job: cost(n, job) | latency(n, job)

    path, entry, texts = tmp_path / "lock.yaml", None, []
    for size in (30, 31):
        entry = lock(problem_of(size), agent(size), entry, samples=samples)
        update_lock(path, {"test_qa": entry, "another": lock(PROBLEM)})
        texts.append(set(path.read_text().splitlines()))
    assert len(texts[0] ^ texts[1]) == 3


def test_a_rebase_that_adds_a_datapoint_still_accepts_real_changes():
    entry = lock(PROBLEM)

    def agent(n, job):
        return {"score": float(n != 3), "cost_usd": 0.002 if n == 4 else 0.001}

    for changed in (agent, lambda n, job: {"cost_usd": 0.0015}, lambda n, job: {"latency_s": 2}):
        rows = lock(problem_of(31), changed, entry).baseline.rows
        assert rows == lock(problem_of(31), changed).baseline.rows


def test_a_search_after_adding_a_datapoint_keeps_the_other_rows():
    entry, _ = searched(PROBLEM, noisy("latency_s", 0, 0.1))
    rows = searched(problem_of(31), noisy("latency_s", 1, 0.1), entry)[0].baseline.rows
    assert rows == {**entry.baseline.rows, "q30": rows["q30"]}
