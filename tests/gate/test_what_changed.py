"""What a gate says in a fresh clone, and what it keeps out of a pull request."""

import shutil
import stat

import pytest

from tests.support.project import by_skill, said

TWO_ROLES = """
import os
from agent import client

def call(name, text):
    model, system = open(name + ".txt").read().split("|")
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    reply = client().chat.completions.create(model=model, messages=messages)
    return reply.choices[0].message.content

@pytest.mark.agentopt(dataset="qa.jsonl", gate={"metrics": {"faithful": {"min": 0.9}}})
def test_qa(datapoint, trial):
    question = datapoint["question"]
    trial.metric("faithful", float(os.environ.get("FAITHFUL", 1) if question[-1] != "0" else 1))
    call("first", question)
    print(error := os.environ.get("TOOL_ERROR", ""))
    assert call("second", f"{question} {error}") == datapoint["answer"], error
"""


@pytest.fixture
def clone(project):
    project.evals(TWO_ROLES)
    project.write("first.txt", "small|Outline the steps.")
    project.write("second.txt", "medium|Give the final answer.")
    project.provider.script = lambda request: f"answer {request.prompt.split()[1]}"
    assert project.run("--agentopt-rebase").ret == 0
    shutil.rmtree(project.path / ".agentopt")
    return project


def test_it_names_the_model_that_changed_and_where_the_dollars_come_from(clone):
    clone.write("second.txt", "large|Give the final answer.")
    output = said(clone.run("--agentopt-gate"))
    assert "The model of call 2 changed from medium to large." in output
    assert "The extra cost of a trial comes from call 2 (" in output


def test_it_shows_the_prompt_that_changed_though_the_lockfile_has_no_text(clone):
    assert "final answer" not in clone.lock_path.read_text()
    clone.write("second.txt", "medium|Give the first answer.")
    clone.provider.script = lambda request: "no idea"
    output = said(clone.run("--agentopt-gate"))
    assert "call 2: its system prompt is now: Give the first answer." in output
    assert "call 1" not in output


def test_a_metric_with_a_minimum_may_not_be_nan(clone, monkeypatch):
    monkeypatch.setenv("FAITHFUL", "nan")
    for command in ("--agentopt-gate", "--agentopt-rebase"):
        result = clone.run(command)
        assert (result.ret, "'faithful' is" in said(result)) == (1, True)


@pytest.mark.parametrize(
    "error",
    [
        "cannot reach postgres://admin:Dummy2Dummy2@db/prod",
        "Server=db;Password=Dummy2Dummy2;",
        "bad token ghp_" + "Dummy2Dummy2" * 3,
    ],
)
def test_a_secret_in_a_tools_error_is_in_nothing_that_is_written(clone, monkeypatch, error):
    monkeypatch.setenv("TOOL_ERROR", error)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(clone.path / "out.summary"))
    clone.provider.script = lambda request: "no idea"
    kinds = ("markdown", "json", "html", "csv", "transcripts")
    reports = [f"--agentopt-{kind}=out.{kind}" for kind in kinds]
    result = clone.run("--agentopt-gate", "--junitxml=out.xml", "-ojunit_logging=all", *reports)
    files = [*clone.path.glob("out.*"), *(clone.path / ".agentopt").glob("*")]
    assert len(files) > 7
    assert [each.name for each in files if b"Dummy2Dummy2" in each.read_bytes()] == []
    assert (result.ret, "Dummy2Dummy2" in said(result)) == (1, False)
    assert "[redacted]" in (clone.path / "out.transcripts").read_text()


def test_only_its_owner_can_read_the_store(project):
    project.qa()
    project.provider.script = by_skill
    project.search()
    store = project.path / ".agentopt"
    assert stat.S_IMODE(store.stat().st_mode) == 0o700
    assert stat.S_IMODE((store / "store.sqlite3").stat().st_mode) == 0o600


def test_a_gate_that_stops_early_names_a_role_that_no_longer_matches(clone):
    swap = 'models={"solver": ["small"]}, swap={"solver": {"system": "final"}}, dataset'
    clone.evals(TWO_ROLES.replace("dataset", swap))
    clone.dataset(40)
    assert clone.switch().ret == 0
    shutil.rmtree(clone.path / ".agentopt")
    clone.write("second.txt", "medium|Give a reply.")
    clone.provider.script = lambda request: "no idea"
    output = said(clone.run("--agentopt-gate"))
    assert "Stopped early" in output
    assert "No call has the role solver now." in output
    assert "call 2: its system prompt is now: Give a reply." in output
