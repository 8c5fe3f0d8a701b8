"""The gate's paired tests and intervals."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

from pytest_agentopt.core.statistics import mean_interval
from pytest_agentopt.gate.statistics.significance import (
    POWER,
    detectable_drop,
    log_rises,
    p_value,
    rise_interval,
)


def flips(down, up, size):
    return np.array([1.0] * down + [-1.0] * up + [0.0] * (size - down - up))


@pytest.mark.parametrize(("down", "up"), [(5, 0), (7, 1), (6, 3)])
def test_few_flips_give_mcnemars_exact_p_value(down, up):
    p = p_value(flips(down, up, 100), of_scores=True)
    assert p == pytest.approx(binom.cdf(up, down + up, 0.5))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.integers(1, 4), min_size=1, max_size=8))
def test_graded_differences_match_enumerating_every_sign(quarters):
    harm = np.array([*quarters, 4, -1][-9:]) / 4
    sums = np.array(list(product([1, -1], repeat=len(harm)))) @ np.abs(harm)
    assert p_value(harm) == pytest.approx(np.mean(sums >= harm.sum()))


@pytest.mark.parametrize("size", [3, 4, 6, 10, 40])
def test_no_agent_with_right_or_wrong_answers_exceeds_the_level(size):
    """Two runs of any such agent differ as some number of fair coins would."""
    outcomes = [(down, both - down) for both in range(size + 1) for down in range(both + 1)]
    p = np.array([p_value(flips(*each, size), of_scores=True) for each in outcomes])
    down, up = np.array(outcomes).T
    for coins, level in product(range(size + 1), [0.035, 0.012, 0.001]):
        chances = binom.pmf(down + up, coins, 0.5) * binom.pmf(down, down + up, 0.5)
        assert chances[p <= level].sum() <= level


@pytest.mark.parametrize("size", [4, 30])
@pytest.mark.parametrize("kind", ["heavy-tailed", "two values", "even"])
def test_unchanged_costs_hold_the_level(size, kind):
    rng = np.random.default_rng(0)
    shape = (1000, 2, size)
    runs = {
        "heavy-tailed": rng.pareto(1.1, shape),
        "two values": rng.integers(1, 3, shape) + rng.normal(0, 0.01, shape),
        "even": rng.random(shape),
    }[kind]
    assert np.mean([p_value(log_rises(*pair)) <= 0.035 for pair in runs]) < 0.05


def test_the_normal_curve_takes_over_without_a_jump():
    exact, normal = p_value(flips(115, 85, 500)), p_value(flips(116, 86, 500))
    assert normal == pytest.approx(exact, rel=0.05)


def test_one_runaway_trial_does_not_hide_a_rise_in_all_the_others():
    assert p_value(log_rises(np.array([30.0] + [1.0] * 59), np.full(60, 2.0))) < 1e-6


def test_intervals_cover_the_truth():
    rng = np.random.default_rng(1)
    drops = (-1.0 * (rng.random(30) < 0.06) for _ in range(500))
    assert (
        np.mean([low <= -0.06 <= high for low, high in (mean_interval(d, 1) for d in drops)]) > 0.93
    )
    costs = rng.lognormal(0, 0.7, (500, 1, 50)) * rng.lognormal(0, 0.4, (500, 2, 50))
    intervals = (rise_interval(before, after * 1.25) for before, after in costs)
    assert 0.93 < np.mean([low <= 0.25 <= high for low, high in intervals]) < 0.995


@pytest.mark.parametrize(("size", "flipping"), [(200, 0.1), (200, 0.0), (50, 0.2)])
def test_the_detectable_drop_is_caught_about_as_often_as_promised(size, flipping):
    rng = np.random.default_rng(2)
    each_way = round(size * flipping / 2)
    drop = detectable_drop(flips(each_way, each_way, size), 0.035)
    chances = [flipping / 2 + drop, flipping / 2, 1 - flipping - drop]
    runs = (flips(down, up, size) for down, up, _ in rng.multinomial(size, chances, 500))
    caught = np.mean([p_value(each, of_scores=True) <= 0.035 for each in runs])
    assert caught == pytest.approx(POWER, abs=0.07)
