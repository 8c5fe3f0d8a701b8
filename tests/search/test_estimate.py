"""What a search would take."""

import pytest

from pytest_agentopt import AgentoptError
from pytest_agentopt.commands.rehearsal import estimate_search
from pytest_agentopt.core.calls import JUDGE, Call
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.search.plan import plan_search
from pytest_agentopt.wire.outcome import CallStatus
from tests.search.worlds import World, refused, share


def estimate(world, selector, stored=None, options=None, repeats=1):
    stored = stored or TrialTable(world.space.roles)
    plan = plan_search(selector, options or {})
    return estimate_search(plan, world.problem(repeats), world.rounds(repeats), stored, 4)


def test_a_small_pilot_prices_brute_force_with_its_judge():
    judge = (Call("openai", "judge", CallStatus.OK, purpose=JUDGE, cost_usd=0.5),)
    trial = {"score": 1.0, "latency_s": 2.0, "calls": judge}
    world = World.of(100, a=({**trial, "cost_usd": 1.0},), b=({**trial, "cost_usd": 3.0},))
    found = estimate(world, "brute_force", repeats=2)
    assert (found.trials, found.cost_usd, found.seconds) == (400, 1000, 200)
    assert (found.pilot_trials, found.pilot_spent_usd) == (12, 24)


def test_a_pilot_covers_candidates_and_not_combos():
    world = World.random(0, (6, 6), 50)
    found = estimate(world, "brute_force")
    assert found.pilot_trials <= 11 * 3
    assert found.cost_usd == pytest.approx(sum(t.cost_usd for t in world.table()), rel=0.3)


@pytest.mark.parametrize("selector", ["auto", "arm_elimination"])
def test_stored_results_need_no_pilot_and_predict_the_search(selector):
    world = World.random(1, (4,), 60)
    found = estimate(world, selector, stored=world.table())
    assert not world.paid
    real = world.search(selector)
    assert found.trials == len(real.table) < found.brute_force_trials
    assert found.cost_usd == pytest.approx(sum(trial.spent_usd for trial in real.table))


def test_only_a_new_candidate_is_piloted():
    stored = World.of(a=(share(0.5), 1.0)).table()
    world = World.of(a=(share(0.5), 1.0), new=(share(0.8), 2.0))
    estimate(world, "lm_proposal", stored, {"model": "adviser"})
    assert world.paid_by_model == {"new": 3}


def test_an_unknown_cost_stays_unknown():
    world = World.of(a=(1.0, 1.0), b=({"score": 1.0, "unknown_cost": "no price for b"},))
    found = estimate(world, "auto")
    assert (found.cost_usd, found.brute_force_usd, found.seconds) == (None, None, None)
    assert "no price for b" in found.notes[0]


def test_refused_candidates_are_left_out():
    found = estimate(World.of(a=(1.0, 1.0), gone=(refused("gone"),)), "brute_force")
    assert (found.trials, found.cost_usd) == (40, 40)
    assert "model=gone" in found.notes[0]
    with pytest.raises(AgentoptError, match="no trial of the pilot had a score"):
        estimate(World.of(gone=(refused("gone"),)), "auto")
