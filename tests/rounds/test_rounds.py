"""The rules for retries, refusals and outages, whatever runs the trials."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentopt.core.problem import Space
from pytest_agentopt.core.trial import Cell, End, Ending, Halt, Job, Trial
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runner.collect.trial_ids import parse_trial_id, trial_id

SPACE = Space({"solver": ["a", "b", "c"]})
CELLS = [Cell(combo, f"q{n}") for n in range(50) for combo in SPACE.combos]


def rounds_with(fails, width=1, seed=0):
    """Finishes its window of jobs in a random order. Each try costs 1."""
    shuffle, tries = random.Random(seed), []

    def execute(jobs, record):
        flying = []
        while True:
            while len(flying) < width and (job := next(jobs, None)):
                flying.append(job)
            if not flying:
                return
            job = flying.pop(shuffle.randrange(len(flying)))
            tries.append(job)
            end = End.PROVIDER_ERROR if fails(job, len(tries)) else End.PASSED
            record(job, Trial(job.combo, job.datapoint, end, float(end is End.PASSED), spent_usd=1))

    return Rounds(SPACE, execute, pause=lambda seconds: None), tries


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(1, 40), st.integers(0, 100), st.integers(0, 19))
def test_a_burst_of_failures_loses_no_trial_and_no_dollar(width, start, extra):
    rounds, tries = rounds_with(lambda job, nth: start < nth <= start + 20 + extra, width, start)
    trials = rounds.run(CELLS, "search")
    assert [Cell(trial.combo, trial.datapoint) for trial in trials] == CELLS
    assert rounds.spent_usd == sum(trial.spent_usd for trial in trials) == len(tries)


def test_an_outage_halts_instead_of_scoring_everything_zero():
    rounds, tries = rounds_with(lambda job, nth: nth > 30)
    with pytest.raises(Halt) as halt:
        rounds.run(CELLS, "search")
    assert halt.value.ending is Ending.OUTAGE
    assert len(tries) == 30 + 20 * 3


def test_one_failing_candidate_is_no_outage():
    rounds, _ = rounds_with(lambda job, nth: job.combo == ("a",))
    trials = rounds.run(sorted(CELLS), "search")
    assert sum(trial.score for trial in trials) == 100


names = st.lists(st.text(min_size=1, max_size=100), min_size=1, max_size=3, unique=True)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(names, names, names, st.integers(0, 3))
def test_any_trial_is_found_by_its_id(planners, solvers, datapoints, repeat):
    space = Space({"planner": planners, "solver": solvers})
    job = Job(space.combos[-1], datapoints[-1], repeat)
    assert parse_trial_id(trial_id(space, job), space, datapoints) == job
