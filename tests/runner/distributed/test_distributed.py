"""Searches and gates on xdist workers."""

import socket
import subprocess
import sys

import pytest

from tests.support.project import LIGHT_AGENT, QA, by_skill, said
from tests.support.provider import Reply


@pytest.fixture
def project(project, monkeypatch):
    project.write("agent.py", LIGHT_AGENT)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p agentopt -p xdist.plugin")
    return project


def rows(project):
    return [(each["solver"], each["datapoint"], each["score"]) for each in project.trials]


def test_workers_run_the_same_search_as_one_process_and_then_the_gate(project):
    project.dataset(40)
    project.write(
        "conftest.py",
        """
        import os, pytest

        @pytest.fixture(scope="session", autouse=True)
        def server():
            with open("built.txt", "a") as file:
                print(os.environ.get("PYTEST_XDIST_WORKER"), file=file)
        """,
    )
    project.evals(QA.format(arguments="") + "\ndef test_a(): pass\ndef test_b(): pass")
    project.search("--agentopt-cache=off", selector="arm_elimination")
    alone, lock = rows(project), project.lock
    project.lock_path.unlink()
    project.provider.billed.clear()
    (project.path / "built.txt").unlink()

    spread = ["-n2", "--dist=loadscope", "--agentopt-concurrency=3", "--agentopt-cache=off"]
    result = project.search(*spread, "--junitxml=out.xml", selector="arm_elimination")
    assert result.ret == 0
    assert rows(project) == alone
    assert project.lock["evals"]["test_qa"]["combo"] == lock["evals"]["test_qa"]["combo"]
    assert project.json["spent_usd"] == pytest.approx(project.bill)
    assert (project.path / "out.xml").read_text().count("<testcase ") == len(alone) + 3
    assert sorted((project.path / "built.txt").read_text().split()) == ["gw0", "gw1"]

    project.provider.script = lambda request: "no idea"
    result = project.run("--agentopt-gate", *spread)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["FAILED test_evals.py::test_qa[[]verdict[]]*"])


def test_one_budget_and_one_limit_in_flight_for_all_workers(project):
    project.provider.script = lambda request: Reply(by_skill(request), seconds=0.02)
    project.dataset(100)
    project.qa()
    limits = ["--agentopt-budget=1", "--agentopt-max-in-flight=127.0.0.1=2"]
    project.search("-n2", "--agentopt-concurrency=8", *limits)
    assert project.provider.peak_in_flight == 2
    assert 1 <= project.bill <= 1 + 2 * 0.1
    assert project.json["spent_usd"] == pytest.approx(project.bill)


def test_a_dead_workers_trials_run_again_a_bounded_number_of_times(project):
    project.evals("""
        import os

        @pytest.mark.agentopt(models={"solver": MODELS}, dataset="qa.jsonl")
        def test_qa(combo, datapoint):
            answer = ask(combo["solver"], datapoint["question"])
            if (combo["solver"], datapoint["id"]) == ("small", "q3"):
                with open("deaths.txt", "a") as file:
                    file.write("x")
                os._exit(1)
            assert answer == datapoint["answer"]
    """)
    result = project.search("-n2", "--agentopt-concurrency=4")
    assert result.ret == 0
    assert (project.path / "deaths.txt").read_text() == "xxx"
    assert len(project.trials) == 30
    assert {name: combo["errors"] for name, combo in project.combos.items()} == {
        "small": 1,
        "medium": 0,
        "large": 0,
    }
    assert project.result["spent_usd"] == pytest.approx(project.json["spent_usd"])


def test_the_run_fails_when_no_worker_is_left(project):
    project.evals("""
        import os

        @pytest.mark.agentopt(models={"solver": MODELS}, dataset="qa.jsonl")
        def test_qa(combo, datapoint):
            os._exit(1)
    """)
    result = project.search("-n1", "--max-worker-restart=0")
    assert result.ret == 1
    assert "no xdist worker is left" in said(result)
    assert not project.lock_path.exists()


@pytest.mark.parametrize(
    ("source", "args", "expected"),
    [
        (QA.format(arguments="") + "\ndef test_unit(): assert 0", ["-x"], "1 failed"),
        (QA.format(arguments="tolerence=1"), [], "Did you mean 'tolerance'?"),
        (QA.format(arguments=""), ["--agentopt-combo=solvr=small"], "Did you mean 'solver'?"),
        (
            "import os" + QA.format(arguments="").replace('"qa.jsonl"', "[os.getpid()]"),
            [],
            "collected other evals, candidates or datapoints",
        ),
    ],
)
def test_nothing_is_spent_after_an_early_failure(project, source, args, expected):
    project.evals(source)
    result = project.search("-n2", *args)
    assert result.ret != 0
    assert expected in said(result)
    assert not project.provider.requests


def test_a_remote_worker_shares_no_files_with_the_controller(project, tmp_path):
    project.qa()
    for name in ("agent.py", "pytest.ini", "qa.jsonl", "test_evals.py"):
        (tmp_path / name).write_text((project.path / name).read_text())
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stdout if "Accept" in line or "accept" in line)
            result = project.search("-d", f"--tx=socket={address}//chdir={tmp_path}")
        finally:
            server.kill()
    assert result.ret == 0
    assert project.lock["evals"]["test_qa"]["combo"] == {"solver": "large"}
    assert (tmp_path / ".agentopt").exists()
    assert not (tmp_path / "agentopt.lock.yaml").exists()
