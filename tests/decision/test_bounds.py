"""The confidence bounds, against exact sums and draws whose true mean is known."""

import numpy as np
import pytest
from scipy import stats

from pytest_agentopt.decision.bounds import RISK, size_to_settle, unbounded_upper_bound, upper_bound


def losses(lost, won, size):
    return np.array([1.0] * lost + [-1.0] * won + [0.0] * (size - lost - won))


@pytest.mark.parametrize("size", [3, 30, 300])
@pytest.mark.parametrize("lost", [0, 1, 2])
def test_on_ties_and_failures_it_is_the_clopper_pearson_bound(size, lost):
    exact = stats.beta.ppf(1 - RISK, lost + 1, size - lost)
    allowed = 0.03 if size > 3 else 0.12
    assert upper_bound(losses(lost, 0, size), 1.0, RISK) == pytest.approx(exact, rel=allowed)


@pytest.mark.parametrize(("size", "most_missed"), [(30, 0.12), (100, 0.101)])
def test_it_misses_no_more_often_than_it_states_summed_over_every_outcome(size, most_missed):
    outcomes = [(x, y, size - x - y) for x in range(size + 1) for y in range(size + 1 - x)]
    bounds = np.array([upper_bound(losses(x, y, size), 1.0, RISK) for x, y, _ in outcomes])
    rates = [0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3]
    missed = [
        stats.multinomial.pmf(outcomes, size, [lose, win, 1 - lose - win])[
            bounds < lose - win
        ].sum()
        for lose in rates
        for win in rates
    ]
    assert 0.07 < max(missed) <= most_missed


@pytest.mark.parametrize("size", [10, 50])
@pytest.mark.parametrize("rare", [0.0, 0.05, 0.15])
def test_it_holds_for_grades_that_are_close_but_for_a_rare_collapse(size, rare):
    rng = np.random.default_rng(size)
    draws = np.where(rng.random((400, size)) < rare, 0.9, rng.normal(0, 0.05, (400, size)))
    assert np.mean([upper_bound(each, 1.0, RISK) < 0.9 * rare for each in draws]) <= RISK + 0.02


def test_grades_that_differ_little_are_settled_sooner_than_passes_and_fails():
    grades = np.resize([0.02, -0.02], 200)
    assert upper_bound(grades, 1.0, RISK) < 0.02 < upper_bound(losses(10, 10, 200), 1.0, RISK)


@pytest.mark.parametrize("seed", range(20))
def test_the_bound_is_above_the_mean_and_falls_with_more_data_or_more_risk(seed):
    rng = np.random.default_rng(seed)
    values = rng.choice([-1, -0.3, 0, 0, 0, 0.5, 1], rng.integers(1, 80))
    bound = upper_bound(values, 1.0, RISK)
    assert values.mean() - 1e-9 <= bound <= upper_bound(values, 1.0, RISK / 5) <= 1
    assert upper_bound(np.tile(values, 4), 1.0, RISK) <= bound + 1e-9
    assert upper_bound(values, 1.0, RISK, 4 * len(values)) == pytest.approx(
        upper_bound(np.tile(values, 4), 1.0, RISK)
    )


def test_a_bound_on_costs_holds_for_a_long_tail():
    draws = np.random.default_rng(0).lognormal(0, 1, (400, 30))
    assert np.mean([unbounded_upper_bound(each, RISK) < np.exp(0.5) for each in draws]) <= RISK


def test_the_size_to_settle_a_tie_is_where_the_bound_meets_the_tolerance():
    size = size_to_settle(np.zeros(30), 1.0, 0.02, RISK)
    assert upper_bound(np.zeros(size), 1.0, RISK) <= 0.02
    assert upper_bound(np.zeros(int(0.8 * size)), 1.0, RISK) > 0.02


def test_no_size_proves_a_tie_with_no_tolerance():
    assert size_to_settle(np.zeros(30), 1.0, 0.0, RISK) is None
