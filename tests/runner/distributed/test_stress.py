"""A thousand trials, a hundred in flight, with rate limits and a killed worker."""

import random
import re

import pytest

from tests.support.project import LIGHT_AGENT
from tests.support.provider import Reply

EVAL = """
import os, signal
from concurrent.futures import ThreadPoolExecutor

pool = ThreadPoolExecutor(50)

@pytest.mark.agentopt(
    models={"solver": ["small"]}, params={"style": range(10)}, dataset=[{"id": n} for n in range(100)]
)
def test_qa(combo, datapoint):
    number = 100 * combo["style"] + datapoint["id"]
    assert ask("small", f"plan {number}") == f"plan {number}"
    if number == 550 and not os.path.exists("killed"):
        open("killed", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    assert pool.submit(ask, "small", f"solve {number}").result() == f"solve {number}"
"""  # noqa: E501


def test_every_call_lands_on_its_own_trial_and_none_is_lost(project, monkeypatch):
    to_throttle = {f"solve {number}" for number in random.Random(0).sample(range(1000), 50)}

    def script(request):
        if request.prompt in to_throttle:
            to_throttle.remove(request.prompt)
            return Reply("slow down", 429, headers={"retry-after-ms": "5"})
        # Each trial has a token count of its own, so a call on the wrong one shows in the cost.
        tokens = 1 + int(re.search(r"\d+", request.prompt)[0])
        return Reply(request.prompt, seconds=0.05, input_tokens=tokens)

    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    project.provider.script = script
    project.write("agent.py", LIGHT_AGENT)
    project.evals(EVAL)
    result = project.search("-pagentopt", "-pxdist.plugin", "-n2", "--agentopt-concurrency=50")
    assert result.ret == 0
    assert (project.path / "killed").exists()
    assert not to_throttle
    tokens = {
        100 * int(trial["style"]) + int(trial["datapoint"]): round(float(trial["cost_usd"]) * 1e6)
        for trial in project.trials
        if trial["end"] == "passed"
    }
    assert tokens == {number: 2 * (number + 1) for number in range(1000)}
    assert len(project.trials) == 1000
    # Only calls that were in flight on the killed worker can be billed and not seen.
    unseen_usd = project.bill - project.json["spent_usd"]
    assert -1e-9 <= unseen_usd <= 50 * 1000 / 1e6
    assert project.result["spent_usd"] == pytest.approx(project.json["spent_usd"])
