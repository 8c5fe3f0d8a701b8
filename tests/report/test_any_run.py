"""A report comes after the money is spent, so no run may be odd enough to break one."""

import csv
import io
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentopt.core.calls import Refusal
from pytest_agentopt.core.trial import End
from pytest_agentopt.report.views import csv_table, page
from tests.report.simulation import as_json, call, run_of, search, shown

FINE = {"score": 1.0}
TRIALS = [
    FINE,
    {"score": 0.0},
    {"score": 0.4, "cost_usd": 0.0, "latency_s": 0.0},
    {"score": 1.0, "cost_usd": None, "latency_s": None},
    {"score": 1.0, "calls": (call("a", "x", 0.0), call(None, "y", None, tokens=None, rates=None))},
    {"score": 0.0, "calls": (call("a", "x", 3e-9, replayed=True),) * 9},
    {"score": 0.0, "end": End.AGENT_ERROR},
    {"score": 0.0, "end": End.PROVIDER_ERROR, "cost_usd": 0.0},
    {"end": End.SKIPPED, "cost_usd": None},
    {"end": End.UNGRADED},
    {"end": End.BROKEN, "cost_usd": None},
]
ENDINGS = [
    FINE,
    {"end": End.REFUSED, "refusal": Refusal("x", ("a",), "no such model")},
    {"end": End.REFUSED, "refusal": Refusal("judge", (), "bad key")},
    {"end": End.OUT_OF_BUDGET},
    {"end": End.INTERRUPTED},
]
OBJECTIVES = [{}, {"tolerance": 0.2}, {"max_cost": 0.001}, {"cost_weight": 9, "latency_weight": 1}]


# The collector may come upon an earlier test's sockets at any time.
@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    sizes=st.lists(st.integers(1, 3), min_size=1, max_size=3),
    datapoints=st.sampled_from([1, 2, 12, 30]),
    kinds=st.lists(st.sampled_from(TRIALS), min_size=1, max_size=4),
    ending=st.sampled_from(ENDINGS),
    selector=st.sampled_from(["brute_force", "arm_elimination", "auto"]),
    objective=st.sampled_from(OBJECTIVES),
    seed=st.integers(0, 40),
)
def test_every_view_shows_any_run(sizes, datapoints, kinds, ending, selector, objective, seed):
    rng, trials = random.Random(seed), iter(range(10**6))
    report = search(
        {role: "xyz"[:size] for role, size in zip("abc", sizes, strict=False)},
        lambda *_: ending if next(trials) == seed else rng.choice(kinds),
        datapoints,
        selector=selector,
        objective=objective,
        repeats=1 + seed % 2,
        locked=dict.fromkeys("abc"[: len(sizes)], "y") if seed % 3 else None,
    )
    text = shown(report)
    assert not {"nan", "inf", "None", "nan%", "$nan"} & set(text.replace(",", " ").split())
    assert max(map(len, text.splitlines())) <= 100
    [entry] = as_json(report)["evals"]
    rows = list(csv.DictReader(io.StringIO(csv_table.render(run_of(report)))))
    assert entry["trials"] == sum(bool(row["score"]) for row in rows)
    assert entry["trials"] == sum(combo["trials"] for combo in entry["combos"])
    assert (entry["chosen"] is None) == ("No winner" in page.render(run_of(report)))
