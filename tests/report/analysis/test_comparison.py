import numpy as np
import pytest

from pytest_agentopt.core.statistics import score_change_interval
from pytest_agentopt.report.analysis.brute_force import brute_force_usd, predicted_cost_usd
from pytest_agentopt.report.analysis.comparison import compare
from pytest_agentopt.report.analysis.digest import Digest
from tests.report.simulation import call, gate, partly_run, said, search


def priced(scores):
    def agent(combo, number):
        cost = {"dear": 0.01, "cheap": 0.001, "cheapest": 0.0001}[combo["m"]]
        return {"score": float(scores[combo["m"]](number)), "cost_usd": cost}

    return agent


def test_the_cheapest_tie_is_found_by_pairing():
    # Unpaired, 60% and 54% on 200 datapoints would overlap.
    scores = {"dear": lambda n: n < 120, "cheap": lambda n: n < 118, "cheapest": lambda n: n < 108}
    report = search({"m": list(scores)}, priced(scores), 200)
    assert Digest(report).tie.combo == ("cheap",)
    assert "told from the best: m=cheap 10x cheaper, -1.0 points" in said(report)


@pytest.mark.parametrize(("datapoints", "ties"), [(12, False), (60, True)])
def test_a_thin_combo_ties_on_evidence_and_not_for_want_of_it(datapoints, ties):
    agent = priced({"dear": lambda n: n % 4 > 0, "cheap": lambda n: n % 4 > 0})
    run_on = {("dear",): 200, ("cheap",): datapoints}
    report = partly_run({"m": ["dear", "cheap"]}, agent, 200, run_on, ("dear",))
    assert (Digest(report).tie is not None) == ties
    assert ("1 had too few trials to tell" in said(report)) != ties


def test_a_tiny_dataset_does_not_make_a_far_worse_combo_a_tie():
    report = search(
        {"m": ["dear", "cheap"]}, priced({"dear": lambda n: n < 5, "cheap": lambda n: n < 3}), 6
    )
    assert "match the best: none found, though 1 had too few trials to tell" in said(report)


def test_a_small_but_steady_gap_in_grades_is_told_apart():
    agent = priced({"dear": lambda n: 0.9, "cheap": lambda n: 0.88})
    assert Digest(search({"m": ["dear", "cheap"]}, agent, 20)).tie is None


def test_a_tie_that_breaks_a_constraint_says_so():
    agent = priced({"dear": lambda n: n < 90, "cheap": lambda n: n < 89})
    report = search({"m": ["dear", "cheap"]}, agent, 100, objective={"min_score": 0.9})
    assert "it misses min_score" in said(report)


def test_scores_are_not_compared_on_a_handful_of_datapoints():
    agent = priced({"cheap": lambda n: 1, "dear": lambda n: n})
    report = partly_run(
        {"m": ["dear", "cheap"]}, agent, 99, {("cheap",): 99, ("dear",): 2}, ("cheap",)
    )
    assert "about 10x cheaper, on 2 shared datapoints, too few to compare scores" in said(report)


def test_under_a_tolerance_the_best_is_not_the_chosen():
    agent = priced({"dear": lambda n: n < 90, "cheap": lambda n: n < 89})
    tie = Digest(search({"m": ["dear", "cheap"]}, agent, 100, objective={"tolerance": 0.05})).tie
    assert (tie.combo, tie.other) == (("cheap",), ("dear",))


@pytest.mark.parametrize("size", [8, 30, 200])
@pytest.mark.parametrize(("worse", "better"), [(0.15, 0.15), (0.1, 0.0), (0.02, 0.01)])
def test_paired_intervals_cover_the_truth(size, worse, better):
    rng = np.random.default_rng(0)
    samples = rng.choice([-1.0, 0.0, 1.0], (500, size), p=[worse, 1 - worse - better, better])
    covered = [low <= better - worse <= high for low, high in map(score_change_interval, samples)]
    assert np.mean(covered) >= 0.92


PRICES = {"a": 1.0, "b": 10.0, "c": 100.0}
GRID = {"planner": list(PRICES), "solver": list(PRICES)}


def by_price(combo, number):
    """The first ten datapoints are five times as long as the rest."""
    cost = (PRICES[combo["planner"]] + 3 * PRICES[combo["solver"]]) * (5 if number < 10 else 1)
    return {"score": 1.0, "cost_usd": cost / 1e4}


@pytest.mark.parametrize(
    ("thin", "list_prices"),
    [
        ([(p, s) for p in "abc" for s in "abc"], {}),
        ([("a", "b"), ("a", "c"), ("b", "a"), ("c", "a"), ("b", "b")], {}),
        ([("a", "b"), ("b", "a"), ("b", "b")], PRICES),
    ],
    ids=["thin", "some unrun", "dearest model unrun"],
)
def test_brute_forces_estimate_is_fair(thin, list_prices):
    run_on = dict.fromkeys(thin, 10) | {("a", "a"): 100}
    report = partly_run(GRID, by_price, 100, run_on, ("a", "a"), list_prices=list_prices)
    truth = search(GRID, by_price, 100).spent_usd
    assert brute_force_usd(report.search) == pytest.approx(truth, rel=0.25)


def test_brute_force_pays_for_judges_and_is_not_helped_by_the_cache():
    calls = (call("m", "m", 0.001, replayed=True), call(None, "j", 0.004, purpose="judge"))
    run_on = {("x",): 50, ("y",): 10}
    report = partly_run({"m": "xy"}, lambda *_: {"score": 1.0, "calls": calls}, 50, run_on, ("x",))
    assert "Brute force would cost about $0.50 (100 trials): this run saved 40%" in said(report)


def test_brute_forces_cost_is_unknown_if_a_combos_is():
    def agent(combo, number):
        return {"score": 1.0, "cost_usd": 0.01 if combo["m"] == "x" else None}

    report = partly_run({"m": "xy"}, agent, 50, {("x",): 50, ("y",): 2}, ("x",))
    assert brute_force_usd(report.search) is None


def test_the_saving_against_an_unrun_dearest_combo_is_called_an_estimate():
    run_on = dict.fromkeys([("a", "a"), ("a", "c"), ("c", "a")], 20)
    report = partly_run(GRID, by_price, 20, run_on, ("a", "a"), list_prices=PRICES)
    assert predicted_cost_usd(report.search, ("c", "c")) == pytest.approx(0.12, rel=0.05)
    assert "x cheaper, an estimate, as that combo was not run" in said(report)


def test_a_gate_and_a_search_give_one_interval_on_the_same_changes():
    def old(combo, number):
        return {"score": float(number % 3 > 0)}

    def new(combo, number):
        return {"score": float(number % 4 > 1)}

    gated = gate(old, new, datapoints=24).verdict.changes[0]
    both = search(
        {"solver": ["old", "new"]}, lambda c, n: (new if "new" in str(c) else old)(c, n), 24
    )

    compared = compare(Digest(both).rows, ("new",), ("old",))
    assert gated.interval == pytest.approx(compared.score_interval)
