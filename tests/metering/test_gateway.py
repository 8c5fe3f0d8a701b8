import asyncio
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from pytest_agentopt.metering.scope import Scope, TrialLimits
from pytest_agentopt.metering.stops import LimitPassed
from pytest_agentopt.wire.gateway import UPSTREAMS
from tests.support.agents import run_trial
from tests.support.dialects import TEXT
from tests.support.providers import KEY, MINI_USD

NODE = Path(__file__).with_name("node")
CHILD = """
import json, os, sys, urllib.request
for n in range(int(sys.argv[1])):
    body = json.dumps({"model": "claude-haiku-4-5", "messages": [n]}).encode()
    urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body).read()
"""


@pytest.fixture(autouse=True)
def _every_provider_is_the_server(server, monkeypatch):
    for name, default in UPSTREAMS.items():
        if default:
            monkeypatch.setenv(name, server.url + urlsplit(default).path)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def child(calls):
    return [sys.executable, "-S", "-c", CHILD, str(calls)]


@pytest.mark.skipif(
    not (shutil.which("node") and (NODE / "node_modules").exists()),
    reason="needs Node, and `npm install` in tests/metering/node",
)
def test_a_node_child_is_metered_and_cached(server, start):
    outputs = []

    def agent():
        command = ["node", NODE / "agent.js", "gpt-4o-mini", "hi"]
        outputs.append(subprocess.check_output(command, encoding="utf-8"))

    live = run_trial(start(), agent, children=True, roles={"solver": "gpt-4o-mini"})
    replayed = run_trial(start(cache="only"), agent, children=True)

    assert outputs == [f"{TEXT}\n{TEXT}"] * 2
    assert live.cost_usd == replayed.cost_usd == pytest.approx(server.bill) == 2 * MINI_USD
    assert [call.role for call in live.calls] == ["solver"] * 2
    assert server.answers[0].request_headers["authorization"] == f"Bearer {KEY}"


def test_concurrent_trials_keep_their_childrens_calls(server, meter):
    before, statuses = dict(os.environ), []

    async def with_asyncio():
        await (await asyncio.create_subprocess_exec(*child(3))).wait()

    agents = {
        "inherits": lambda: subprocess.run(child(1), check=True),
        "own env": lambda: subprocess.run(child(2), check=True, env={**os.environ, "A": "b"}),
        "asyncio": lambda: asyncio.run(with_asyncio()),
        "os.system": lambda: statuses.append(os.system(f"{shlex.join(child(4))}; exit 3")),
    }
    with ThreadPoolExecutor(3) as pool:
        bills = list(
            pool.map(lambda n: run_trial(meter, agents[n], sample=n, children=True), agents)
        )

    assert [len(bill.calls) for bill in bills] == [1, 2, 3, 4]
    assert os.waitstatus_to_exitcode(statuses[0]) == 3
    assert meter.spent_usd == pytest.approx(server.bill)
    assert os.environ == before


def test_without_the_setting_a_child_is_left_alone(server, meter):
    bill = run_trial(meter, lambda: subprocess.run(child(1), check=True))
    assert (len(server.answers), bill.cost_usd) == (1, None)
    assert "children=True" in bill.unknown_cost


def test_a_limit_stops_a_child(server, meter):
    def agent():
        errors.append(subprocess.run(child(9), capture_output=True, text=True).stderr)

    errors = []
    bill = run_trial(meter, agent, children=True, limits=TrialLimits(calls=2))

    assert isinstance(bill.stop, LimitPassed)
    assert len(server.answers) == 2
    assert "HTTP Error 400" in errors[0]


def test_it_forwards_only_for_a_running_trial_and_under_its_base_url(server, ask, meter):
    ledger = meter.open(Scope(children=True))
    with ledger.owning():
        source = "import os; print(os.environ['OPENAI_BASE_URL'])"
        base = urlsplit(subprocess.check_output([sys.executable, "-Sc", source], text=True).strip())

    def status(path, **headers):
        with closing(HTTPConnection(base.netloc)) as connection:
            connection.request("POST", path, b"{}", headers)
            return connection.getresponse().status

    assert status(f"{base.path}/models") == 200
    assert status("/wrong-token/models") == 403
    assert status(f"{server.url}/v1/models") == 403
    assert status(f"{base.path}/%2e%2e/admin") == 400
    assert status(f"{base.path}/models", **{"content-length": str(2**40)}) == 400
    ledger.close()
    assert status(f"{base.path}/models") == 403
    assert [answer.path for answer in server.answers] == ["/v1/models"]
