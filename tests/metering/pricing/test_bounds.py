"""What a call costs when its usage never comes, and how calls that are not metered are noticed."""

import json
import math
import socket
import threading
import urllib.request
from contextlib import suppress

import httpx2
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.scope import TrialLimits
from pytest_agentopt.metering.stops import BudgetSpent
from tests.support import sdks
from tests.support.agents import question, run_trial
from tests.support.providers import MINI_USD


def cut(server):
    def script(answer):
        whole = b"".join(answer.chunks)
        answer.chunks, answer.drop = [whole[: len(whole) // 2]], True

    server.script = script


def quietly(call, *args, **kwargs):
    def agent():
        with suppress(Exception):
            call(*args, **kwargs)

    return agent


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "sdk",
    [sdks.openai_chat, sdks.openai_responses, sdks.claude, sdks.gemini, sdks.boto3_converse],
    ids=lambda sdk: sdk.__name__,
)
def test_the_bill_for_a_cut_reply_is_within_its_bounds(server, meter, sdk, stream):
    cut(server)
    bill = run_trial(meter, quietly(sdk, server.url, False, stream))
    assert bill.cost_usd is None
    assert bill.cost_bounds.low <= server.bill <= bill.cost_bounds.high < math.inf


@settings(
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.text(max_size=3000), st.integers(1, 50_000), st.integers(1, 4))
def test_the_upper_bound_covers_a_token_a_byte_and_every_choice(server, ask, meter, text, most, n):
    cut(server)
    high = run_trial(meter, quietly(ask, text, max_tokens=most, n=n)).cost_bounds.high
    dearest = (len(text.encode()) * 0.15 + n * most * 0.6) / 1e6
    assert dearest <= high <= dearest + 0.005


@pytest.mark.parametrize(
    ("more", "least_high"),
    [
        ({"tools": [{"type": "web_search"}]}, math.inf),
        ({"models": ["gpt-4o"]}, math.inf),
        ({"previous_response_id": "resp_1"}, 128_000 * 0.15 / 1e6),
    ],
)
def test_what_a_request_does_not_hold_widens_its_bounds(server, ask, meter, more, least_high):
    cut(server)
    assert run_trial(meter, quietly(ask, max_tokens=1, **more)).cost_bounds.high >= least_high


def test_a_deployment_is_bounded_as_the_model_that_last_answered_for_it(server, ask, meter):
    run_trial(meter, lambda: ask("one", "my-deployment"))
    cut(server)
    bill = run_trial(meter, quietly(ask, "two", "my-deployment", max_tokens=80))
    assert MINI_USD <= bill.cost_bounds.high < 5 * MINI_USD


def test_calls_that_time_out_use_up_a_budget_but_not_a_trials_limit(server, ask, start):
    done = threading.Event()
    server.script = lambda answer: done.wait(10)
    once = quietly(ask.client.post, ask.url, json=question(max_tokens=80), timeout=0.05)

    meter, limits = start(budget=Budget(0.002)), TrialLimits(usd=0.0001)
    bill = run_trial(meter, lambda: [once() for _ in range(50)], limits=limits)
    done.set()

    assert isinstance(bill.stop, BudgetSpent)
    assert 0 < server.bill <= 0.002


def test_a_call_that_never_connected_is_free(meter):
    with socket.socket() as not_listening, httpx2.Client(verify=False) as client:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}/v1/chat/completions"
        bill = run_trial(meter, quietly(client.post, url, json=question()))
    assert (bill.cost_usd, meter.budget.set_aside_usd) == (0, 0)


@pytest.mark.parametrize(("path", "is_a_call"), [("/v1/chat/completions", True), ("/mail", False)])
def test_a_call_through_urllib_beside_a_metered_one_is_noticed(server, ask, meter, path, is_a_call):
    def agent():
        ask()
        urllib.request.urlopen(server.url + path, json.dumps(question()).encode()).close()

    bill = run_trial(meter, agent)

    assert (bill.cost_usd is None, "not metered" in bill.unseen) == (is_a_call, is_a_call)
