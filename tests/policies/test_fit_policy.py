import pickle
import random
from dataclasses import replace

import pytest

from pytest_agentopt import AgentoptError
from pytest_agentopt.core.trial import Cell, End, Ending
from pytest_agentopt.policies.comparison import compare
from pytest_agentopt.policies.fit import check_policy, fit_policy
from pytest_agentopt.policies.learner import Learner
from pytest_agentopt.policies.measure import measure_policy, policy_trials
from pytest_agentopt.runtime.policy.plan import from_document
from tests.policies.world import World, solves, text_of, trial_of


def test_a_router_is_reported_beside_the_fixed_combo_the_mix_and_the_oracle():
    result = World().fit("router")
    cost = (0.002 + 2 * 0.1) / 3
    assert result.pays
    assert result.tolerance == 0.01
    assert (result.held_out.score, result.held_out.cost_usd) == pytest.approx((1, cost))
    assert (result.fixed.score, result.fixed.cost_usd) == pytest.approx((1, 0.1))
    assert (result.mix.score, result.mix.cost_usd) == pytest.approx((1 / 9 + 2 / 3, cost))
    assert (result.oracle.score, result.oracle.cost_usd) == pytest.approx((1, cost))
    assert (result.escalation_rate, result.missed_escalations) == pytest.approx((2 / 3, 0))
    assert pickle.loads(pickle.dumps(result)) == result


def test_missed_escalations_and_cost_per_success_are_counted():
    def make(model, number):
        return trial_of(model, number, solves(model, number) and (model, number) != ("small", 0))

    result = World(make=make, tolerance=0.03).fit("router")
    assert result.missed_escalations == pytest.approx(1 - result.held_out.score)
    assert result.missed_escalations >= 1 / 90
    assert result.held_out.cost_per_success_usd > result.held_out.cost_usd


def test_no_datapoint_is_scored_by_a_fit_that_saw_it(monkeypatch):
    fits, scored = [], []
    fit = Learner.fit

    def watched_fit(self, datapoints):
        plan, why = fit(self, datapoints)
        fits.append((plan, {each.prompt for each in datapoints}))
        return plan, why

    def watched_trials(plan, datapoints, *rest):
        seen = next(seen for fitted, seen in fits if fitted is plan)
        assert not seen & {each.prompt for each in datapoints}
        scored.extend(datapoints)
        return policy_trials(plan, datapoints, *rest)

    monkeypatch.setattr(Learner, "fit", watched_fit)
    monkeypatch.setattr("pytest_agentopt.policies.held_out.policy_trials", watched_trials)
    World(text=lambda number: text_of(number % 45)).fit("router")
    assert len(scored) == len(set(scored)) == 90


@pytest.mark.parametrize("seed", range(5))
def test_no_router_is_locked_on_shuffled_prompts(seed):
    order = random.Random(seed).sample(range(90), 90)
    result = World(text=lambda number: text_of(order[number]), tolerance=0.1).fit("router")
    assert not result.pays
    assert result.document is None
    assert "does not pay" in result.why


def test_the_baseline_is_what_the_gate_measures_and_holds_no_memorised_luck():
    def luck(model, number, sample):
        chance = {"small": [0.75, 0.6, 0.1], "large": [0.75] * 3}[model][number % 3]
        return trial_of(model, number, random.Random(f"{model}{number}{sample}").random() < chance)

    def text(number):  # Rare words, which a router can memorise.
        words = (f"w{chr(97 + n % 26)}{chr(97 + n // 26)}" for n in (number, (number + 1) % 400))
        return f"{text_of(number)} {' '.join(words)}"

    world = World(400, make=lambda *cell: luck(*cell, 0), text=text, tolerance=0.08)
    result = world.fit("router")
    plan = from_document(result.document, "policy")
    datapoints = world.problem.datapoints
    again = measure_policy(plan, datapoints, world.new_rounds())
    assert [(t.combo, t.score) for t in again] == [(t.combo, t.score) for t in result.baseline]
    naive = replace(plan, router=replace(plan.router, unfitted_choices={}))
    memorised = measure_policy(naive, datapoints, world.new_rounds())
    assert sum(t.score for t in memorised) > sum(t.score for t in again)


def test_the_trials_that_a_search_left_out_are_bought():
    world = World(models=["small", "medium", "large"], count=150)
    search = world.search("arm_elimination")
    missing = (
        150 - len(world.rounds.table.row(("small",))),
        150 - len(search.table.row(("medium",))),
    )
    result = fit_policy("router", search, world.rounds)
    assert result.pays
    assert result.spent_usd == pytest.approx(missing[0] * 0.002 + missing[1] * 0.02)
    assert result.spent_usd > 0


def sparse_search(world, small_trials, trials_left):
    search = World(len(world.problem.datapoints)).search()
    ids = [each.id for each in world.problem.datapoints]
    world.rounds.run([Cell(("large",), id_) for id_ in ids], "search")
    world.rounds.run([Cell(("small",), id_) for id_ in ids[:small_trials]], "search")
    world.trials_left = trials_left
    return replace(search, table=world.rounds.table)


def test_a_spent_budget_says_what_is_missing():
    world = World()
    result = fit_policy("router", sparse_search(world, 10, 5), world.rounds)
    assert not result.pays
    assert "needs 40 datapoints" in result.why
    assert "has 15. The 75 missing trials would cost about $0.15" in result.why


def test_what_the_budget_allowed_is_scored_but_not_locked_without_a_whole_baseline():
    world = World(150)
    result = fit_policy("router", sparse_search(world, 10, 80), world.rounds)
    assert result.datapoints == 90
    assert result.saving > 0.2
    assert not result.pays
    assert "the budget is spent" in result.why


def test_too_few_datapoints_say_how_many_and_buy_nothing():
    result = World(25).fit("router", "arm_elimination")
    assert "at least 40, and there are 25. Add 15 more" in result.why
    assert result.spent_usd == 0


def test_an_unfinished_search_fits_nothing():
    world = World()
    result = fit_policy("router", replace(world.search(), ending=Ending.BUDGET), world.rounds)
    assert "did not finish" in result.why


@pytest.mark.parametrize("unpriced", ["small", "large"])
def test_nothing_is_locked_on_an_unknown_cost(unpriced):
    def make(model, number):
        trial = trial_of(model, number)
        return replace(trial, cost_usd=None) if (model, number) == (unpriced, 7) else trial

    result = World(make=make).fit("router")
    assert not result.pays
    assert "unknown" in " ".join([result.why, *result.notes])


def test_min_score_narrows_the_tolerance():
    loose = World(150, tolerance=0.3).fit("router")
    held = World(150, tolerance=0.3, min_score=0.99).fit("router")
    assert loose.held_out.score < 0.99 <= held.held_out.score
    assert held.pays


def test_a_combo_that_breaks_max_latency_gets_no_queries():
    def make(model, number):
        return trial_of(model, number, latency_s=9.0 if model == "small" else 1.0)

    assert not World(make=make, max_latency=2).fit("router").pays


def test_it_must_cost_less_than_a_cheap_combo_that_the_tolerance_chose():
    result = World(tolerance=0.7).fit("router")
    assert result.fixed_combo == ("small",)
    assert not result.pays


def test_skips_and_repeats_leave_one_trial_for_each_datapoint_and_repeat():
    def make(model, number):
        skip = {"end": End.SKIPPED, "score": None} if number == 4 else {}
        return trial_of(model, number, **skip)

    result = World(make=make, repeats=2).fit("router")
    assert result.datapoints == 89
    assert len({(t.datapoint, t.repeat) for t in result.baseline}) == len(result.baseline) == 180


def test_the_mix_is_the_best_one_and_may_leave_money_unspent():
    def row(model, right):
        return [[trial_of(model, number, number < right)] for number in range(10)]

    rows = {("tiny",): row("tiny", 9), ("medium",): row("medium", 2), ("large",): row("large", 8)}
    mix = compare(row("medium", 9), rows).mix
    assert (mix.score, mix.cost_usd) == pytest.approx((0.9, 0.001))


def test_bad_input_is_refused_before_a_search(tmp_path):
    problem = World(text=lambda number: None).problem
    check_policy("cascade", problem)
    with pytest.raises(AgentoptError, match='prompt="question"'):
        check_policy("router", problem)
    with pytest.raises(AgentoptError, match="Did you mean 'router'"):
        check_policy("ruoter", problem)
    with pytest.raises(AgentoptError, match="cannot read the task log"):
        check_policy("cascade", problem, tmp_path / "absent.jsonl")
