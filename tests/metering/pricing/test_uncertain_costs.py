"""Decisions and budgets where a cost is known only within bounds, or a call is not seen."""

import sqlite3
from contextlib import closing

import pytest
import yaml

from pytest_agentopt import replay
from tests.support.project import by_skill, question_number, said
from tests.support.provider import Reply

RETRYING = """
import httpx2, os
client = httpx2.Client(verify=False)

def ask(model, prompt):
    body = {{"model": model, "messages": [{{"role": "user", "content": prompt}}]}}
    for _ in range(2):
        try:
            reply = client.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
            return reply.json()["choices"][0]["message"]["content"]
        except httpx2.TransportError:
            pass

@pytest.mark.agentopt(models={{"solver": {models}}}, dataset="qa.jsonl", {arguments})
def test_qa(combo, datapoint):
    assert ask(combo["solver"], datapoint["question"]) == datapoint["answer"]
"""
FRESH_GATE = ("--agentopt-gate", "--agentopt-cache=refresh", "--agentopt-json=out.json")


def retrying(project, arguments="", models=("small", "large")):
    project.evals(RETRYING.format(models=list(models), arguments=arguments))


def cut_once(project, numbers, tokens=1000):
    """Every model is always right, but small's first reply to each of these is cut."""
    left = set(numbers)

    def script(request):
        number = question_number(request)
        cut = request.model == "small" and number in left
        left.difference_update([number] if cut else [])
        return Reply(f"answer {number}", cut=cut, input_tokens=tokens)

    project.provider.script = script


def causes(project):
    return [reason["cause"] for reason in project.result["verdict"]["reasons"]]


@pytest.mark.parametrize("selector", ["brute_force", "auto"])
@pytest.mark.parametrize("objective", ["", "tolerance=0.02", "max_cost=0.01"])
def test_one_cut_reply_does_not_hand_the_win_to_a_dearer_model(project, selector, objective):
    retrying(project, objective)
    cut_once(project, [3])

    result = project.search(selector=selector)

    low, high = project.combos["small"]["cost_bounds"]
    assert project.lock["evals"]["test_qa"]["combo"] == {"solver": "small"}
    assert project.combos["small"]["cost_usd"] is None
    assert low <= 0.0011 <= high < 0.002
    assert "$0.001 to $0.00142" in said(result)


def test_a_saving_that_has_bounds_is_given_at_its_least(project):
    retrying(project)
    cut_once(project, [3])
    result = project.search("-v")
    ratio = project.combos["large"]["cost_usd"] / project.combos["small"]["cost_bounds"][1]
    assert f"at least {ratio:.0f}x cheaper" in said(result)


def test_bounds_go_through_the_trial_table_and_the_lockfile(project):
    retrying(project)
    cut_once(project, [3])
    project.search()
    assert replay("out.csv", selector="brute_force", tolerance=0.02).chosen == {"solver": "small"}
    assert list(project.lock["baselines"]["test_qa"]["cost_bounds"]) == ["q3"]
    cut_once(project, [5])
    assert project.run(*FRESH_GATE).ret == 0

    lock = project.lock
    lock["baselines"]["test_qa"]["cost_bounds"]["q3"] = "2 to 1"
    project.write("agentopt.lock.yaml", yaml.safe_dump(lock))
    assert "LOW to HIGH" in said(project.run(*FRESH_GATE))


def test_a_choice_that_depends_on_the_bounds_is_not_made(project):
    retrying(project, "tolerance=0.02, prices={'large': {'input': 2, 'output': 0}}")
    cut_once(project, range(10))
    result = project.search()
    assert (result.ret, project.result["chosen"]) == (1, None)
    assert "solver=small costs $0.001 to" in project.result["why"]


def test_a_tie_that_the_bounds_leave_open_goes_to_the_cheapest_at_worst(project):
    retrying(project, "prices={'large': {'input': 2, 'output': 0}}")
    cut_once(project, range(10))
    project.search()
    assert project.result["chosen"] == {"solver": "large"}


@pytest.mark.parametrize(
    ("cuts", "tokens", "limit", "expected"),
    [
        (1, 1000, "", []),
        (1, 2000, "", ["regression"]),
        (20, 2000, "", ["regression"]),
        (20, 1000, "", ["unknown_cost"]),
        (1, 1000, "max_cost=0.0011", ["unknown_cost"]),
    ],
)
def test_a_verdict_stands_only_across_the_bounds(project, cuts, tokens, limit, expected):
    project.dataset(20)
    retrying(project, limit, ["small"])
    cut_once(project, [])
    project.search()
    cut_once(project, range(cuts), tokens)
    project.run(*FRESH_GATE)
    assert causes(project) == expected


def test_a_failed_try_that_may_have_been_billed_is_reported(project):
    project.qa("prices={'small': {'input': 1, 'output': 0}}")
    cut_once(project, [3])
    result = project.search()
    assert project.result["unpriced_calls"] == 1
    assert "Spent at least" in said(result)


UNSEEN = """
import json, os, subprocess, sys, urllib.request

def by_urllib(model, prompt):
    body = json.dumps({{"model": model, "messages": [{{"content": prompt}}]}}).encode()
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).close()

def in_a_child(model, prompt):
    subprocess.run([sys.executable, "-S", "-c", "pass"])

@pytest.mark.agentopt(models={{"planner": ["medium"], "solver": ["small", "large"]}}, dataset="qa.jsonl")
def test_qa(combo, datapoint, trial):
    plan, solve, question = combo["planner"], combo["solver"], datapoint["question"]
    {body}
"""  # noqa: E501


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("pass", "no model call was seen"),
        ("solve == 'small' and (ask(plan, question), ask(solve, question))", "no model call"),
        ("ask(plan, question), by_urllib(solve, question)", "are not metered"),
        ("ask(plan, question), in_a_child(solve, question)", "children=True"),
    ],
)
def test_a_budgeted_run_stops_soon_when_calls_go_unseen(project, body, why):
    project.evals(UNSEEN.format(body=body))
    result = project.search("--agentopt-budget=100")
    assert (result.ret, project.result["ending"]) == (1, "budget")
    assert why in said(result).partition("the budget cannot be held")[2][:200]
    assert project.result["trials"] <= 10
    assert not project.lock_path.exists()


@pytest.mark.parametrize(
    "body",
    [
        "trial.add_cost(0)",
        "ask(plan, question), by_urllib(solve, question), trial.add_cost(0.1)",
        "question[-1] in '135' and ask(solve, question)",
        "ask(plan, question), ask(solve, question), in_a_child(solve, question)",
    ],
)
def test_a_budgeted_run_goes_on_when_its_spend_is_accounted_for(project, body):
    project.evals(UNSEEN.format(body=body))
    project.search("--agentopt-budget=100")
    assert project.result["ending"] == "complete"


@pytest.mark.parametrize("kept", [True, False], ids=["this release's store", "an older store"])
def test_an_estimate_from_stored_trials_includes_judges(project, kept):
    project.provider.script = by_skill
    project.evals("""
    @pytest.mark.agentopt(models={"solver": ["small", "medium"]}, dataset="qa.jsonl")
    def test_qa(combo, datapoint, trial):
        ask(combo["solver"], datapoint["question"])
        with trial.judge():
            ask("large", combo["solver"] + datapoint["question"])
            trial.add_cost(0.5)
    """)
    project.search()
    bill, requests = project.json["spent_usd"], len(project.provider.requests)
    if not kept:
        with closing(sqlite3.connect(project.path / ".agentopt/store.sqlite3")) as store:
            store.execute("DROP TABLE grading")
    project.search("--agentopt-estimate")
    assert project.result["estimate"]["cost_usd"] == pytest.approx(bill)
    assert len(project.provider.requests) == requests
