import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import httpx2
import pytest

from pytest_agentopt.metering.meter import Meter
from tests.support.agents import question, run_trial


def python(source, *args):
    command = [sys.executable, "-W", "error", "-c", source, *map(str, args)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()


def test_everything_is_undone(store):
    def state():
        owners = (httpx.Client, httpx2.AsyncClient, threading.Thread, ThreadPoolExecutor)
        return [dict(vars(owner)) for owner in (*owners, subprocess.Popen)], list(sys.meta_path)

    before = state()
    with Meter(store):
        assert state() != before
    assert state() == before


def test_meters_nest(server, ask, meter):
    with Meter(None) as inner:
        run_trial(inner, ask)
    run_trial(meter, ask)
    assert [inner.spent_usd, meter.spent_usd] == pytest.approx([server.bill / 2] * 2)


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/search", question()),
        ("GET", "/v1/chat/completions", question()),
        ("POST", "/v1/messages", {"to": "someone", "text": "hi"}),
        ("POST", "/api/generate", {"model": "a car"}),
        ("POST", "/v1/messages/count_tokens", question()),
    ],
)
def test_other_calls_pass_untouched(server, ask, start, store, method, path, body):
    meter = start(cache="only")
    bill = run_trial(meter, lambda: ask.client.request(method, server.url + path, json=body))

    assert (bill.calls, bill.stop, store.exists()) == ((), None, False)
    assert [answer.body for answer in server.answers] == [body]


def test_a_redirect_is_not_a_second_call(server, ask, meter):
    server.script = lambda answer: "old" in answer.path and answer.json({}, 307, location=ask.url)
    old = f"{server.url}/old/chat/completions"

    bill = run_trial(meter, lambda: ask.client.post(old, json=question(), follow_redirects=True))

    assert [call.cost_usd for call in bill.calls] == pytest.approx([server.bill])


def test_a_response_keeps_its_elapsed_time_and_request(ask, meter):
    replies = []
    for _ in range(2):
        run_trial(meter, lambda: replies.append(ask().raise_for_status()))
    assert all(reply.elapsed.total_seconds() > 0 and reply.url == ask.url for reply in replies)


LATE_IMPORT = """
import sys
from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.metering.scope import Scope

with Meter(None) as meter:
    ledger = meter.open(Scope(prices=PriceBook({"m": {"input": 1, "output": 1}})))
    with ledger.owning(), ledger.timing():
        print(*{"httpx", "httpx2", "aiohttp", "botocore", "genai_prices"} & set(sys.modules))
        import httpx2
        httpx2.alias_httpx()
        import httpx
        httpx.post(sys.argv[1], json={"model": "m", "messages": []}, verify=False)
    print(len(ledger.close().calls))
"""


def test_stacks_are_patched_when_imported_and_once_only(ask):
    assert python(LATE_IMPORT, ask.url) == ["1"]
