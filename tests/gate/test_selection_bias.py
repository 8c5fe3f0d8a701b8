"""The allowance for a baseline that won a search."""

from dataclasses import replace

import numpy as np
import pytest

from pytest_agentopt.gate.statistics.selection_bias import allow_for, level_after
from tests.gate.scripted import billed, call, change, gate, lock, problem_of, searched, wrong_on

MODELS = [f"model {n}" for n in range(40)]


@pytest.mark.parametrize(("rivals", "share"), [(1, 1.0), (80, 1.0), (80, 0.2)])
def test_the_allowance_is_the_chance_for_the_best_of_so_many_equals(rivals, share):
    rng = np.random.default_rng(0)
    best = rng.normal(size=(20_000, rivals + 1)).max(axis=1)
    part = share**0.5 * best + (1 - share) ** 0.5 * rng.normal(size=len(best))
    seen = np.mean(part - rng.normal(size=len(best)) > 1.96 * 2**0.5)
    assert allow_for(rivals, 0.025, share) == pytest.approx(seen, abs=0.008)
    assert allow_for(rivals, level_after(rivals, 0.035)) == pytest.approx(0.035, rel=0.01)


def test_a_lucky_winner_is_not_held_to_its_luck():
    rng = np.random.default_rng(0)
    problem = problem_of(39, models=MODELS)

    def coin(n, job):
        return float(rng.random() < 0.5)

    entry, _ = searched(problem, coin)
    assert np.mean([not gate(problem, entry, coin).passed for _ in range(100)]) <= 0.05
    unaware = replace(entry, baseline=replace(entry.baseline, rivals={}))
    assert np.mean([not gate(problem, unaware, coin).passed for _ in range(100)]) > 0.15


@pytest.mark.parametrize("rival_misses", [0, 30], ids=["same answers", "far behind"])
def test_a_clear_winner_loses_no_power(rival_misses):
    problem = problem_of(100, models=MODELS[:10])
    entry, _ = searched(
        problem, lambda n, job: float(job.combo[0] == MODELS[0] or n >= rival_misses)
    )
    verdict = gate(problem, entry, wrong_on(range(5)))
    assert (verdict.passed, change(verdict, "score").rivals) == (False, 0)


def test_an_agent_whose_repeats_agree_loses_no_power():
    problem = problem_of(40, models=MODELS[:10], repeats=2)
    entry, _ = searched(problem, lambda n, job: float(n + 1 != MODELS.index(job.combo[0])))
    assert not gate(problem, entry, wrong_on(range(5))).passed


def test_cost_gets_an_allowance_only_if_it_had_a_say():
    def agent(n, job):
        place = MODELS.index(job.combo[0])
        return {"score": float(n >= place), "cost_usd": 1 + place / 100}

    on_score, _ = searched(problem_of(10, models=MODELS[:5]), agent)
    on_cost, _ = searched(problem_of(10, models=MODELS[:5], tolerance=0.5), agent)
    assert list(on_score.baseline.rivals) == ["score"]
    assert max(on_cost.baseline.rivals["cost"]) == 4


def test_a_winner_chosen_on_cost_loses_no_power_on_score():
    def agent(n, job):
        place = MODELS.index(job.combo[0])
        return {"score": float(n + 1 != place), "cost_usd": 1.0 + place}

    problem = problem_of(39, models=MODELS[:20], tolerance=0.3)
    assert not gate(problem, searched(problem, agent)[0], wrong_on(range(5))).passed


def test_a_fresh_rebase_frees_an_agent_without_noise_of_the_allowance():
    problem = problem_of(40, models=MODELS[:20])
    entry, _ = searched(problem, lambda n, job: float(n + 1 != MODELS.index(job.combo[0])))
    assert gate(problem, entry, wrong_on(range(5))).passed
    assert not gate(problem, entry, wrong_on(range(9))).passed
    assert not gate(problem, lock(problem, entry=entry), wrong_on(range(5))).passed


@pytest.mark.parametrize("replayed", [True, False])
def test_a_rebase_keeps_the_allowance_only_if_it_replays_the_lucky_sample(replayed):
    entry, _ = searched(problem_of(10), lambda n, job: float(job.combo == ("small",) or n > 0))
    after = lock(problem_of(11), lambda n, job: billed(call(replayed=replayed)), entry)
    assert entry.baseline.rivals
    assert after.baseline.rivals == (entry.baseline.rivals if replayed else {})
