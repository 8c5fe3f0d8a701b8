"""What every selector must do."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentopt.core.trial import End, Ending
from pytest_agentopt.search.selectors.registry import BUILT_IN
from tests.search.worlds import NEEDS_BOTORCH, World, refused, share

SELECTORS = [
    pytest.param(name, marks=NEEDS_BOTORCH if name == "bayesian" else []) for name in BUILT_IN
]
# So that those which sample see the whole of a small space.
OPTIONS = {"random_search": {"fraction": 1}, "lm_proposal": {"model": "adviser", "combos": 20}}


def run(name, world, seed=0, **settings):
    everything = json.dumps([world.space.by_role(combo) for combo in world.space.combos])
    return world.search(
        name, OPTIONS.get(name), seed, propose=lambda model, prompt: (everything, 0.0), **settings
    )


@pytest.fixture(params=SELECTORS)
def search(request):
    return lambda world, **settings: run(request.param, world, **settings)


def ladder():
    return World.of(
        60,
        tiny=(share(0.2), 0.001, 0.1),
        small=(share(0.75), 0.01, 0.5),
        large=(share(0.9), 1.0, 3.0),
        overpriced=(share(0.4), 2.0, 1.0),
    )


@pytest.mark.parametrize(
    ("objective", "right"),
    [
        ({}, "large"),
        ({"tolerance": 0.25}, "small"),
        ({"tolerance": 0.25, "min_score": 0.85}, "large"),
        ({"max_cost": 0.1}, "small"),
        ({"max_latency": 0.2}, "tiny"),
        ({"cost_weight": 0.5}, "small"),
        ({"latency_weight": 0.2}, "small"),
    ],
    ids=str,
)
def test_it_finds_the_objectives_answer_and_completes_its_row(search, objective, right):
    result = search(ladder(), **objective)
    assert (result.chosen, result.ending) == ((right,), Ending.COMPLETE)
    assert len(result.table.row(result.chosen)) == 60


def test_the_path_depends_on_neither_finishing_order_nor_the_cache(search):
    first, second = (World.random(1, (3, 4), 40) for _ in range(2))
    expected = search(first, seed=5)
    second.backwards = True
    second.cache = {(*cell, 0) for cell in first.paid[::2]}
    found = search(second, seed=5)
    paths = [[(t.combo, t.datapoint, t.round) for t in each.table] for each in (expected, found)]
    assert paths[0] == paths[1]
    assert len(set(first.paid)) == len(first.paid)


def test_nothing_meets_the_constraints(search):
    result = search(ladder(), min_score=0.99, max_cost=0.5)
    assert result.chosen is None
    assert result.nearest == ("small",)
    assert "min_score=0.99" in result.why


def test_ties_go_to_the_cheaper(search):
    world = World.of(dear=(1.0, 1.0), cheap=(1.0, 0.1), middling=(1.0, 0.3), poor=(0.0, 0.01))
    assert search(world).chosen == ("cheap",)


@pytest.mark.parametrize("cost", [None, 0.0])
def test_the_best_score_wins_without_costs(search, cost):
    world = World.of(poor=(share(0.3), cost), good=(share(0.9), cost), fair=(share(0.5), cost))
    assert search(world).chosen == ("good",)


@pytest.mark.parametrize("objective", [{"tolerance": 0.1}, {"max_cost": 1}, {"cost_weight": 1}])
def test_it_stops_early_where_a_needed_cost_is_unknown(search, objective):
    unpriced = {"score": 1.0, "unknown_cost": "no price for a: add it to prices"}
    world = World.of(400, a=(unpriced,), b=(unpriced,))
    result = search(world, **objective)
    assert result.chosen is None
    assert "add it to prices" in result.why
    assert len(world.paid) <= 50


def test_no_combo_wins_on_an_unknown_cost(search):
    world = World.of(unpriced=(1.0, None), priced=(share(0.95), 0.5))
    result = search(world, tolerance=0.2)
    assert result.chosen == ("priced",)
    assert any("model=unpriced" in note for note in result.notes)


@pytest.mark.parametrize(
    ("trial", "said"),
    [
        ({"score": 0.0, "cost_usd": 0.1}, "none scored above 0"),
        ({"score": 0.0, "end": End.AGENT_ERROR, "cause": "KeyError"}, "KeyError"),
        ({"score": None}, "skipped"),
        ({"score": None, "end": End.BROKEN, "message": "no database"}, "no database"),
    ],
)
def test_no_working_combo_means_no_winner(search, trial, said):
    result = search(World.of(12, a=(trial,), b=(trial,)))
    assert result.chosen is None
    assert said in result.why


def test_a_refused_model_stops_at_once(search):
    world = World.of(gone=(refused("gone"),), good=(share(0.8), 0.1), poor=(share(0.2), 0.1))
    assert search(world).chosen == ("good",)
    assert world.paid_by_model["gone"] == 1


def test_a_model_that_is_refused_late_is_not_chosen(search):
    world = World.of(
        best=(lambda number: refused("best") if number == 7 else 1.0, 0.1), rest=(share(0.5), 0.1)
    )
    assert search(world).chosen == ("rest",)


def test_a_combo_that_skips_all_but_a_few_easy_datapoints_does_not_win(search):
    world = World.of(
        60, picky=(lambda number: 1.0 if number < 4 else None, 0.01), sound=(share(0.8), 0.1)
    )
    result = search(world)
    assert result.chosen == ("sound",)
    assert "allowing for luck" in result.why


def test_one_combo_or_one_datapoint(search):
    assert search(World.of(5, only=(1.0, 0.1))).chosen == ("only",)
    assert search(World.of(1, wrong=(0.0, 0.1), right=(1.0, 0.2))).chosen == ("right",)


def test_repeats_are_all_run(search):
    result = search(ladder(), repeats=2)
    assert [len(trials) for trials in result.table.row(("large",)).values()] == [2] * 60


def test_a_spent_budget_leaves_a_sound_answer(search):
    world = World.of(200, poor=(share(0.1), 0.1), good=(share(0.95), 0.1))
    world.max_trials = 45
    result = search(world)
    assert (result.chosen, result.ending) == (("good",), Ending.BUDGET)
    assert result.ending_message == "the budget is spent"
    assert result.confidence is None


def test_it_keeps_to_the_combos_that_where_allows(search):
    world = World.random(2, (3, 3), 20)
    allowed = [combo for combo in world.space.combos if combo[0] != combo[1]]
    world = World(world.space.candidates, 20, world.answer, only=allowed)
    assert search(world).chosen in allowed
    assert {combo for combo, _ in world.paid} <= set(allowed)


CELLS = st.fixed_dictionaries(
    {
        "score": st.sampled_from([None, 0.0, 0.4, 1.0, 1.0]),
        "cost_usd": st.sampled_from([0.0, 1e-6, 1e-3, 1e-3, 1e-3, 1.0, 1.0, None]),
        "latency_s": st.sampled_from([0.0, 1.0, 1.0, 1.0, 9.0, None]),
    }
)
OBJECTIVES = st.fixed_dictionaries(
    {},
    optional={
        "tolerance": st.just(0.1),
        "min_score": st.just(0.5),
        "max_cost": st.just(0.4),
        "max_latency": st.just(5),
        "cost_weight": st.just(0.3),
    },
)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", SELECTORS)
@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(st.lists(st.lists(CELLS, min_size=1, max_size=3), min_size=4, max_size=4), OBJECTIVES)
def test_any_winner_has_a_whole_row_that_meets_the_constraints(name, rows, objective):
    def answer(combo, number):
        row = rows[2 * int(combo[0]) + int(combo[1])]
        return row[number % len(row)]

    result = run(name, World({"a": "01", "b": "01"}, 30, answer), **objective)
    assert result.ending is Ending.COMPLETE
    assert result.why
    if result.chosen:
        line = next(each for each in result.combos if each.combo == result.chosen)
        assert line.trials + line.skipped == 30
        assert line.score >= objective.get("min_score", 1e-9) - 1e-9
        assert "max_cost" not in objective or line.cost_usd <= 0.4
        assert "max_latency" not in objective or line.latency_p95_s <= 5
        assert "tolerance" not in objective or line.cost_usd is not None
