"""What the loop adds to any selector: holdouts, warm starts and plugins."""

import numpy as np
import pytest

from pytest_agentopt import AgentoptError, Selector
from pytest_agentopt.core.trial import Cell, Ending
from pytest_agentopt.search.evidence import seeded_order
from tests.search.worlds import World, share


def test_a_winner_whose_whole_row_breaks_a_limit_gives_way():
    last = int(seeded_order(map(str, range(100)), 0)[-1])
    world = World.of(
        100, spiky=(1.0, lambda number: 500.0 if number == last else 0.1), steady=(share(0.5), 0.1)
    )
    result = world.search("arm_elimination", max_cost=1)
    assert result.chosen == ("steady",)
    assert [each.phase for each in result.rounds][-2:] == ["baseline", "baseline"]


@pytest.mark.parametrize(("holdout", "held"), [("0.25", 10), ("6", 6)])
def test_only_the_winner_sees_held_out_datapoints(holdout, held):
    world = World.of(good=(share(0.9), 1.0), poor=(share(0.5), 0.1))
    result = world.search("brute_force", {"holdout": holdout})
    assert len(result.held_out) == result.holdout.trials == held
    assert result.holdout.score == np.mean([share(0.9)(int(id_)) for id_ in result.held_out])
    assert not result.held_out & set(result.table.row(("poor",)))
    assert [each.trials for each in result.combos] == [40 - held] * 2


def test_a_holdout_must_leave_something_to_search():
    with pytest.raises(AgentoptError, match="leaves none of the 5 datapoints"):
        World.of(5, a=(1.0, 1.0)).search("auto", {"holdout": 5})


@pytest.mark.parametrize("selector", ["auto", "arm_elimination"])
def test_a_warm_start_pays_mostly_for_the_newcomer(selector):
    models = {"a": (share(0.3), 0.1), "b": (share(0.7), 0.2), "c": (share(0.5, shift=3), 0.4)}
    before = World.of(200, **models)
    before.search(selector)
    after = World.of(200, **models, new=(share(0.95), 0.3))
    after.cache = {(*cell, 0) for cell in before.paid}
    result = after.search(selector, warm=[Cell(*cell) for cell in before.paid])
    assert result.chosen == ("new",)
    assert (result.rounds[0].phase, result.rounds[0].spent_usd) == ("warm", 0)
    assert len(after.paid) - after.paid_by_model["new"] <= 20


def test_warm_cells_that_the_cache_lacks_or_has_in_part_are_run_when_asked_for():
    world = World.of(10, a=(1.0, 0.1))
    world.cache = {(("a",), "3", 0)}
    warm = [Cell(("a",), "3"), Cell(("a",), "4"), Cell(("gone",), "3"), Cell(("a",), "gone")]
    assert world.search("auto", warm=warm, repeats=2).combos[0].trials == 20


def test_adding_datapoints_keeps_the_order_of_the_others():
    few, more = (seeded_order(map(str, range(count)), seed=3) for count in (20, 30))
    assert [id_ for id_ in more if id_ in few] == list(few)
    assert few != seeded_order(few, seed=4)


def test_progress_names_the_leader_and_the_combos_left():
    seen = []
    world = World.of(100, good=(share(0.9), 1), near=(share(0.85, 5), 1), poor=(0.0, 1))
    world.search("arm_elimination", watch=seen.append)
    assert [(each.round, each.combos_left, each.trials) for each in seen[:2]] == [
        (1, 3, 24),
        (2, 2, 32),
    ]
    assert seen[0].leader is None
    assert seen[1].leader in {("good",), ("near",)}


class Glance(Selector):
    def __init__(self, setup, *, datapoints: int = 2):
        super().__init__(setup)
        self.rounds = [[(c, id_) for id_ in self.order[:datapoints] for c in self.space.combos]]

    def ask(self):
        return self.rounds.pop() if self.rounds else []


def test_another_plugins_selector_gets_its_options_and_a_completed_winner():
    world = World.of(good=(1.0, 1.0), poor=(0.0, 1.0))
    result = world.search("glance", {"datapoints": "3"}, extra={"glance": Glance})
    assert result.chosen == ("good",)
    assert world.paid_by_model == {"good": 40, "poor": 3}


@pytest.mark.parametrize(
    ("cells", "said"),
    [([(("a",), "0")], "keeps asking"), ([(("a",), "0"), (("b",), "0")], "asked for ('b',)")],
)
def test_a_faulty_selector_ends_the_search_with_what_was_paid_for(cells, said):
    faulty = type("Faulty", (Selector,), {"ask": lambda self: cells})
    result = World.of(a=(1.0, 1.0)).search("faulty", extra={"faulty": faulty})
    assert result.ending is Ending.ERROR
    assert said in result.ending_message
    assert len(result.table) == 1
