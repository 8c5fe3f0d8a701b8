"""Transcripts, `agentopt runs`, `show` and `diff`, and reproducing a trial."""

import json
import re
import shlex
import sqlite3
import subprocess
from contextlib import closing

import pytest

from pytest_agentopt.cli.main import main
from tests.support.project import LIGHT_AGENT, by_skill, question_number, said
from tests.support.provider import Reply

TRIAL = "test_evals.py::test_qa[q2-solver=large]"
KEY = "sk-dummy-key-for-tests"
TOOL_LOOP = """
import uuid
from agent import client

@pytest.mark.agentopt(models={{"solver": ["large"]}}, dataset="qa.jsonl")
def test_qa(combo, datapoint):
    question, ticket = datapoint["question"], {ticket}
    messages = [{{"role": "system", "content": "{system}"}}, {{"role": "user", "content": f"{{question}} in {{ticket}}"}}]
    for step in ("{result}", None):
        reply = client().chat.completions.create(model=combo["solver"], messages=messages, temperature={temperature})
        answer = reply.choices[0].message.content
        messages += [{{"role": "assistant", "content": answer}}, {{"role": "tool", "content": f"{{question}} {{step}} {{ticket}}"}}]
    assert answer == datapoint["answer"] + {suffix}
"""  # noqa: E501
USUAL = {
    "system": "Be brief.",
    "result": "found",
    "ticket": "'t'",
    "temperature": 0,
    "suffix": "''",
}


def write(project, **changes):
    project.evals(TOOL_LOOP.format(**USUAL | changes))


@pytest.fixture
def agentopt(capsys):
    def run(*words, status=0):
        capsys.readouterr()
        assert main(words) == status
        return "".join(capsys.readouterr())

    return run


def transcripts(project):
    return list(map(json.loads, (project.path / "out.jsonl").read_text().splitlines()))


def stored(project):
    with closing(sqlite3.connect(project.path / ".agentopt/store.sqlite3")) as store:
        return [body for (body,) in store.execute("SELECT body FROM messages")]


def test_transcripts_are_the_same_live_or_replayed_and_each_message_is_stored_once(project):
    write(project)
    project.search("--agentopt-transcripts=out.jsonl")
    live = transcripts(project)
    project.search("--agentopt-transcripts=out.jsonl")
    for one, other in zip(live, transcripts(project), strict=True):
        assert [x | {"replayed": True} for x in one["calls"]] == other["calls"]
    [trial] = (each for each in live if each["datapoint"] == "q2")
    assert (trial["eval"], trial["combo"], trial["score"]) == ("test_qa", {"solver": "large"}, 1)
    last = trial["calls"][1]
    assert (last["role"], last["model"], last["cost_usd"]) == (
        "solver",
        "large",
        pytest.approx(0.1),
    )
    assert [(x["role"], x["content"]) for x in (*last["messages"], last["reply"])] == [
        ("system", "Be brief."),
        ("user", "question 2 in t"),
        ("assistant", "answer 2"),
        ("tool", "question 2 found t"),
        ("assistant", "answer 2"),
    ]
    assert len(stored(project)) == len(set(stored(project))) == 31


def test_workers_trials_are_transcribed_too(project, agentopt):
    project.pytester.makepyfile(agent=LIGHT_AGENT)
    project.qa()
    project.search("-n1", "--agentopt-cache=off")
    assert "reply: answer 2" in agentopt("show", TRIAL)


def test_keys_stay_out_and_a_models_text_stays_text(project, agentopt):
    write(project, system=f"Your key is {KEY}")
    project.provider.script = lambda request: f"{KEY} \x1b[2J\n::error::x ##[group]y"
    project.search("--agentopt-transcripts=out.jsonl")
    shown = agentopt("show", TRIAL)
    assert "system: Your key is [redacted]" in shown
    assert not re.search(r"\x1b|^\s*::error|##\[", shown, re.MULTILINE)
    files = [project.path / "out.jsonl", *(project.path / ".agentopt").iterdir()]
    assert not any(KEY.encode() in each.read_bytes() for each in files if each.is_file())


def test_one_setting_turns_them_off(project, agentopt):
    write(project)
    project.search(
        "--agentopt-no-outputs", "--agentopt-cache=off", "--agentopt-transcripts=out.jsonl"
    )
    assert transcripts(project)[0]["calls"][0]["messages"] is None
    assert "was not kept" in agentopt("show", TRIAL)
    files = [project.path / "out.jsonl", *(project.path / ".agentopt").iterdir()]
    assert not any(
        re.search(rb"(question|answer) \d", x.read_bytes()) for x in files if x.is_file()
    )


def test_runs_lists_each_with_its_commit_and_show_picks_one(project, agentopt):
    assert "No run is stored" in agentopt("runs")
    write(project)
    project.search()
    git = ["git", "-c", "user.name=T", "-c", "user.email=t@example.test", "-c", "commit.gpgsign=0"]
    for words in (["init"], ["commit", "--allow-empty", "-m", "First"], ["rev-parse", "HEAD"]):
        head = subprocess.run([*git, *words], capture_output=True, text=True, check=True).stdout
    project.provider.script = lambda request: "no idea"
    project.run("--agentopt-gate", "--agentopt-cache=off")
    gate, search = json.loads(agentopt("runs", "--json"))
    assert (gate["mode"], gate["commit"], search["commit"]) == ("gate", head.strip(), None)
    assert search["spent_usd"] == pytest.approx(2)
    figures = {"combo": {"solver": "large"}, "score": 0.9, "cost_usd": pytest.approx(0.2)}
    assert search["evals"] == [{"name": "test_qa", "passed": True, **figures}]
    assert f"gate, commit {head[:7]}, spent $2.00\n  test_qa: solver=large, 0.0%" in agentopt(
        "runs"
    )
    assert "reply: no idea" in agentopt("show", "test_qa[q2-solver=large]")
    assert "reply: answer 2" in agentopt("show", f"evals/{TRIAL}", "--run", search["id"])
    assert "not in the run 0" in agentopt("show", TRIAL, "--run", "0", status=1)
    assert "no run in" in agentopt("show", TRIAL.replace("test_evals", "test_other"), status=1)


def wrong_unless(word):
    return lambda x: by_skill(x) if word in x.prompt or " in " in x.prompt else "no idea"


@pytest.mark.parametrize(
    ("changes", "script", "place", "now"),
    [
        (
            {"system": "Be long."},
            lambda x: "no",
            "the system prompt in call 1 (solver)",
            "Be long.",
        ),
        ({"result": "lost"}, wrong_unless("found"), "a tool's result in call 2 (solver)", "lost"),
        ({}, wrong_unless("never"), "the reply of call 2 (solver), to the same request", "no idea"),
        ({"temperature": 1}, lambda x: "no", "call 1 (solver), with another temperature", "no"),
        ({}, lambda x: Reply("too long", 400), "the reply of call 1", "HTTP 400: too long"),
        ({"suffix": "'!'"}, by_skill, "very prompt and reply is", "answer"),
    ],
)
def test_a_failed_gate_and_diff_give_the_first_place(
    project, agentopt, changes, script, place, now
):
    made_up = {"ticket": "uuid.uuid4()"}
    write(project, **made_up)
    project.search()
    write(project, **made_up, **changes)
    project.provider.script = script
    result = project.run(
        "--agentopt-gate", "--agentopt-markdown=out.md", "--agentopt-json=out.json"
    )
    first, *others = project.result["verdict"]["explanations"]
    assert (place in first["text"], now in first["quotes"][-1], others) == (True, True, [])
    assert len(first["datapoints"]) == 9
    assert first["text"] in said(result)
    assert first["command"] in (project.path / "out.md").read_text(encoding="utf-8")
    shown = agentopt(*shlex.split(first["command"])[1:])
    assert (place in shown, now in shown.partition("\n  B")[2]) == (True, True)


@pytest.mark.parametrize(
    ("before", "now", "shown"),
    [
        ("Be brief.", "Be  brief.", "now: 'Be brief.'"),
        ("Shut at 17:00:00.", "Shut at 09:00:00.", "now: Shut at 09:00:00."),
    ],
)
def test_an_edit_that_is_only_a_space_or_looks_like_a_time_is_shown(project, before, now, shown):
    write(project, system=before)
    project.search()
    write(project, system=now)
    project.provider.script = lambda request: "no idea"
    assert shown in said(project.run("--agentopt-gate"))


def test_before_is_the_baselines_run_and_not_a_later_experiment(project):
    write(project)
    project.search()
    write(project, system="An experiment.")
    assert project.run("--agentopt-gate").ret == 0
    write(project, system="Be long.")
    project.provider.script = lambda request: "no idea"
    output = said(project.run("--agentopt-gate"))
    assert "before: Be brief." in output
    assert "An experiment" not in output


def test_a_gate_with_no_history_shows_the_reply_and_one_with_another_combo_names_both(
    project, agentopt
):
    project.qa()
    project.dataset(20)
    project.search()
    pinned = ["--agentopt-gate", "--agentopt-combo=solver=small", "--agentopt-json=out.json"]
    assert "last reply: no idea" in said(project.run(*pinned, "--agentopt-dir=empty"))
    assert "asked large, then small" in said(project.run(*pinned))
    command = shlex.split(project.result["verdict"]["explanations"][0]["command"])
    assert re.search(r"A: answer \d+\n  B: no idea", agentopt(*command[1:]))


def test_diff_of_a_trial_that_never_changed(project, agentopt):
    write(project)
    project.search()
    assert "only one run" in agentopt("diff", TRIAL, status=1)
    project.search()
    assert "the same in every stored run" in agentopt("diff", TRIAL)
    assert "Reproduced: its prompts" in said(project.run(TRIAL))


def test_a_rerun_is_reproduced_though_the_agent_makes_up_ids_that_the_model_quotes(project):
    write(project, ticket="uuid.uuid4()", suffix="f' for {ticket}'")
    project.provider.script = lambda x: f"answer {question_number(x)} for {x.prompt.split()[-1]}"
    project.search()
    project.provider.requests.clear()
    result = project.run(TRIAL)
    assert (result.ret, project.provider.requests) == (0, [])
    assert "Reproduced, but for the ids and times" in said(result)

    write(project, ticket="uuid.uuid4()", temperature=1)
    project.provider.script = lambda request: "no idea"
    assert "Not reproduced: the reported trial scored 1, and first" in said(project.run(TRIAL))
    assert "Perhaps not reproduced" in said(project.run(TRIAL, "--agentopt-dir=empty"))


def test_history_keeps_within_its_limit_and_is_pruned_with_the_store(
    project, agentopt, monkeypatch
):
    monkeypatch.setattr("pytest_agentopt.store.runs.MAX_BYTES", 31_000)  # Two and a half runs.
    for number in range(4):
        write(project, system=f"Version {number}")
        project.search()
    assert len(json.loads(agentopt("runs", "--json"))) == 2
    assert sum(b"Version" in each for each in stored(project)) == 2
    monkeypatch.setattr("pytest_agentopt.store.runs.MAX_BYTES", 3000)
    assert "7 trials did not fit" in said(project.search())
    assert "reply: no idea" in agentopt("show", TRIAL.replace("q2", "q9"))
    agentopt("store", "prune", "--max-mb", "0")
    assert (json.loads(agentopt("runs", "--json")), stored(project)) == ([], [])
