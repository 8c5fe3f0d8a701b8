from collections import Counter

import pytest
from scipy.special import bdtr, pdtrc

from pytest_agentopt.core.statistics import binomial_lower_tail, poisson_upper_tail
from pytest_agentopt.core.trial import End
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.wire.formats.base import Tokens
from tests.report.simulation import TWO_ROLES, call, chance, findings, partly_run, qa, said, search

AB = {"planner": ["a", "b", "c"], "solver": ["a", "b", "c"]}


def by_table(skills):
    return lambda combo, n: n % 20 < 20 * skills[combo["planner"] + combo["solver"]]


def test_one_role_matters_and_any_of_the_other_will_do():
    report = search(TWO_ROLES, qa, 100)
    [matters], [alike] = findings(report, "role_matters"), findings(report, "role_indifferent")
    assert matters.data == {
        "role": "solver",
        "better": "large",
        "worse": "small",
        "score_change": pytest.approx(0.4),
    }
    assert (alike.data["role"], alike.data["cheapest"]) == ("planner", "small")
    assert "- Any planner will do" in said(report)


def test_too_few_datapoints_do_not_show_that_any_will_do():
    assert not findings(search(TWO_ROLES, qa, 10), "role_indifferent")


def test_partners_that_always_fail_do_not_hide_a_roles_effect():
    skills = dict.fromkeys([p + s for p in "bc" for s in "abc"], 0) | {
        "aa": 0.9,
        "ab": 0.8,
        "ac": 0.8,
    }
    assert not findings(search(AB, by_table(skills), 40), "role_indifferent")


def test_combos_measured_on_easier_datapoints_do_not_look_better():
    run_on = {(p, s): 200 if p == "a" else 40 for p in "abc" for s in "abc"}
    report = partly_run(AB, lambda combo, n: n < 40 or n % 3 == 0, 200, run_on, ("a", "a"))
    assert not findings(report, "role_matters")


def test_the_best_combo_need_not_be_made_of_the_best_singles():
    skills = {"aa": 0.7, "ab": 0.6, "ac": 0.5, "ba": 0.6, "bb": 0.5, "bc": 0.1}
    skills |= {"ca": 0.5, "cb": 0.1, "cc": 0.95}
    [found] = findings(search(AB, by_table(skills), 200), "not_best_singles")
    assert found.data == {"combo": {"planner": "a", "solver": "a"}, "score_change": -0.25}


def test_the_best_solver_may_be_a_poor_planner():
    planners, solvers = {"a": 1, "b": 0.9, "c": 0.4}, {"a": 0.5, "b": 0.7, "c": 0.9}
    skills = {p + s: planners[p] * solvers[s] for p in "abc" for s in "abc"}
    report = search(AB, by_table(skills), 200)
    [found] = findings(report, "best_differs_by_role")
    assert "c leads as solver, but loses 50.0 points as planner" in found.text
    assert not findings(report, "not_best_singles")


@pytest.mark.parametrize("selector", ["brute_force", "arm_elimination", "auto"])
def test_combos_that_differ_only_by_chance_give_no_findings(selector):
    made = Counter()
    for seed in range(10):

        def agent(combo, number, seed=seed):
            roles = ["planner", "solver"][: 1 + (chance(seed, combo, number, "calls") < 0.6)]
            calls = tuple(call(role, combo[role]) for role in roles)
            return {"score": float(chance(seed, combo, number) < 0.6), "calls": calls}

        found = Digest(search(AB, agent, 50, selector=selector, seed=seed)).findings
        made.update(each.kind for each in found if not each.data.get("could_change"))
    del made["cost_of_pass"], made["cost_per_role"]
    assert made.total() <= 1, made


def test_a_planner_that_answers_by_itself_leaves_the_solver_idle():
    def agent(combo, number):
        alone = combo["planner"] == "c" and number > 0
        return {"score": 1.0, "calls": tuple(call(r, combo[r]) for r in list(AB)[: 2 - alone])}

    [found] = findings(search(AB, agent, 20), "role_rarely_called")
    assert found.text == "The solver is rarely called with planner=c: in 3 of 60 trials."


@pytest.mark.parametrize(
    "fields",
    [
        {"score": 1.0, "calls": (call("planner", "a"), call(None, "a"))},
        {"score": 0.0, "calls": (call("planner", "a"),), "end": End.AGENT_ERROR},
    ],
    ids=["a call of unknown role", "a crash before its turn"],
)
def test_a_role_is_not_idle_for_other_reasons(fields):
    assert not findings(search(AB, lambda *_: fields, 20), "role_rarely_called")


def test_costs_of_a_pass_and_of_each_role_and_the_prompt_cache():
    def agent(combo, number):
        calls = (
            call("planner", "a", 0.001, tokens=Tokens(1000, 10, cache_read=800)),
            call("solver", "a", 0.003, tokens=Tokens(1000, 10)),
            call(None, "judge", 0.5, purpose="judge", tokens=Tokens(9000, 1)),
        )
        return {"score": float(number % 2), "calls": calls}

    text = said(search({"planner": ["a"], "solver": ["a"]}, agent))
    assert "Cost of pass: $0.008 per correct answer." in text
    assert "Cost per role: solver $0.003 (75%), planner $0.001 (25%)." in text
    assert "prompt cache served 40% of input tokens" in text


def test_no_cost_finding_rests_on_an_unknown_cost():
    def agent(combo, number):
        return qa(combo, number) | ({} if number else {"cost_usd": None})

    kinds = {each.kind for each in Digest(search(TWO_ROLES, agent)).findings}
    assert not kinds & {"cost_of_pass", "cost_per_role", "call_cap"}


def test_a_cap_on_calls_says_what_it_saves_and_loses():
    def agent(combo, number):
        looping = number < 4
        calls = (call("solver", "a"),) * (20 if looping else 2)
        return {"score": float(not looping or number == 0), "calls": calls}

    [found] = findings(search({"solver": ["a"]}, agent), "call_cap")
    expected = {"calls": 2, "saving": 72 / 152, "score_change": -1 / 40, "stopped": 4}
    assert found.data == pytest.approx(expected)


@pytest.mark.parametrize(("end", "found"), [(End.WRONG, [["q7"]]), (End.PROVIDER_ERROR, [])])
def test_a_datapoint_that_every_combo_gets_wrong_is_named(end, found):
    def agent(combo, number):
        return {"score": 0.0, "end": end} if number == 7 else chance(combo, number) < 0.8

    every = findings(search(AB, agent), "unsolved_datapoints")
    assert [each.data["datapoints"] for each in every] == found


def test_a_miss_by_all_that_chance_explains_says_so_and_stays_out_of_the_terminal():
    report = search({"m": "abc"}, lambda combo, n: n != 7 and chance(combo, n) < 0.8)
    [found] = findings(report, "unsolved_datapoints")
    assert "just chance" in found.text
    assert "wrong label" not in said(report)


def test_more_datapoints_could_change_a_close_choice_but_not_a_clear_one():
    def finding(rival, **objective):
        def agent(combo, number):
            ours = combo["m"] == "a"
            return {"score": float(number < 80 if ours else number in rival), "cost_usd": 1 + ours}

        [found] = findings(search({"m": "ab"}, agent, 100, objective=objective), "more_datapoints")
        return found.data

    close = finding(range(10, 87))
    assert (close["could_change"], close["rival"]) == (True, {"m": "b"})
    assert 600 < close["needed"] < 1000
    assert finding(range(60)) == {"could_change": False}
    assert finding(range(60), tolerance=0.17)["could_change"]
    assert finding(range(60), min_score=0.78)["constraint"] == "min_score"


def test_on_a_tiny_dataset_a_tied_rival_is_the_doubt():
    report = search({"m": "abc"}, lambda combo, n: combo["m"] != "c" or n > 0, 3)
    [found] = findings(report, "more_datapoints")
    assert found.data["rival"] != {"m": "c"}


def test_tail_probabilities_match_scipys():
    for few, many in ((0, 8), (3, 60), (900, 2000)):
        assert binomial_lower_tail(few, many) == pytest.approx(bdtr(few, many, 0.5))
    for events, expected in ((1, 0.0), (1, 0.04), (5, 2.5), (900, 850)):
        assert poisson_upper_tail(events, expected) == pytest.approx(pdtrc(events - 1, expected))
