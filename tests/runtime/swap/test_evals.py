"""Evals of agents that name their own models."""

import json

import pytest
import requests

from pytest_agentopt import AgentoptError, apply, load_policy
from tests.support.project import LIGHT_AGENT, by_skill, said
from tests.support.provider import Provider
from tests.support.unedited import TWO_STEPS, UNEDITED, gate, write

OTHER_KEY = "sk-other-fedcba9876543210"
BOTH = 'models={"planner": MODELS, "solver": MODELS}, '
BY_CALLER = 'swap={"planner": {"caller": "plan"}, "solver": {"caller": "solve"}}'


def test_a_lockfile_is_version_2_only_while_it_needs_to_be(project):
    write(project, BOTH + BY_CALLER)
    project.search()
    assert project.lock["version"] == 2
    project.qa()
    project.search()
    assert project.lock["version"] == 1
    assert "swap" not in project.lock["evals"]["test_qa"]


@pytest.mark.parametrize("options", [[], ["--agentopt-concurrency=4"], ["-n2"]], ids=str)
def test_each_role_gets_its_candidate_and_its_calls(project, options):
    project.pytester.makepyfile(agent=LIGHT_AGENT)
    in_a_pool = "__import__('concurrent.futures').futures.ThreadPoolExecutor().submit"
    write(
        project,
        BOTH + BY_CALLER,
        TWO_STEPS.replace("plan(question)", f"{in_a_pool}(plan, question).result()"),
    )
    assert project.switch(*options).ret == 0
    assert project.served == {"planner": "small", "solver": "large"}
    assert project.combos["medium+small"]["score"] == 0.5
    assert project.combos["medium+small"]["cost_usd"] == pytest.approx(0.011)
    assert project.json["spent_usd"] == pytest.approx(project.bill)
    [by_role] = [x["cost_usd"] for x in project.result["findings"] if x["kind"] == "cost_per_role"]
    assert by_role == pytest.approx({"planner": 0.1, "solver": 0.1})


def test_judges_and_unmatched_calls_go_as_written(project):
    body = f"""{TWO_STEPS.partition(";")[0]}; solve(question)
    with trial.judge():
        solve(f"judge {{question}}")"""
    write(project, 'models={"solver": ["small"]}, swap={"solver": {"caller": "solve"}}', body)
    assert project.search().ret == 0
    sent = {(each.prompt.split()[0], each.model) for each in project.provider.requests}
    as_it_stands = {("plan", "large"), ("question", "large"), ("judge", "large")}
    assert sent == {("question", "small"), *as_it_stands}


def test_one_role_may_be_swapped_and_another_taken_from_the_combo(project):
    arguments = BOTH + 'swap={"planner": {"caller": "plan"}}'
    body = TWO_STEPS.replace("solve(", 'ask(combo["solver"], ')
    project.evals(UNEDITED.format(arguments=arguments, body=body).replace("trial)", "combo)"))
    assert project.search().ret == 0
    assert project.result["chosen"] == {"planner": "small", "solver": "large"}
    assert not project.result["troubles"]


def test_a_child_process_is_swapped(project):
    project.pytester.makepyfile(agent=LIGHT_AGENT)
    project.dataset(2)
    child = 'f\'import agent; agent.ask("large", "{question}")\''
    body = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child}], check=True)"
    write(project, 'models={"solver": ["small"]}, swap=True', body)
    assert "set children=True" in said(project.search())
    project.provider.requests.clear()
    write(project, 'models={"solver": ["small"]}, swap=True, children=True', body)
    assert project.search().ret == 0
    assert [each.model for each in project.provider.requests] == ["small"] * 2 + ["large"] * 2
    assert project.lock["evals"]["test_qa"]["children"] is True


def test_an_agent_that_already_calls_apply_is_searched_all_the_same(project):
    body = f'with apply("test_qa"): {TWO_STEPS}'
    for objective, chosen in (("max_cost=0.01", "small"), ("min_score=0.85", "large")):
        write(project, f'models={{"solver": MODELS}}, swap=True, {objective}', body)
        assert project.search().ret == 0
        assert project.served == {"solver": chosen}


def test_a_role_that_matches_no_call_locks_nothing_and_fails_a_gate(project):
    write(project, BOTH + BY_CALLER.replace('"plan"', '"planning"'))
    result = project.search()
    assert (result.ret, project.lock_path.exists()) == (1, False)
    assert 'No call matched planner: {"caller": "planning"}' in said(result)
    assert "children" not in said(result).partition("No call matched")[2]
    assert "90 x [model 'large', caller 'agent.ask < test_evals.plan < " in said(result)

    write(project, BOTH + BY_CALLER)
    project.search()
    write(project, BOTH + BY_CALLER, TWO_STEPS.replace("plan(", 'ask("small", '))
    assert "No call matched planner" in said(gate(project))
    assert not project.result["passed"]


def test_a_call_of_two_roles_stops_the_run_before_it_is_sent(project):
    write(project, BOTH + BY_CALLER.replace('"caller": "solve"', '"model": "large"'))
    result = project.search()
    assert (result.ret, project.lock_path.exists(), project.bill) == (1, False, 0)
    assert "matches both 'planner' and 'solver'" in said(result)
    assert "The calls seen: 1 x [model 'large'" in said(result)


def test_a_request_that_cannot_be_signed_again_stops_the_run_before_it_spends(project):
    body = """import agent
    signed = {"authorization": "HMAC Signature=1f"}
    agent.client().chat.completions.create(model="small", messages=[], extra_headers=signed)"""
    write(project, 'models={"solver": MODELS}, swap=True', body)
    result = project.search()
    assert (result.ret, project.provider.requests) == (1, [])
    assert "is signed, and not by botocore" in said(result)


def test_a_candidate_elsewhere_needs_its_key_first_and_stores_none(project, monkeypatch):
    with Provider(by_skill) as other:
        model = f'Model("medium", base_url="{other.url}", key_env="OTHER")'
        write(project, f'models={{"solver": ["small", {model}]}}, swap=True, max_cost=0.05')
        result = project.search()
        assert "OTHER is not set" in said(result)
        assert not project.provider.requests
        monkeypatch.setenv("OTHER", OTHER_KEY)
        assert project.search("--agentopt-html=out.html").ret == 0
    assert {each.headers["authorization"] for each in other.requests} == {f"Bearer {OTHER_KEY}"}
    assert project.result["chosen"] == {"solver": "medium"}
    files = (each for each in project.path.rglob("*") if each.is_file())
    assert not any(OTHER_KEY.encode() in each.read_bytes() for each in files)
    monkeypatch.delenv("OTHER")
    assert gate(project, "--agentopt-cache=only").ret == 0
    assert "OTHER is not set" in said(gate(project))


WORKER = """
import queue, threading
jobs, started = queue.Queue(), []
def work():
    while True:
        question, replies = jobs.get()
        replies.put(solve(question))
def answer(question):
    started or started.append(threading.Thread(target=work, daemon=True).start())
    jobs.put((question, replies := queue.Queue()))
    return replies.get()
"""


def test_a_search_through_a_long_lived_worker_locks_nothing_and_names_the_cause(project):
    source = UNEDITED.format(
        arguments='models={"solver": MODELS}, swap=True', body="answer(question)"
    )
    project.evals(source + WORKER)
    result = project.search()
    assert (result.ret, project.lock_path.exists()) == (1, False)
    assert "outlives the trial that started it, such as a queue's worker" in said(result)


def test_per_step_candidates_are_searched_reported_locked_and_gated(project):
    candidates = 'Escalate("small", "large", after=1), Draft("small", "large", ["refnd"], True)'
    write(project, f'models={{"solver": ["small", "large", {candidates}]}}, swap=True')
    output = said(project.switch("-v", "--agentopt-html=out.html", "--agentopt-markdown=out.md"))
    assert project.served == {"solver": "escalate(small,large,after=1)"}
    escalate, draft = project.result["per_step"]
    assert (escalate["escalated"], escalate["steps"], draft["redone"]) == (1, 20, 1)
    shares = [[x["step_share"], x["cost_share"]] for y in (escalate, draft) for x in y["models"]]
    expected = [[0.5, 1 / 101], [0.5, 100 / 101], [0, 1 / 101], [1, 100 / 101]]
    assert shares == [pytest.approx(each) for each in expected]
    assert "escalated in 100% of 10 trials: small 50% of steps, 1% of dollars; large 50%" in output
    assert "No call offered the risky tool 'refnd'" in output
    for file in ("out.html", "out.md"):
        assert "of 20 steps" in (project.path / file).read_text(encoding="utf-8")
    assert "escalated in 100%" in said(gate(project))
    # The draft needs both of the chosen candidate's models, so it would fail whenever that does.
    fallbacks = project.lock["evals"]["test_qa"]["fallbacks"]
    assert fallbacks == [{"solver": "large"}, {"solver": "small"}]


def test_when_is_given_again_in_production(project):
    project.pytester.makepyfile(agent=LIGHT_AGENT)
    late = 'Escalate("small", "large", when=lambda step: "plan" not in str(step.messages))'
    write(project, f'models={{"solver": {{"late": {late}}}}}, swap=True')
    assert project.switch("-n1").ret == 0
    assert project.combos["late"]["cost_usd"] == pytest.approx(0.101)
    with pytest.raises(AgentoptError, match="when="), apply("test_qa"):
        pass
    write(project, 'models={"solver": [Escalate("a", "b", when=lambda step: 1 / 0)]}, swap=True')
    assert "when raised ZeroDivisionError" in said(project.search())


def test_a_gate_fails_while_production_would_serve_another_swap(project):
    marker = 'models={{"solver": {{"own": Model("large", body={}), {}}}}}, swap=True'
    write(project, marker.format({"seed": 1}, ""))
    project.search()
    lock = project.lock
    lock["evals"]["test_qa"]["combo"] = {"solver": "own"}
    project.write("agentopt.lock.yaml", json.dumps(lock))
    project.run("--agentopt-rebase")
    write(project, marker.format({"seed": 1}, '"new": "small"'))
    assert gate(project).ret == 0
    assert "is not the lockfile's" not in said(gate(project, "--agentopt-combo=solver=new"))
    write(project, marker.format({"seed": 2}, ""))
    assert "The swap of solver is not the lockfile's" in said(gate(project))
    assert project.run("--agentopt-rebase").ret == gate(project).ret == 0
    assert '"seed": 2' in json.dumps(project.lock["evals"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (BOTH + "swap=True", "swap=True is for one role"),
        ("swap=True", "models has 0"),
        (BOTH + 'swap={"solvr": True}', "Did you mean 'solver'"),
        (BOTH + 'swap={"solver": "You solve"}', "give a mapping such as"),
        (BOTH + 'swap={"solver": {"tools": "x"}}', "Did you mean 'tool'"),
        (BOTH + 'swap={"solver": {"system": " "}}', "system takes text"),
        (BOTH + 'swap={"solver": True, "planner": {"tool": "x"}}', "would also be one of 'solver'"),
        (BOTH + 'swap={"solver": True}', "every planner would score the same"),
        ('models={"solver": [Model("a")]}', "'solver' must be in swap"),
        ('models={"solver": {"a": object()}}, swap=True', "not object"),
        ('models={"solver": ["a", Model("a", body={"n": 1})]}, swap=True', "label them"),
    ],
)
def test_a_bad_swap_is_refused_before_spending(project, arguments, message):
    write(project, arguments)
    assert message in said(project.search())
    assert not project.provider.requests


def test_a_router_is_fitted_gated_and_served_through_swaps(project):
    kinds = ["prove the theorem" if n % 3 == 0 else "greet the customer" for n in range(90)]
    rows = ({"id": f"q{n}", "question": f"{kind} {n}"} for n, kind in enumerate(kinds))
    project.write("qa.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    project.provider.script = lambda x: str(x.model == "large" or "greet" in x.prompt)
    write(
        project,
        'models={"solver": ["small", "large"]}, swap=True',
        'assert solve(question) == "True"',
    )
    assert project.switch("--agentopt-policy=router").ret == gate(project).ret == 0
    policy = load_policy("test_qa")

    def agent(combo):
        body = {"model": "medium", "messages": [{"role": "user", "content": "hi"}]}
        return requests.post(f"{project.provider.url}/chat/completions", json=body).json()["model"]

    served = [policy.run(kind, agent).reply for kind in kinds[:2]]
    assert (policy.kind, served) == ("router", ["large", "small"])
