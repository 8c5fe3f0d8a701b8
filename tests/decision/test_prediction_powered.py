"""The corrected estimate, on simulated graders whose errors depend on the model."""

import numpy as np
import pytest

from pytest_agentopt.decision.prediction_powered import estimate


@pytest.mark.parametrize("pairs", [15, 60])
@pytest.mark.parametrize(("misses_old", "misses_new"), [(0.02, 0.02), (0.05, 0.6), (0.5, 0.5)])
def test_it_is_unbiased_and_its_interval_covers(pairs, misses_old, misses_new):
    rng, size, found = np.random.default_rng(pairs), 300, []
    for _ in range(400):
        is_open = rng.random(size) < 0.5
        old, new = rng.random((2, size)) < [[0.8], [0.6]]
        graded = [x ^ (rng.random(size) < y) for x, y in ((old, misses_old), (new, misses_new))]
        by_people = (1.0 * old - new) * is_open
        by_people[rng.permutation(np.flatnonzero(is_open))[pairs:]] = np.nan
        found.append(estimate((1.0 * graded[0] - graded[1]) * is_open, by_people, is_open))
    assert np.mean([each.mean for each in found]) == pytest.approx(0.1, abs=0.01)
    assert np.mean([abs(each.mean - 0.1) <= each.margin(0.025) for each in found]) >= 0.92


def test_labels_that_all_agree_still_leave_room_for_a_loss():
    by_people = np.r_[np.zeros(30), np.full(970, np.nan)]
    assert estimate(np.zeros(1000), by_people, np.ones(1000, bool)).margin(0.1) > 0.07
