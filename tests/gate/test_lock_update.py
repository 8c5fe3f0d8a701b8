"""What a search or a rebase does to the lock entry."""

import subprocess
import sys
from dataclasses import replace

import pytest

from pytest_agentopt.core.trial import End, Ending
from pytest_agentopt.decision.result import Conclusion
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.locking.update import entry_after_search
from pytest_agentopt.gate.verdict import Cause
from pytest_agentopt.runtime.lockfile import PolicyRef
from tests.gate.scripted import (
    LOCK,
    OUTAGE,
    SKIP,
    causes,
    change,
    gate,
    lock,
    problem_of,
    rebased,
    search,
    searched,
    text,
    wrong_on,
)

PROBLEM = problem_of(40, models=["small", "medium", "large"])
MISSES = {"small": 16, "medium": 8, "large": 0}


def skilled(latency_s=1.0):
    return lambda n, job: {"score": float(n >= MISSES[job.combo[0]]), "latency_s": latency_s}


def test_the_winners_row_becomes_the_baseline_with_its_fallbacks():
    entry, notes = searched(PROBLEM, skilled())
    assert entry.combo == {"solver": "large"}
    assert entry.fallbacks == ({"solver": "medium"}, {"solver": "small"})
    assert notes == ["agentopt.lock.yaml: locked solver=large."]
    assert gate(PROBLEM, entry, skilled()).compared == 40


def test_a_search_that_finds_the_same_changes_nothing_whatever_its_seed_or_jitter():
    entry, _ = searched(PROBLEM, skilled())
    again, notes = searched(PROBLEM, skilled(1.1), entry, selector="arm_elimination", seed=3)
    assert again == entry
    assert "is unchanged" in notes[0]
    assert searched(PROBLEM, skilled(2.0), entry)[0] != entry


def test_a_new_candidate_can_become_a_fallback():
    entry, _ = searched(problem_of(40, models=["small", "large"]), skilled())
    again, notes = searched(PROBLEM, skilled(), entry)
    assert again.fallbacks[0] == {"solver": "medium"}
    assert notes[0] == "agentopt.lock.yaml: kept the locked combo."
    assert "failover changed" in notes[1]


def test_a_search_says_what_it_changes():
    before = replace(lock(PROBLEM, skilled()), policy=PolicyRef("router", "r.policy.json", "0"))
    entry, notes = searched(PROBLEM, skilled(), before)
    said = " ".join(notes)
    assert entry.policy is None
    assert "changed solver small -> large" in said
    assert "was 60.0% at $0.001 on 40 datapoints, and is 100.0%" in said
    assert "Unlocked the router" in said


@pytest.mark.parametrize("fields", [{"ending": Ending.BUDGET}, {"chosen": None}])
def test_an_unfinished_search_earns_no_entry(fields):
    result = replace(search(PROBLEM, skilled()), **fields)
    entry, (note,) = entry_after_search(Conclusion(result), None, lock_path=LOCK)
    assert entry is None
    assert "left as it was" in note


@pytest.mark.parametrize(
    ("count", "fields"), [(20, OUTAGE), (1, {"end": End.BROKEN, "score": None})]
)
def test_an_unsound_row_earns_no_entry(count, fields):
    result = search(PROBLEM, skilled())
    for trial in [each for each in result.table if each.combo == result.chosen][:count]:
        trial.end, trial.score = fields["end"], fields["score"]
    assert entry_after_search(Conclusion(result), None, lock_path=LOCK)[0] is None


def test_an_unknown_cost_is_locked_with_a_warning():
    entry, notes = searched(PROBLEM, lambda n, job: {"cost_usd": None})
    assert entry.baseline.samples[0].cost_usd is None
    assert "unknown in 40 of 40 trials" in notes[-1]


def test_a_rebase_shows_the_drop_that_it_accepts():
    verdict, entry = rebased(PROBLEM, wrong_on(range(20)), lock(PROBLEM))
    assert (verdict.passed, change(verdict, "score").change) == (True, -0.5)
    assert gate(PROBLEM, entry, wrong_on(range(20))).passed


def test_a_rebase_takes_new_latencies_but_not_jitter():
    entry = lock(PROBLEM, skilled())
    assert lock(PROBLEM, skilled(1.002), entry) == entry
    slower = lock(PROBLEM, skilled(1.1), entry)
    assert gate(PROBLEM, slower, skilled(1.1), max_latency_rise=0.0).passed


def test_a_rebase_measures_a_hand_written_combo_and_types_its_parameters():
    problem = replace(problem_of(5, models=["1", "2"]), values={("solver", "2"): 2})
    verdict, entry = rebased(
        problem, entry=LockEntry({"solver": "2"}, fallbacks=({"solver": "2"},))
    )
    assert (entry.typed(entry.combo), entry.fallbacks) == ({"solver": 2}, ())
    assert "on 5 of 5 datapoints: 100.0%" in text(verdict)


@pytest.mark.parametrize(
    ("problem", "agent", "cause"),
    [
        (PROBLEM, lambda n, job: OUTAGE if n % 4 else 1.0, Cause.OUTAGE),
        (PROBLEM, lambda n, job: SKIP, Cause.MISSING),
        (problem_of(40, min_score=0.9), wrong_on(range(5)), Cause.HARD_LIMIT),
        (replace(PROBLEM, deselected=frozenset(["q99"])), skilled(), Cause.UNFINISHED),
        (PROBLEM, lambda n, job: {"end": End.OUT_OF_BUDGET} if n > 30 else 1.0, Cause.UNFINISHED),
    ],
)
def test_a_rebase_accepts_no_unsound_run(problem, agent, cause):
    verdict, entry = rebased(problem, agent)
    assert (causes(verdict), entry) == ([cause], None)


@pytest.mark.parametrize("module", ["gate.run", "runner.session"])
def test_importing_it_does_not_slow_the_start_of_a_search(module):
    code = f"import sys, pytest_agentopt.{module}; print('scipy.special' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
