"""From discovery to production, for agents that take no model."""

import importlib
import re
import shutil
import sys
from pathlib import Path

import pytest

from pytest_agentopt import apply
from tests.support.project import said
from tests.support.providers import KEY
from tests.support.tool_loop import Use, say

OPENAI = ("gpt-4o", "gpt-4o-mini")
EVAL = """
import pytest
from pytest_agentopt import Draft
from {agent} import support_agent

@pytest.mark.agentopt({arguments}dataset="qa.jsonl")
def test_support(datapoint):
    assert support_agent(datapoint["question"]) == datapoint["answer"]
"""


def on(agent, library, models):
    marks = [pytest.mark.frameworks] if library != "anthropic" else []
    return pytest.param(agent, library, models, id=agent, marks=marks)


def list_models(answer):
    models = [*OPENAI, "claude-sonnet-4-5-20250929", "claude-haiku-4-5-20251001"]
    answer.json({"data": [{"id": each} for each in models]})


def simulate(answer):
    """The small model plans and looks up as well as the large one, and gets every answer wrong."""
    if answer.path.endswith("/v1/models"):
        list_models(answer)
        return
    request = answer.content.decode()
    number = re.search(r"question (\d+)", request)[1]
    if "You write plans" in request:
        say(answer, "Look it up.")
    elif "is late" not in request:
        say(answer, Use("look_up", f'{{"order": {number}}}'))
    else:
        say(answer, "no idea" if re.search("mini|haiku", answer.model) else f"answer {number}")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("agent", "library", "models"),
    [
        on("on_agents_sdk", "agents", OPENAI),
        on("on_langgraph", "langgraph.prebuilt langchain_openai", OPENAI),
        on("on_pydantic_ai", "pydantic_ai.models.openai", OPENAI),
        on("on_anthropic", "anthropic", ("claude-sonnet-4-5", "claude-haiku-4-5")),
    ],
)
def test_discover_search_gate_apply(project, server, monkeypatch, request, agent, library, models):
    for name in library.split():
        pytest.importorskip(name)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    shutil.copytree(Path(__file__).with_name("agents"), project.path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(project.path)
    # Once, and outside pytester, which would unload the framework after each run.
    support_agent = importlib.import_module(agent).support_agent
    request.addfinalizer(lambda: [sys.modules.pop(name, None) for name in (agent, "prompts")])
    server.script, (large, small) = simulate, models
    assert support_agent("question 0") == "answer 0"
    project.dataset(6)

    def run(*options, arguments=""):
        server.answers.clear()
        project.write("test_support.py", EVAL.format(agent=agent, arguments=arguments))
        result = project.run(*options, "--agentopt-json=out.json")
        assert result.ret == 0
        assert project.json["spent_usd"] == pytest.approx(server.bill)
        assert server.bill > 0
        return said(result)

    run("--agentopt-discover")
    roles = {each["name"]: each for each in project.result["roles"]}
    assert {name: each["calls"] for name, each in roles.items()} == {"planner": 5, "refund": 10}
    assert 0.8 * server.bill < sum(each["cost_usd"] for each in roles.values()) < server.bill
    assert roles["planner"]["cheaper"] == [small]

    swap = {name: each["match"] for name, each in roles.items()}
    refund = f"{{'large': {large!r}, 'small': {small!r}, 'checked': Draft{small, large, (), True}}}"
    arguments = f"models={{'planner': {[*models]}, 'refund': {refund}}}, swap={swap}, "
    search = "--agentopt-selector=brute_force", "--agentopt-concurrency=3", "-v"
    output = run(*search, arguments=arguments)
    run("--agentopt-accept", "--agentopt-cache=off", arguments=arguments)
    assert project.served == {"planner": small, "refund": "checked"}
    assert "refund=checked redid 50% of 24 steps" in output

    assert "gate passed" in run("--agentopt-gate", "--agentopt-cache=off", arguments=arguments)

    server.answers.clear()
    with apply("test_support"):
        assert support_agent("question 7") == "answer 7"
    assert [each.model for each in server.answers] == [small, small, small, large]


SMOLAGENTS = """
import pytest
from smolagents import CodeAgent, OpenAIServerModel

@pytest.mark.agentopt(dataset="qa.jsonl")
def test_smol(datapoint):
    model = OpenAIServerModel("gpt-4o", temperature=0)
    agent = CodeAgent(tools=[], model=model, planning_interval=3, verbosity_level=-1)
    assert agent.run(datapoint["question"]) == datapoint["answer"]
"""


@pytest.mark.frameworks
def test_the_marker_runs_as_pasted_on_smolagents_with_planning(project, server, monkeypatch):
    def script(answer):
        if answer.path.endswith("/models"):
            list_models(answer)
            return
        if answer.model == "gpt-4o-mini" and "stop" in answer.body:
            answer.error(400, "Unsupported parameter: 'stop' is not supported.")
            return
        number = re.findall(r"question (\d+)", answer.content.decode())[-1]
        is_planning = answer.body["messages"][0]["role"] == "user"
        say(
            answer, "1. Answer." if is_planning else f"<code>final_answer('answer {number}')</code>"
        )

    pytest.importorskip("smolagents")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    server.script = script
    project.dataset(5)
    project.write("test_smol.py", SMOLAGENTS)

    found = project.run("--agentopt-discover", "--agentopt-json=out.json")
    assert [list(each["match"]) for each in project.result["roles"]] == [["user"], ["system"]]
    marker = re.search(r"(?ms)^@pytest.*?^\)$", found.stdout.str())[0]
    project.write("test_smol.py", re.sub("@pytest.*", lambda _: marker, SMOLAGENTS))

    assert project.switch().ret == 0
    assert all(each["score"] == 1 for each in project.result["combos"])
    assert project.served == {"planner": "gpt-4o-mini", "solver": "gpt-4o-mini"}
