"""The least that a test needs to make calls in a trial."""

from contextlib import suppress

import httpx2

from pytest_agentopt.metering.scope import Scope
from pytest_agentopt.metering.stops import Stop
from tests.support.providers import KEY

HEADERS = {"authorization": f"Bearer {KEY}"}


def question(prompt="hi", model="gpt-4o-mini", **more):
    return {"model": model, "messages": [{"role": "user", "content": prompt}], **more}


class Asker:
    def __init__(self, server):
        self.url = f"{server.url}/v1/chat/completions"
        self.client = httpx2.Client(headers=HEADERS, verify=False)

    def __call__(self, *args, **kwargs):
        return self.client.post(self.url, json=question(*args, **kwargs))

    def stream(self, *args, **kwargs):
        return self.client.stream("POST", self.url, json=question(*args, stream=True, **kwargs))

    async def later(self, *args, **kwargs):
        async with httpx2.AsyncClient(headers=HEADERS, verify=False) as client:
            return await client.post(self.url, json=question(*args, **kwargs))


def run_trial(meter, agent, **scope):
    ledger = meter.open(Scope(**scope))
    with suppress(Stop), ledger.owning(), ledger.timing():
        agent()
    return ledger.close()
