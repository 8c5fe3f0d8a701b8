"""Files that earlier releases wrote, from a simulated provider. Add folders; never edit one."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from pytest_agentopt import apply, fit_router, load_policy, locked, replay
from pytest_agentopt.cli.main import main
from pytest_agentopt.grading.labels import ToLabel, read_labels
from pytest_agentopt.store.trials import TrialStore
from tests.support.project import question_number, said

HERE = Path(__file__).parent


@pytest.fixture
def stored(project):
    shutil.copytree(HERE / "version_1", project.path, dirs_exist_ok=True)
    (project.path / ".agentopt").mkdir()
    with closing(sqlite3.connect(project.path / ".agentopt/store.sqlite3")) as store:
        store.executescript((project.path / "store.sql").read_text(encoding="utf-8"))
    return project


def test_the_gate_passes_on_the_lockfile_the_policies_and_the_store(stored):
    result = stored.run("evals.py", "--agentopt-gate", "--agentopt-cache=only")
    assert result.ret == 0
    assert said(result).count("on 60 of 60 datapoints") == 2


def test_production_reads_the_combo_and_the_policies(stored):
    assert locked("test_routed") == {"solver": "large"}
    assert load_policy("test_routed").choose("greet customer 99") == {"solver": "small"}
    assert load_policy("test_routed").choose("prove theorem 99") == {"solver": "large"}
    cascade = load_policy("test_cascaded")
    decision = cascade.run("text", lambda combo: combo["solver"], checks={"tried": lambda _: False})
    assert decision.reply == "large"


def test_the_trial_table_the_log_and_the_stored_trials_open_whole(stored):
    found = replay("trials.csv", selector="brute_force")
    assert (found.chosen, found.trials) == ({"solver": "large"}, 120)
    assert found.spent_usd == pytest.approx(6.06)
    prompts = {f"q{n}": "prove theorem" if n % 3 == 0 else "greet customer" for n in range(60)}
    router = fit_router("trials.csv", prompts, log="decisions.jsonl")
    assert router.choose("prove theorem") == {"solver": "large"}
    with closing(TrialStore(stored.path / ".agentopt")) as trials:
        assert len(trials.load("test_routed")) == 4


def test_a_lockfile_with_swaps_is_gated_and_applied(project, ask, server):
    shutil.copytree(HERE / "version_2", project.path, dirs_exist_ok=True)
    result = project.run("evals.py", "--agentopt-gate")
    assert (result.ret, said(result).count("on 10 of 10 datapoints")) == (0, 2)

    def plan():
        ask(model="large", temperature=0)

    def solve():
        ask()

    with apply("test_swapped"):
        plan(), solve()
    assert [each.model for each in server.answers] == ["small", "small", "large"]
    assert server.answers[0].body.keys() == {"model", "messages", "seed"}


def small_only_greets(request):
    number = question_number(request)
    return f"answer {number}" if request.model != "small" or number % 2 else "no idea"


def test_a_lockfile_with_challengers_is_served_gated_and_accepted(project, ask, server):
    def served():
        with apply("test_as_it_stands"):
            ask(model="large")
        return server.answers[-1].model, load_policy("test_routed").choose("greet a guest")

    shutil.copytree(HERE / "version_3", project.path, dirs_exist_ok=True)
    project.provider.script = small_only_greets
    assert served() == ("large", {"solver": "large"})
    assert project.run("evals.py", "--agentopt-gate").ret == 0
    assert project.run("evals.py", "--agentopt-accept").ret == 0
    assert served() == ("medium", {"solver": "small"})


def test_a_lockfile_with_mends_is_gated_and_served(project, ask, server):
    shutil.copytree(HERE / "version_4", project.path, dirs_exist_ok=True)
    assert project.run("evals.py", "--agentopt-gate").ret == 0
    with apply("test_mended"):
        ask("Solve this: question 1", max_tokens=5000, temperature=0)
    mended = {"model": "medium", "max_completion_tokens": 4096, "reasoning_effort": "none"}
    for body in (project.provider.requests[0].body, server.answers[0].body):
        assert {name: body[name] for name in body if name != "messages"} == mended


def test_labels_still_belong_to_their_outputs():
    labels = read_labels(HERE / "labels_1/agentopt.labels.jsonl", "test_support")
    asked = ("test_support", "22".zfill(32), "Where is order 1033?")
    right, wrong = (ToLabel(*asked, f"Expect it in {days} days.").id for days in (6, 11))
    assert (len(labels), labels[asked[1]]) == (2, {right: True, wrong: False})


def test_task_logs_and_what_a_lockfile_expects_of_them_open_whole(tmp_path, capsys):
    folder = shutil.copytree(HERE / "task_log_1", tmp_path / "app")
    logs = folder / "tasks.jsonl", HERE / "version_1/decisions.jsonl"
    assert main(["status", *map(str, logs), "--json", "--lock", str(folder)]) == 0
    served, routed = json.loads(capsys.readouterr().out)["evals"]
    assert (served["canary"], served["canary_evidence"]["tolerance"]) == ("wait", 0.15)
    assert served["saved_usd"] == pytest.approx(0.27)
    figures = sorted((x["tasks"], x["errors"], x["in_the_eval"]["score"]) for x in served["combos"])
    assert figures == [(1, 0, 0.9), (3, 0, 0.8), (3, 1, 0.9)]
    assert [(x["tasks"], x["score"], x["cost_usd"]) for x in routed["combos"]] == [(1, 0, None)]
