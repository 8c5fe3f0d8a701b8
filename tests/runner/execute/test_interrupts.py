"""Ctrl-C and kill -9, on a real process."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from tests.support.project import LIGHT_AGENT, by_skill

EVAL = """
import asyncio

def log(word):
    with open("fixtures.txt", "a") as file:
        print(word, file=file)

@pytest.fixture
def resource():
    log("up")
    yield
    log("down")

@pytest.mark.agentopt(models={{"solver": MODELS}}, dataset="qa.jsonl")
{kind}def test_qa(combo, datapoint, resource):
    assert {call}combo["solver"], datapoint["question"]) == datapoint["answer"]
"""
SYNC = EVAL.format(kind="", call="ask(")
ASYNC = EVAL.format(kind="async ", call="await asyncio.to_thread(ask, ")
ANSWERED = 12


def stop_midway(project, args, send):
    """Answers a dozen calls, lets the next ones hang, and then sends the signal."""
    hanging, release, answered = threading.Event(), threading.Event(), []

    def script(request):
        with project.provider.lock:
            answered.append(len(answered) < ANSWERED)
            in_time = answered[-1]
        if not in_time:
            hanging.set()
            release.wait(60)
        return by_skill(request)

    project.write("agent.py", LIGHT_AGENT)
    project.provider.script = script
    command = [sys.executable, "-m", "pytest", "--agentopt-selector=brute_force", *args]
    process = subprocess.Popen(
        command,
        cwd=project.path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    try:
        assert hanging.wait(60)
        threading.Event().wait(0.5)  # For the answered calls to reach the store.
        send(process.pid)
        printed, _ = process.communicate(timeout=30)
    finally:
        process.kill()
        release.set()
    project.provider.script = by_skill
    project.provider.requests.clear()
    return process.returncode, printed


def ctrl_c(pid):
    os.killpg(pid, signal.SIGINT)


@pytest.mark.parametrize(
    ("source", "args", "send"),
    [
        (SYNC, [], ctrl_c),
        (SYNC, ["--agentopt-concurrency=4"], ctrl_c),
        (ASYNC, ["--agentopt-concurrency=4"], ctrl_c),
        (SYNC, ["-n2", "--agentopt-concurrency=2"], ctrl_c),
        (SYNC, ["-n1", "--agentopt-concurrency=2"], lambda pid: os.kill(pid, signal.SIGINT)),
    ],
    ids=["serial", "threads", "tasks", "workers", "controller alone"],
)
def test_ctrl_c_tears_down_reports_and_keeps_what_was_paid_for(project, source, args, send):
    project.evals(source)
    status, printed = stop_midway(project, args, send)
    assert status == pytest.ExitCode.INTERRUPTED
    assert "so far" in printed
    assert "INTERNALERROR" not in printed
    words = (project.path / "fixtures.txt").read_text().split()
    assert words.count("up") == words.count("down") > ANSWERED
    assert not project.lock_path.exists()
    assert project.search().ret == 0
    assert len(project.provider.requests) == 30 - ANSWERED


def test_after_kill_9_the_same_command_pays_only_for_the_rest(project):
    project.evals(SYNC)
    stop_midway(project, ["--agentopt-concurrency=4"], lambda pid: os.kill(pid, signal.SIGKILL))
    assert project.search("--agentopt-concurrency=4").ret == 0
    assert len(project.provider.requests) == 30 - ANSWERED
    assert project.result["chosen"] == {"solver": "large"}
