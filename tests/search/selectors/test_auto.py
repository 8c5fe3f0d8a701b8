"""`auto` and its Pareto mode."""

import subprocess
import sys

import numpy as np
import pytest

from pytest_agentopt.core.trial import Cell
from pytest_agentopt.search.selectors.auto.amounts import fit_additive_parts
from pytest_agentopt.search.selectors.auto.model import PANEL_SIZE
from pytest_agentopt.search.selectors.auto.panel import Coding
from pytest_agentopt.search.selectors.base import ROUND_WIDTH
from tests.search.worlds import World, share


def search_usd(result):
    return sum(each.spent_usd for each in result.rounds if each.phase == "search")


def test_it_comes_close_to_the_best_for_a_small_part_of_the_cost_and_knows_it():
    regrets, shares, confidences = [], [], []
    for seed in range(4):
        world = World.random(seed, (5, 5), 120)
        table = world.table()
        means = {
            c: np.mean([each.score for each in table.outcomes(c).values()]) for c in table.combos
        }
        result = world.search("auto", seed=seed)
        regrets.append(max(means.values()) - means[result.chosen])
        shares.append(search_usd(result) / sum(trial.cost_usd for trial in table))
        confidences.append(result.confidence)
    assert np.mean(regrets) < 0.01
    assert np.mean(shares) < 0.25
    assert np.mean(confidences) > 0.7


def test_of_two_like_rivals_it_measures_the_cheaper_more():
    world = World.of(
        300, best=(share(0.7), 0.1), cheap=(share(0.6, 4), 0.01), dear=(share(0.6, 4), 3.0)
    )
    world.search("auto")
    assert world.paid_by_model["cheap"] > 1.5 * world.paid_by_model["dear"]


def test_it_learns_of_a_candidate_from_every_combo_that_has_it():
    def answer(combo, number):
        rate = 0.1 if combo[0] == "0" else 0.5 + int(combo[1]) / 20
        return {"score": share(rate, shift=3 * int(combo[0]))(number), "cost_usd": 1.0}

    world = World({"planner": "012", "solver": "01234567"}, 200, answer)
    assert world.search("auto").chosen[1] == "7"
    assert world.paid_by_model["0"] <= 8 * 12


def test_effort_trades_dollars_for_certainty():
    world = World.of(300, **{f"m{n}": (share(0.5 + n // 3 / 20, 3 * n), 1.0) for n in range(7)})
    low, high = (world.search("auto", {"effort": effort}) for effort in (0.1, 30))
    assert search_usd(low) < search_usd(high)
    assert low.confidence < high.confidence


def test_its_rounds_are_wide():
    result = World.random(4, (6, 6), 100).search("auto")
    widths = [each.trials for each in result.rounds if each.phase == "search"]
    assert np.mean(np.array(widths) >= ROUND_WIDTH) > 0.9


def test_it_finds_a_pairing_that_neither_candidate_predicts():
    def answer(combo, number):
        rate = 0.95 if combo == ("2", "4") else 0.4
        return {"score": share(rate, shift=7 * int("".join(combo)))(number), "cost_usd": 1.0}

    world = World(dict.fromkeys("ab", "012345"), 100, answer)
    assert {world.search("auto", seed=seed).chosen for seed in range(3)} == {("2", "4")}


def test_it_searches_a_large_space_on_a_bounded_panel():
    def answer(combo, number):
        return {"score": sum(map(int, combo)) / 28, "cost_usd": 1.0}

    result = World(dict.fromkeys("abcd", "01234567"), 12, answer).search("auto")
    assert result.chosen == ("7",) * 4
    assert len(result.combos) < 2 * PANEL_SIZE
    assert "of the 4,096 combos were tried" in result.notes[0]


def test_a_warm_start_with_more_rows_than_the_panel_holds_keeps_the_best():
    def answer(combo, number):
        return {"score": 0.9 if combo == ("17", "16") else 0.5, "cost_usd": 1.0}

    world = World(dict.fromkeys("ab", tuple(map(str, range(18)))), 4, answer)
    warm = [Cell(trial.combo, trial.datapoint) for trial in world.table()]
    world.cache = {(*cell, 0) for cell in warm}
    assert world.search("auto", warm=warm).chosen == ("17", "16")
    assert not world.paid


@pytest.mark.parametrize(("selector", "options"), [("pareto", {}), ("auto", {"pareto": "true"})])
def test_pareto_mode_settles_every_place_on_the_frontier(selector, options):
    world = World.of(
        200,
        tiny=(share(0.3), 0.01),
        small=(share(0.55), 0.1),
        large=(share(0.9), 1.0),
        beaten=(share(0.4), 0.2),
        hopeless=(share(0.1), 2.0),
    )
    result = world.search(selector, options)
    frontier = {each.combo[0]: each.trials for each in result.combos if each.pareto}
    assert frontier == {"tiny": 200, "small": 200, "large": 200}
    assert world.paid_by_model["hopeless"] < 40


def test_the_first_round_needs_neither_scipy_nor_pandas(pytestconfig):
    script = """
import sys
from pytest_agentopt.search.plan import plan_search
from tests.search.worlds import World

for name in ("auto", "brute_force", "arm_elimination"):
    assert next(iter(plan_search(name).start(World.of(a=(1, 1), b=(1, 1)).problem()).ask()))
assert not {"scipy", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=pytestconfig.rootpath)


def test_costs_may_be_many_orders_of_magnitude_apart():
    coding = Coding(World(dict.fromkeys("xyz", ("a", "b")), 1, None).space)
    lines, rng = coding.indicators(coding.everything), np.random.default_rng(0)
    for costs in rng.choice([0.0, 1e-9, 1e-3, 1e6], (200, 8)):
        assert np.abs(fit_additive_parts(lines, costs, 3)).max() <= 10 * costs.max()
