"""benchmarks/production.py measures these rates more closely."""

import numpy as np

from pytest_agentopt.decision.canary import BlockLosses, CanaryTest


def judged(arms, scores):
    units = zip(arms.tolist(), scores.tolist(), strict=True)
    return CanaryTest(BlockLosses.of(units), BlockLosses({}), 0.05)


def first_advice(seed, loss):
    rng = np.random.default_rng(seed)
    arms = rng.random(3000) < 0.5
    scores = rng.random(3000) < 0.8 - loss * arms
    looks = (judged(arms[:end], scores[:end]).advice for end in range(300, 3001, 300))
    return next((each for each in looks if each != "wait"), "wait")


def test_looking_again_and_again_keeps_the_error_rates():
    worse, equal, past = ([first_advice(x, loss) for x in range(40)] for loss in (0.1, 0, 0.051))
    assert worse.count("roll back") >= 38
    assert equal.count("roll back") <= 2 < 24 <= equal.count("promote")
    assert past.count("promote") <= 4


def test_harder_traffic_after_the_share_grew_is_no_loss():
    rng = np.random.default_rng(0)
    arms = rng.random(8000) < np.repeat([0.1, 0.9], 4000)
    scores = rng.random(8000) < np.repeat([0.9, 0.6], 4000)
    assert scores[~arms].mean() - scores[arms].mean() > 0.2
    assert abs(judged(arms, scores).scores.mean) < 0.04


def test_the_forecast_is_near_what_equal_combos_need():
    empty = CanaryTest(BlockLosses({}), BlockLosses({}), 0.05)
    assert (empty.advice, empty.worst_loss) == ("wait", 1)
    assert 1000 < empty.tasks_needed(0, 0.5) < 2500 < empty.tasks_needed(0, 0.1)
    assert CanaryTest(BlockLosses({0.0: 50}), BlockLosses({}), 0.0).tasks_needed(400, 0.5) is None
