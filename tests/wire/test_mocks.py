"""Mocked replies are metered, but neither fill the cache nor are hidden by it."""

import asyncio
import json
from contextlib import contextmanager

import httpx
import httpx2
import pytest
import respx
import vcr

from tests.support.agents import question, run_trial
from tests.support.providers import MINI_USD

MOCKED = {"mocked": True, "usage": {"prompt_tokens": 1000, "completion_tokens": 0}}


@contextmanager
def by_respx(url):
    with respx.mock() as router, httpx.Client(verify=False) as client:
        router.post(url).respond(json=MOCKED)
        yield client


@contextmanager
def by_respx_on_httpx2(url):
    with respx.mock(using="httpcore2") as router, httpx2.Client(verify=False) as client:
        router.post(url).respond(json=MOCKED)
        yield client


def by_mock_transport(url):
    return httpx2.Client(
        transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=MOCKED))
    )


@pytest.mark.parametrize("mocked", [by_respx, by_respx_on_httpx2, by_mock_transport])
def test_mocks_and_the_cache_stay_apart(ask, meter, mocked):
    seen = []

    def with_mock():
        with mocked(ask.url) as client:
            seen.append("mocked" in client.post(ask.url, json=question()).json())

    def without():
        seen.append("mocked" in ask().json())

    bills = [run_trial(meter, agent) for agent in (with_mock, without, with_mock)]

    assert seen == [True, False, True]
    assert [bill.cost_usd for bill in bills] == pytest.approx([0.00015, MINI_USD, 0.00015])


def test_a_home_made_transport_does_not_fill_the_cache(ask, meter, store):
    class Fake(httpx2.BaseTransport):
        def handle_request(self, request):
            return httpx2.Response(200, content=iter([json.dumps(MOCKED).encode()]))

    client = httpx2.Client(transport=Fake())
    bill = run_trial(meter, lambda: client.post(ask.url, json=question()))

    assert (bill.cost_usd, store.exists()) == (pytest.approx(0.00015), False)


def test_a_cassette_records_and_plays_as_it_does_without_us(server, ask, meter, store, tmp_path):
    run_trial(meter, ask)

    def agent():
        with vcr.use_cassette(tmp_path / "cassette.yaml") as cassette:
            ask()
            plays.append((len(cassette), cassette.play_count))

    plays = []
    bills = [run_trial(meter, agent) for _ in range(2)]

    assert plays == [(1, 0), (1, 1)]
    assert len(server.answers) == 2
    assert [bill.cost_usd for bill in bills] == pytest.approx([MINI_USD] * 2)
    assert not any(call.replayed for bill in bills for call in bill.calls)


def test_behind_an_in_process_front_the_real_calls_are_metered(server, ask, meter):
    async def app(scope, receive, send):
        await ask.later("plan")
        reply = await ask.later("solve")
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": reply.content})

    async def agent():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as client:
            await client.post(ask.url, json=question(model="my-agent"))

    bill = run_trial(meter, lambda: asyncio.run(agent()))

    assert bill.cost_usd == pytest.approx(server.bill)
    assert len(bill.calls) == 2
