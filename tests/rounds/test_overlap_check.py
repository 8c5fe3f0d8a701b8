"""How often the check for shared state is right, on simulated agents."""

import random

import pytest

from pytest_agentopt.core.trial import End, Halt, Job, Trial
from pytest_agentopt.rounds.overlap import OverlapCheck

SEEDS = 200


def alarms(by_chance, by_overlapping):
    """The share of seeds that go serial, given the shares of trials that fail for each reason."""
    count = 0
    for seed in range(SEEDS):
        draw = random.Random(seed).random

        def run(job, playback=None, draw=draw):
            failed = draw() < by_chance or (not playback and draw() < by_overlapping)
            end = End.WRONG if failed else End.PASSED
            return Trial(job.combo, job.datapoint, end, float(not failed), added_usd=0.0)

        check = OverlapCheck(run)
        for job in (Job(("model",), f"q{number}") for number in range(60)):
            check.offer(job, run(job), [])
        try:
            check.run()
        except Halt:
            count += 1
    return count / SEEDS


@pytest.mark.parametrize(("share", "most"), [(0, 0), (0.01, 0.12), (0.1, 0.01), (0.5, 0.01)])
def test_chance_alone_seldom_makes_an_eval_serial(share, most):
    assert alarms(share, 0) <= most


@pytest.mark.parametrize(
    ("by_chance", "share", "least"), [(0, 0.05, 0.7), (0, 0.25, 0.99), (0.05, 0.6, 0.9)]
)
def test_overlapping_that_spoils_trials_is_found(by_chance, share, least):
    assert alarms(by_chance, share) >= least
