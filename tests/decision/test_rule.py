"""The advice in made-up worlds whose right answers are known."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from pytest_agentopt.decision.procedure import search_and_decide
from pytest_agentopt.decision.searcher import Searcher
from pytest_agentopt.search.evidence import seeded_order
from pytest_agentopt.search.group.side import Side
from pytest_agentopt.search.plan import plan_search
from tests.search import worlds
from tests.search.worlds import refused, share

SELECTORS = ["auto", "brute_force", "arm_elimination"]


class World(worlds.World):
    def decide(self, selector="auto", *, current=None, locked=None, holdout=0, **rest):
        """Return the conclusion of a search. `current` and `locked` name a model each."""
        problem = replace(self.problem(**rest), current=current and (current,), monthly_volume=1000)
        plan = plan_search(selector, {"holdout": holdout} if holdout else {}, 0)
        [conclusion] = search_and_decide(
            Searcher(plan, [Side(problem, self.rounds(problem.repeats))]),
            locked=[{"model": locked}] if locked else [],
        )
        return conclusion


def outcome(conclusion):
    """Return the advice, the model that is served, and the challenger."""
    decision = conclusion.decision
    challenger = decision.challenger and decision.challenger.option.combo[0]
    return decision.advice, conclusion.search.chosen[0], challenger


def noisy(seed, size, rates, costs):
    scores = np.random.default_rng(seed).random((len(rates), size)) < np.array(rates)[:, None]

    def answer(combo, number):
        return {"score": float(scores[int(combo[0]), number]), "cost_usd": costs[int(combo[0])]}

    return World({"model": [str(at) for at in range(len(rates))]}, size, answer)


@pytest.mark.parametrize("selector", SELECTORS)
@pytest.mark.parametrize(
    ("size", "rival", "objective", "expected"),
    [
        (3, (share(0.6), 0.1), {"tolerance": 0.02}, ("unproven", "now", "rival")),
        (40, (share(0.6), 0.1), {"tolerance": 0.02}, ("unproven", "now", "rival")),
        (200, (share(0.6), 0.1), {"tolerance": 0.02}, ("switch", "rival", None)),
        (200, (share(0.6), 0.1), {}, ("unproven", "now", "rival")),
        (200, (share(0.6), 0.99), {"tolerance": 0.02}, ("keep", "now", None)),
        (200, (share(0.5), 0.1), {"tolerance": 0.02}, ("keep", "now", None)),
        (60, (share(0.95), 3.0), {}, ("switch", "rival", None)),
        (60, (share(0.95), 3.0), {"tolerance": 0.02}, ("keep", "now", None)),
        (60, (share(0.95), 3.0), {"max_cost": 2}, ("keep", "now", None)),
        (60, (share(0.3), 0.1), {"max_cost": 0.5}, ("switch", "rival", None)),
    ],
)
def test_the_advice_against_one_rival(selector, size, rival, objective, expected):
    world = World.of(size, now=(share(0.6), 1.0), rival=rival)
    assert outcome(world.decide(selector, current="now", **objective)) == expected


@pytest.mark.parametrize("selector", [*SELECTORS, "epsilon_lucb", "random_search", "matrix_ucb"])
def test_a_rival_is_not_dropped_because_the_first_datapoints_are_hard(selector):
    hard = {int(id_) for id_ in seeded_order(map(str, range(200)), 0)[:20]}
    world = World.of(
        200,
        now=(lambda n: float(n not in hard), 1.0),
        rival=(lambda n: float(n not in hard), 0.1),
    )
    assert outcome(world.decide(selector, current="now", tolerance=0.02))[1] == "rival"


@pytest.mark.parametrize("selector", ["auto", "brute_force"])
def test_the_cheapest_proven_combo_is_served_and_a_cheaper_unproven_one_challenges(selector):
    world = World.of(
        100,
        now=(share(0.6), 1.0),
        best=(share(1.0), 0.8),
        good=(share(0.85), 0.4),
        doubtful=(share(0.6, shift=7), 0.1),
    )
    found = world.decide(selector, current="now", tolerance=0.02)
    assert outcome(found) == ("switch", "good", "doubtful")


@pytest.mark.parametrize("selector", ["auto", "brute_force"])
def test_the_luckiest_of_many_slightly_worse_combos_is_rarely_served(selector):
    drawn = (noisy(seed, 30, [0.65] + [0.6] * 12, [1.0] + [0.1] * 12) for seed in range(30))
    found = Counter(outcome(x.decide(selector, current="0", tolerance=0.02))[0] for x in drawn)
    assert found["switch"] <= 2
    assert found["unproven"] >= 10


@pytest.mark.parametrize("seed", range(15))
def test_the_advice_always_agrees_with_its_own_figures(seed):
    rng = np.random.default_rng(seed)
    size, tolerance = int(rng.choice([5, 30, 120])), float(rng.choice([0.02, 0.1]))
    world = noisy(seed, size, rng.uniform(0.5, 0.9, 4), [1.0, *rng.uniform(0.1, 1.5, 3)])

    found = world.decide(SELECTORS[seed % 3], current="0", tolerance=tolerance)

    decision = found.decision
    assert (decision.advice == "switch") == (found.search.chosen != ("0",))
    assert decision.served.worst_loss <= tolerance
    assert decision.served.cost_usd <= 1
    assert (decision.advice == "keep") == (decision.served.is_same and not decision.challenger)
    if challenger := decision.challenger:
        assert -challenger.score_change <= tolerance + 1e-9 < challenger.worst_loss
        assert challenger.cost_usd < decision.served.cost_usd
        assert len(found.search.table.row(challenger.option.combo)) == size


def test_repeated_searches_cannot_walk_the_score_down():
    steps = {f"step{n}": (0.9 - 0.06 * n, 0.5**n) for n in range(5)}
    locked = None
    for known in range(2, 6):
        world = World.of(200, **dict(list(steps.items())[:known]))
        [locked] = world.decide(current="step0", locked=locked, tolerance=0.1).search.chosen
    assert locked == "step1"


def test_an_accepted_combo_stays_while_it_looks_good_and_no_longer():
    def decide(score):
        world = World.of(40, now=(share(0.6), 1.0), accepted=(share(score), 0.1))
        return world.decide(current="now", locked="accepted", tolerance=0.02)

    assert outcome(decide(0.6)) == ("keep", "accepted", None)
    assert outcome(decide(0.4)) == ("keep", "now", None)
    assert decide(0.4).decision.withdrawn.option.combo == ("accepted",)


def test_a_holdout_that_contradicts_the_search_stops_the_switch():
    def decide(failing):
        world = World.of(400, now=(1.0, 1.0), rival=(lambda n: float(n not in failing), 0.1))
        return world.decide("brute_force", current="now", tolerance=0.05, holdout=20)

    held_out = [int(id_) for id_ in seeded_order(map(str, range(400)), 0)[-20:]]
    assert outcome(decide(()))[:2] == ("switch", "rival")
    assert outcome(decide(held_out[:6]))[1] == "now"


def test_a_search_run_again_after_its_switch_pays_for_nothing():
    for seed in range(6):
        world = noisy(seed, 60, [0.6, 0.9, 0.8, 0.65, 0.6], [1.0, 0.6, 0.4, 0.2, 0.1])
        [locked] = world.decide(current="0", tolerance=0.02).search.chosen
        world.cache = {(*cell, 0) for cell in world.paid}
        world.paid.clear()
        assert world.decide(current="0", locked=locked, tolerance=0.02).search.chosen == (locked,)
        assert not world.paid


def test_a_first_search_with_no_current_combo_locks_its_best():
    found = World.of(3, worse=(0.5, 0.1), better=(0.6, 1.0)).decide()
    assert (found.decision, found.search.chosen) == (None, ("better",))


@pytest.mark.parametrize("selector", SELECTORS)
@pytest.mark.parametrize(
    ("rival", "objective", "is_kept"),
    [
        ((share(0.65, shift=7), 1.0), {}, True),
        ((share(0.95), 1.0), {}, False),
        ((share(0.6), 0.98), {}, True),
        ((share(0.55), 0.2), {"tolerance": 0.2}, False),
        ((share(0.75, shift=7), 3.0), {"tolerance": 0.2}, True),
        ((share(1.0), 3.0), {"tolerance": 0.1}, False),
        ((share(0.65, shift=7), 1.0), {"min_score": 0.62}, False),
        ((share(0.3), 0.2), {"max_cost": 0.5}, False),
    ],
)
def test_with_no_current_combo_the_locked_one_stays_unless_another_is_shown_better(
    selector, rival, objective, is_kept
):
    world = World.of(60, locked=(share(0.6), 1.0), rival=rival)
    search = world.decide(selector, locked="locked", **objective).search
    assert search.chosen == (("locked",) if is_kept else ("rival",))
    assert len(search.table.row(search.chosen)) == 60


def test_the_luckiest_of_many_equal_combos_rarely_takes_the_lock():
    drawn = (noisy(seed, 30, [0.6] * 20, [1.0] * 20) for seed in range(40))
    assert sum(x.decide("brute_force", locked="0").search.chosen != ("0",) for x in drawn) <= 4


def test_a_refused_locked_combo_is_replaced():
    world = World.of(locked=(refused("locked"),), rival=(share(0.5), 1.0))
    assert world.decide(locked="locked").search.chosen == ("rival",)
