"""An unedited LangGraph agent behind FastAPI, from discovery to production."""

import json
import re
import sys

import pytest
import yaml

pytestmark = pytest.mark.frameworks

PRODUCTION = """
import asyncio, collections, json, sys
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


def test_every_call_of_a_request_is_swapped_and_none_outside(copy_example, pytester):
    for name in ("fastapi", "langgraph", "langchain_openai"):
        pytest.importorskip(name)
    folder = copy_example("service")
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
