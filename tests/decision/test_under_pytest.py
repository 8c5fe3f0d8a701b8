"""What a search locks, says and exports for each advice, and `--agentopt-accept`."""

import json
from collections import Counter

import pytest

from pytest_agentopt import apply, failover, load_policy, locked
from pytest_agentopt.cli.main import main
from tests.support import unedited
from tests.support.project import LIGHT_AGENT, by_skill, question_number, said
from tests.support.provider import Reply

TODAY = 'current={"solver": "large"}, tolerance=0.02, monthly_volume=1000'
CHEAPER = 'models={"solver": ["small", "medium"]}, swap=True'


def tied(request):
    """Medium is as good as large."""
    number = question_number(request)
    return by_skill(request) if request.model == "small" else f"answer {number}"


def entry(project, name="test_qa"):
    return project.lock["evals"][name]


def exported(project, *options):
    assert main(["export", "json", "--to", "choice.json", *options]) == 0
    return json.loads((project.path / "choice.json").read_text())["agentopt"]["test_qa"]


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_an_unproven_saving_is_served_only_once_it_is_accepted(project, workers):
    project.provider.script = tied
    project.write("agent.py", LIGHT_AGENT)
    project.dataset(30)
    project.qa(TODAY)

    text = said(project.search(*workers, selector="auto"))

    found = project.result["against_current"]
    assert (found["advice"], found["challenger"]) == ("unproven", {"solver": "medium"})
    assert (locked("test_qa"), entry(project)["challenger"]) == (
        {"solver": "large"},
        {"solver": "medium"},
    )
    assert found["price_to_settle_usd"] == pytest.approx(0.11 * (found["datapoints_needed"] - 30))
    assert "It would save about $90.00 a month" in text
    assert f"could lose up to {100 * found['worst_loss']:.1f} points" in text
    assert "pytest test_evals.py::test_qa --agentopt-accept" in text

    project.provider.requests.clear()
    assert project.run("--agentopt-accept", *workers).ret == 0
    assert locked("test_qa") == {"solver": "medium"}
    assert "challenger" not in entry(project)
    assert entry(project)["measured"]["cost_usd"] == pytest.approx(0.01)
    assert not project.provider.requests
    assert project.run("--agentopt-gate").ret == 0

    project.search(selector="auto")
    assert project.result["against_current"]["advice"] == "keep"
    assert locked("test_qa") == {"solver": "medium"}


def test_accepting_with_no_challenger_spends_and_changes_nothing(project):
    project.qa(TODAY)
    project.search()
    before = project.lock_path.read_text()
    project.provider.requests.clear()

    result = project.run("--agentopt-accept", "--agentopt-cache=off")

    assert result.ret != 0
    assert "There is nothing to accept" in said(result)
    assert (project.lock_path.read_text(), project.provider.requests) == (before, [])


def test_an_accept_that_an_outage_spoils_leaves_the_lockfile_alone(project):
    project.provider.script = tied
    project.qa(TODAY)
    project.search()
    before = project.lock_path.read_text()
    project.provider.script = lambda request: Reply("down", 500)

    assert project.run("--agentopt-accept", "--agentopt-cache=off").ret != 0
    assert project.lock_path.read_text() == before


def test_the_agent_as_it_stands_is_locked_gated_served_and_exported(project, ask, server):
    unedited.write(project, f"{CHEAPER}, tolerance=0.02")

    assert "Keep what you have: the agent as it stands." in said(project.search())

    assert (project.lock["version"], locked("test_qa")) == (3, {})
    project.provider.requests.clear()
    for command in ("--agentopt-gate", "--agentopt-rebase"):
        assert project.run(command, "--agentopt-cache=off").ret == 0
    assert {each.model for each in project.provider.requests} == {"large"}
    with apply("test_qa"):
        ask(model="large")
    failover("test_qa", lambda combo: ask(model="large"))
    assert [each.model for each in server.answers] == ["large", "large"]
    assert load_policy("test_qa").choose("anything") == {}
    for name in ("env", "json", "litellm", "hermes", "agents-md"):
        assert main(["export", name]) == 0


def test_a_challenger_to_the_agent_as_it_stands_is_swapped_in_once_accepted(project, ask, server):
    project.provider.script = tied
    unedited.write(project, f"{CHEAPER}, tolerance=0.02")
    project.search()

    assert project.run("--agentopt-accept").ret == 0

    with apply("test_qa"):
        ask(model="large")
    assert [each.model for each in server.answers] == ["medium"]
    assert project.lock["version"] == 2


def test_a_fallback_past_the_tolerance_is_exported_only_on_request(project):
    project.qa(TODAY)
    project.search()

    assert entry(project)["failover_only"] == entry(project)["fallbacks"] != []
    assert exported(project)["fallbacks"] == []
    assert {"solver": "medium"} in exported(project, "--all-fallbacks")["fallbacks"]


def test_fresh_samples_that_contradict_the_search_stop_the_switch_and_are_explained(project):
    seen = Counter()

    def script(request):
        seen[key := (request.model, question_number(request))] += 1
        has_lost_its_luck = key[0] == "medium" and seen[key] > 1 and key[1] % 3 == 0
        return "no idea" if has_lost_its_luck else tied(request)

    project.provider.script = script
    project.write("agent.py", LIGHT_AGENT)
    project.dataset(30)
    project.qa('current={"solver": "large"}, tolerance=0.1, gate={"samples": 2}')

    text = said(project.search("--agentopt-html=out.html"))

    assert locked("test_qa") == {"solver": "large"}
    for each in (text, (project.path / "out.html").read_text(encoding="utf-8")):
        assert "The search favoured solver=medium, but it then scored 66.7% in fresh trials" in each


GROUP = """
@pytest.mark.agentopt(models={{"solver": ["medium", "large"]}}, current={{"solver": "large"}},
                      group="bot", dataset="qa.jsonl", {arguments})
def test_{name}(combo, datapoint):
    assert ask(combo["solver"], "{name} " + datapoint["question"]) == datapoint["answer"]
"""


def group(project, chat, refund):
    project.write("agent.py", LIGHT_AGENT)
    project.dataset(30)
    sides = {"chat": chat, "refund": refund}
    project.evals("".join(GROUP.format(name=x, arguments=y) for x, y in sides.items()))


def served(project):
    return [entry(project, name)["combo"]["solver"] for name in ("test_chat", "test_refund")]


def test_each_eval_of_a_group_keeps_its_own_tolerance_and_all_are_accepted_together(project):
    project.provider.script = tied
    group(project, "tolerance=0.2", "tolerance=0")

    text = said(project.search())

    assert served(project) == ["large", "large"]
    assert project.json["groups"][0]["against_current"]["advice"] == "unproven"
    assert "in test_refund, and the tolerance is 0." in text
    assert project.run("--agentopt-accept", "-k", "chat").ret != 0
    assert served(project) == ["large", "large"]
    assert project.run("--agentopt-accept").ret == 0
    assert served(project) == ["medium", "medium"]


@pytest.mark.parametrize(("chat_tasks", "model"), [(1_000_000, "large"), (1, "medium")])
def test_a_groups_cost_is_weighted_by_its_traffic(project, chat_tasks, model):
    def script(request):
        is_chat = request.prompt.startswith("chat")
        tokens = (20_000 if request.model == "medium" else 1000) if is_chat else 5000
        return Reply(tied(request), input_tokens=tokens)

    project.provider.script = script
    group(project, f"tolerance=0.2, monthly_volume={chat_tasks}", "tolerance=0.2, monthly_volume=9")

    project.search()

    assert served(project) == [model, model]


ROUTED = """
@pytest.mark.agentopt(models={"solver": ["small", "large"]}, current={"solver": "large"},
                      tolerance=0.02, prompt="text", dataset=[
    {"text": f"{'greet a guest' if n % 2 else 'prove a theorem'} question {n}", "n": n}
    for n in range(60)
])
def test_qa(combo, datapoint):
    assert ask(combo["solver"], datapoint["text"]) == f"answer {datapoint['n']}"
"""


def test_an_unproven_router_is_the_one_challenger_and_is_served_once_accepted(project):
    def script(request):
        number = question_number(request)
        return f"answer {number}" if request.model == "large" or number % 2 else "no idea"

    project.provider.script = script
    project.write("agent.py", LIGHT_AGENT)
    project.evals(ROUTED)

    text = said(project.search("--agentopt-policy=router"))

    assert "The challenger is the router." in text
    assert "Use the router" not in text
    assert load_policy("test_qa").choose("greet a guest") == {"solver": "large"}
    assert project.run("--agentopt-accept").ret == 0
    assert load_policy("test_qa").choose("greet a guest") == {"solver": "small"}
    assert project.run("--agentopt-gate").ret == 0
    assert len(list(project.path.glob("*.policy.json"))) == 1


def test_the_report_is_one_screen_that_ends_with_the_tips(project):
    project.provider.script = tied
    project.qa('current={"solver": "large"}, tolerance=0.02')

    def report(*options):
        lines = project.search(*options).outlines
        return lines[next(at for at, x in enumerate(lines) if "= agentopt =" in x) + 1 : -1]

    brief, full = report(), report("-v")

    assert len(brief) <= 25 < len(full)
    assert "add monthly_volume=" in brief[-3]
    assert "To let production settle it" in brief[-2]
    assert any(line.startswith("= large") for line in brief)
    assert any(line.startswith("? medium") for line in brief)


def test_a_trial_that_is_graded_zero_is_counted_as_wrong(project):
    project.evals("""
        @pytest.mark.agentopt(models={"solver": ["large"]}, dataset="qa.jsonl")
        def test_qa(combo, datapoint, trial):
            trial.score(ask(combo["solver"], datapoint["question"]) == datapoint["answer"])
    """)

    assert project.search().parseoutcomes()["wrong"] == 1
