"""What is particular to each of the published methods."""

import pytest

from pytest_agentopt import AgentoptError
from pytest_agentopt.core.trial import Ending
from pytest_agentopt.metering.stops import BudgetSpent
from tests.search.worlds import NEEDS_BOTORCH, World, refused, share


def searched(result):
    return sum(each.trials for each in result.rounds if each.phase == "search")


def test_brute_force_goes_datapoint_by_datapoint():
    world = World.of(3, a=(1.0, 1.0), b=(0.0, 1.0))
    world.search("brute_force")
    assert [combo[0] for combo, _ in world.paid] == ["a", "b"] * 3


def test_arm_elimination_doubles_its_batch_and_drops_those_that_trail():
    world = World.of(100, a=(share(0.8), 1), same=(share(0.8), 1), poor=(0.0, 1))
    result = world.search("arm_elimination", {"first_batch": 10})
    assert [each.trials for each in result.rounds] == [30, 40, 80, 60]


def test_a_leader_that_may_break_a_limit_eliminates_nobody():
    world = World.of(
        200, dear=(1.0, lambda n: 0.2 + 1.7 * (n % 2)), fair=(share(0.5), 0.1), poor=(0.1, 0.1)
    )
    for seed in range(5):
        result = world.search("arm_elimination", seed=seed, max_cost=1)
        assert result.chosen == ("fair",)


def test_random_search_tries_the_number_asked_for_and_differs_by_seed():
    world = World.random(0, (4, 4), 10)
    tried = [
        set(world.search("random_search", {"combos": 5}, seed).table.combos) for seed in (0, 1)
    ]
    assert len(tried[0]) == len(tried[1]) == 5
    assert tried[0] != tried[1]


def test_random_search_draws_again_if_its_sample_was_refused():
    world = World.of(**{name: (refused(name),) for name in "abcde"}, works=(1.0, 1.0))
    assert world.search("random_search", {"combos": 1}).chosen == ("works",)


@pytest.mark.parametrize(("neighbours", "order"), [("price", "dbeac"), ("given", "abcde")])
def test_hill_climbing_tries_the_neighbours_first(neighbours, order):
    world = World.of(**dict.fromkeys("abcde", (1.0, 1.0)))
    prices = {label: float(rung) for rung, label in enumerate("dbeac")}
    result = world.search("hill_climbing", {"neighbours": neighbours}, list_prices=prices)
    first = [trial.combo[0] for trial in result.table if trial.round == 1]
    rung = order.index(first[0])
    assert set(first) == set(order[max(rung - 1, 0) : rung + 2])


def test_hill_climbing_climbs_a_large_space_on_a_small_part_of_it():
    def answer(combo, number):
        return {"score": sum(map(int, combo)) / 20, "cost_usd": 1.0}

    result = World(dict.fromkeys("abcd", "012345"), 8, answer).search("hill_climbing")
    assert result.chosen == ("5",) * 4
    assert len(result.combos) < 6**4 / 3


def test_epsilon_lucb_stops_sooner_for_a_wider_epsilon():
    world = World.of(400, a=(share(0.7), 1), b=(share(0.7, shift=7), 1))
    wide, narrow = (world.search("epsilon_lucb", {"epsilon": each}) for each in (0.3, 0))
    assert searched(wide) < searched(narrow) / 3


def test_threshold_se_classifies_and_spends_least_on_clear_cases():
    world = World.of(200, high=(1.0, 1), at=(share(0.6), 1), under=(share(0.55), 1), low=(0.1, 1))
    result = world.search("threshold_se", {"threshold": 0.6, "delta": 0.05})
    classes = {combo[0]: side for combo, side in result.classes.items()}
    assert classes == {"high": "above", "at": "above", "under": "below", "low": "below"}
    assert world.paid_by_model["low"] < world.paid_by_model["under"] / 3


def test_threshold_se_takes_min_score_and_does_not_guess_when_cut_short():
    world = World.of(200, near=(share(0.9), 1), low=(0.0, 1))
    world.max_trials = 20
    result = world.search("threshold_se", min_score=0.88)
    assert result.classes == {("near",): "undecided", ("low",): "below"}


def test_matrix_ucb_keeps_to_its_budget_and_favours_the_best():
    world = World.of(400, good=(share(0.9), 1), fair=(share(0.5), 1), poor=(share(0.1), 1))
    result = world.search("matrix_ucb", {"cells": 150})
    assert searched(result) == 150
    assert world.paid_by_model["poor"] + world.paid_by_model["fair"] < 75


@pytest.mark.parametrize("selector", [pytest.param("bayesian", marks=NEEDS_BOTORCH)])
def test_bayesian_finds_the_top_of_a_space_that_it_sees_a_fifth_of(selector):
    def answer(combo, number):
        return {"score": sum(map(int, combo)) / 12, "cost_usd": 1.0}

    world = World(dict.fromkeys("abc", "01234"), 4, answer)
    result = world.search(selector, {"combos": 25})
    assert (result.chosen, len(result.combos)) == (("4",) * 3, 25)


def propose_with(reply, **settings):
    world = World.of(a=(share(0.5), 1.0), b=(share(0.9), 1.0), c=(1.0, 1.0))
    propose = reply if callable(reply) else lambda model, prompt: (reply, 0.25)
    return world.search("lm_proposal", {"model": "adviser"}, propose=propose, **settings)


def test_lm_proposal_measures_the_shortlist_and_counts_its_call():
    asked = []

    def propose(model, prompt):
        asked.append((model, prompt))
        return (
            'Sure [1]:\n```json\n{"combos": [{"model": "a"}, {"model": "b"}, {"model": "z"}]}\n```',
            0.25,
        )

    result = propose_with(propose, list_prices={"a": 12.5}, max_cost=2)
    assert (result.chosen, result.proposal_spent_usd) == (("b",), 0.25)
    assert set(result.table.combos) == {("a",), ("b",)}
    assert "'z'" in result.notes[0]
    ((model, prompt),) = asked
    assert model == "adviser"
    assert '"a": 12.5' in prompt
    assert '"max_cost": 2' in prompt


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ("Use the big one.", "no JSON list"),
        ('[{"model": "a"', "no JSON list"),
        ('[{"solver": "a"}]', "has no model"),
        ('[{"model": "gpt"}]', "unknown candidate for model 'gpt'"),
    ],
)
def test_a_malformed_proposal_is_an_error_that_keeps_its_spend(reply, said):
    result = propose_with(reply)
    assert (result.ending, result.chosen, result.proposal_spent_usd) == (Ending.ERROR, None, 0.25)
    assert said in result.ending_message


def test_a_proposal_needs_a_client_and_a_budget():
    def broke(model, prompt):
        raise BudgetSpent("spent")

    assert propose_with(broke).ending is Ending.BUDGET
    with pytest.raises(AgentoptError, match="propose="):
        World.of(a=(1.0, 1.0)).search("lm_proposal", {"model": "adviser"})
