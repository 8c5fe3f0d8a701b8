"""Bounds, intervals and the frontier keep their promises."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentopt.core.statistics import amount_interval, p95, score_interval
from pytest_agentopt.core.summary import summarise
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.search.selectors.elimination.bounds import BettingBound, NormalBound
from tests.search.worlds import World, share


def ever_claimed(bound, population):
    """The share of 1,000 orders in which some look finds the mean to be above 0."""
    orders = np.random.default_rng(0).permuted(np.tile(population, (1000, 1)), axis=1)
    looks = [bound.above(orders[:, :width], 0.0) for width in range(4, len(population), 8)]
    return np.any(looks, axis=0).mean()


@pytest.mark.parametrize(
    "population",
    [[1.0, -1.0] * 50, [0.1] * 90 + [-0.9] * 10, [1.0, -1.0, 0.0, np.nan] * 25],
    ids=["even", "skewed", "with skips"],
)
def test_the_betting_bound_holds_under_repeated_looks_where_the_normal_one_does_not(population):
    assert ever_claimed(BettingBound(0.05, 100), population) <= 0.05
    assert ever_claimed(NormalBound(1.64, 100), population) > 0.05


def test_the_betting_bound_finds_a_real_lead():
    assert ever_claimed(BettingBound(0.05, 100), [1.0] * 30 + [-1.0] * 10 + [0.0] * 60) > 0.95


@pytest.mark.parametrize("selector", ["arm_elimination", "epsilon_lucb"])
def test_delta_is_reported_as_confidence_and_still_saves(selector):
    world = World.of(200, good=(share(0.8), 1), near=(share(0.7, 4), 1), poor=(share(0.1), 1))
    result = world.search(selector, {"delta": 0.05})
    assert (result.chosen, result.confidence) == (("good",), 0.95)
    assert world.paid_by_model["poor"] < 60


@pytest.mark.parametrize(
    ("method", "draw", "mean"),
    [
        (score_interval, lambda rng: (rng.random(20) < 0.93) * 1.0, 0.93),
        (score_interval, lambda rng: rng.beta(2, 1, 40), 2 / 3),
        (amount_interval, lambda rng: rng.lognormal(0, 0.7, 30), np.exp(0.7**2 / 2)),
    ],
)
def test_intervals_cover_the_mean_and_are_not_vacuous(method, draw, mean):
    rng = np.random.default_rng(0)
    lows, highs = np.array([method(x.tolist(), x.mean()) for x in map(draw, [rng] * 500)]).T
    assert ((lows <= mean) & (mean <= highs)).mean() > 0.92
    assert (highs - lows).mean() < 0.65 * mean


@settings(derandomize=True, max_examples=30, database=None)
@given(st.lists(st.floats(0, 100), min_size=1, max_size=30))
def test_p95_is_numpys(values):
    assert p95(values) == pytest.approx(np.percentile(values, 95))


def table_of(**rows):
    trials = (
        Trial((name,), str(number), End.PASSED, score, cost, latency)
        for name, (scores, cost, latency) in rows.items()
        for number, score in enumerate(scores)
    )
    return TrialTable(["model"], trials)


def frontier_of(**rows):
    return {each.combo[0] for each in summarise(table_of(**rows)) if each.pareto}


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=12))
def test_with_equal_rows_the_frontier_is_the_textbook_one(points):
    rows = {str(at): ([1 - a / 4] * 3, b, c) for at, (a, b, c) in enumerate(points)}
    undominated = {
        str(at)
        for at, point in enumerate(points)
        if not any(other != point and all(np.less_equal(other, point)) for other in points)
    }
    assert frontier_of(**rows) == undominated


def test_luck_on_a_few_datapoints_neither_earns_a_place_nor_takes_one():
    sound = ([1.0] * 80 + [0.0] * 20, 1.0, 1.0)
    assert frontier_of(sound=sound, lucky=([1.0] * 3, 2.0, 2.0)) == {"sound"}
    assert frontier_of(sound=sound, lucky=([1.0] * 3, 1.0, 1.0)) == {"sound"}
    assert frontier_of(sound=sound, lucky=([1.0] * 3, 0.5, 0.5)) == {"sound", "lucky"}
    assert frontier_of(sound=sound, proven=([1.0] * 40, 0.5, 0.5)) == {"proven"}


def test_an_unknown_cost_wins_no_place():
    assert frontier_of(priced=([1.0], 5.0, None), unpriced=([0.5], None, None)) == {"priced"}


def test_a_summary_counts_each_end_and_one_unknown_cost_makes_the_mean_unknown():
    ends = [(End.PASSED, 1.0, 1.0), (End.AGENT_ERROR, 0.0, None), (End.PROVIDER_ERROR, 0.0, 1.0)]
    ends += [(End.OVER_LIMIT, 0.0, 1.0), (End.SKIPPED, None, None)]
    trials = (Trial(("a",), str(number), *end, 2.0) for number, end in enumerate(ends))
    (line,) = summarise(TrialTable(["model"], trials))
    assert (line.trials, line.errors, line.provider_errors, line.skipped) == (4, 2, 1, 1)
    assert (line.score, line.cost_usd, line.cost_interval, line.latency_s) == (0.25, None, None, 2)


def test_repeats_that_agree_do_not_narrow_an_interval():
    world = World.of(a=(share(0.5), 1.0))
    once, thrice = (world.search("brute_force", repeats=count).combos[0] for count in (1, 3))
    assert (thrice.trials, thrice.score_interval) == (120, once.score_interval)
