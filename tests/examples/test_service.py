"""An unedited LangGraph agent behind FastAPI, from discovery to production."""

import json
import os
import re
import sys

import pytest
import yaml

from pytest_agentopt.cli.main import main

pytestmark = pytest.mark.frameworks

PRODUCTION = """
import asyncio, collections, json, os, sys
os.environ["CANARY"] = "0"
sys.path += ["service", "quickstart"]
import httpx, simulated, simulated.server

seen, reply_to = collections.Counter(), simulated.server.reply_to
def counted(prompt, model):
    seen[f"{prompt.system.split()[0]} {prompt.model}"] += 1
    return reply_to(prompt, model)
simulated.server.reply_to = counted

async def outside(model):
    for n in range(20):
        await model().ainvoke([("system", "Outside. Plan how to answer."), ("user", f"{n} + 1")])

async def main():
    from serve import app
    from app import model
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        asks = (client.get("http://app/ask", params={"question": f"{n} + 2"}) for n in range(100))
        _, *replies = await asyncio.gather(outside(model), *asks)
    assert all("Answer:" in reply.text for reply in replies)

with simulated.provider():
    asyncio.run(main())
print(json.dumps(seen))
"""


@pytest.fixture
def folder(copy_example):
    for name in ("fastapi", "langgraph", "langchain_openai"):
        pytest.importorskip(name)
    return copy_example("service")


def test_every_call_of_a_request_is_swapped_and_none_outside(folder, pytester):
    source, marker = folder / "test_service.py", r"(?ms)^@pytest.*?^\)$"
    first = '@pytest.mark.agentopt(dataset="../quickstart/questions.jsonl", prices=PRICES\n)'
    source.write_text(re.sub(marker, first, source.read_text()))

    found = pytester.runpytest_subprocess(folder, "--agentopt-discover").stdout.str()
    source.write_text(re.sub(marker, lambda _: re.search(marker, found)[0], source.read_text()))
    search = "--agentopt-selector=auto", "--agentopt-concurrency=4"
    assert pytester.runpytest_subprocess(folder, *search).ret == 0
    served = pytester.run(sys.executable, "-c", PRODUCTION)

    lock = yaml.safe_load((folder / "agentopt.lock.yaml").read_text())
    combo = lock["evals"]["test_service"]["combo"]
    assert combo["planner"] != "simulated-large"
    assert json.loads(served.outlines[-1]) == {
        f"Plan {combo['planner']}": 100,
        f"Solve {combo['solver']}": 100,
        f"Check {combo['checker']}": 100,
        "Outside. simulated-large": 20,
    }
    assert not served.errlines


def test_an_unproven_search_is_settled_by_a_canary(folder, pytester, monkeypatch, capsys):
    def entry():
        return yaml.safe_load(lock.read_text())["evals"]["test_service"]

    def status_after(*traffic):
        log.unlink(missing_ok=True)
        assert pytester.run(sys.executable, folder / "traffic.py", *traffic).ret == 0
        capsys.readouterr()
        code = main(["status", str(log), "--json"])
        [found] = json.loads(capsys.readouterr().out)["evals"]
        assert sum(each["graded"] for each in found["combos"]) == int(traffic[0])
        assert (found["alerts"], found["saved_usd"] > 0) == ([], True)
        return code, found["canary"]

    monkeypatch.setenv("PYTHONPATH", str(folder.with_name("quickstart")), prepend=os.pathsep)
    lock, log = folder / "agentopt.lock.yaml", folder / "tasks.jsonl"
    search = pytester.runpytest_subprocess(folder, "--agentopt-selector=auto")
    assert "Unproven" in search.stdout.str()
    unproven, before = lock.read_text(), entry()

    assert status_after("300") == (0, "promote")
    assert pytester.runpytest_subprocess(folder, "--agentopt-accept").ret == 0
    assert entry()["combo"] == before["challenger"]
    assert entry()["production"]["accepted"].items() >= {"canary": "promote", "graded": 300}.items()

    lock.write_text(unproven)
    assert status_after("100", "--spoil") == (1, "roll back")
    assert main(["rollback", "--lock", str(folder)]) == 0
    assert (entry()["combo"], entry().get("challenger")) == (before["combo"], None)
