import threading
from contextlib import suppress

import httpx2
import pytest

from pytest_agentopt.core.calls import JUDGE, Refusal
from pytest_agentopt.metering.rate_limits import retry_after_s
from pytest_agentopt.metering.scope import Scope
from tests.support.agents import question, run_trial
from tests.support.providers import KEY, MINI_USD


def test_a_swallowed_failure_stays_even_if_other_calls_work(server, ask, meter):
    server.script = lambda answer: len(server.answers) == 1 and answer.error(429, "slow down")
    bill = run_trial(meter, lambda: (ask("plan"), ask("solve")))
    assert (bill.failure, bill.cost_usd) == ("HTTP 429: slow down", pytest.approx(MINI_USD))


@pytest.mark.parametrize(
    ("status", "model"), [(503, "gpt-4o-mini"), (503, "gpt-4o"), (404, "gpt-4o")]
)
def test_a_retry_or_a_fallback_recovers(server, ask, meter, status, model):
    server.script = lambda answer: len(server.answers) == 1 and answer.error(status)
    bill = run_trial(meter, lambda: (ask(), ask(model=model)))
    assert (bill.failure, bill.refusal) == ("", None)


def test_a_rejected_request_is_the_agents_own_affair(server, ask, meter):
    server.script = lambda answer: answer.error(400, "prompt is too long")
    bill = run_trial(meter, ask)
    assert (bill.failure, bill.refusal, bill.cost_usd) == ("", None, 0)


def test_timeouts_and_lost_connections_are_failures(server, ask, meter):
    def agent():
        with suppress(httpx2.TransportError):
            ask.client.post(ask.url, json=question(), timeout=0.1)

    done = threading.Event()
    server.script = lambda answer: done.wait(10)
    assert run_trial(meter, agent).failure.startswith("ReadTimeout")
    done.set()
    server.always(chunks=[b'{"choices": ['], drop=True)
    assert "cut short" in run_trial(meter, agent).failure


def test_a_refusal_names_the_roles_and_not_the_key(server, ask, meter):
    server.script = lambda answer: answer.error(401, f"Bad key {KEY}")
    roles = {"a": "gpt-4o-mini", "b": "gpt-4o-mini", "c": "gpt-4o"}

    bill = run_trial(meter, ask, roles=roles)
    judged = meter.open(Scope(roles=roles))
    with judged.owning(), judged.purpose(JUDGE):
        ask()

    assert bill.refusal == Refusal("gpt-4o-mini", ("a", "b"), "HTTP 401: Bad key [redacted]")
    assert KEY not in repr(bill)
    assert judged.close().refusal.roles == ()


def test_redact(ask, meter, monkeypatch):
    monkeypatch.setenv("SEARCH_TOKEN", "tok-123456789")
    monkeypatch.setenv("SORT_KEY", "question")
    run_trial(
        meter, lambda: ask.client.post(ask.url, json=question(), params={"key": "AIza-12345"})
    )

    text = meter.redact(f"question: {KEY}, tok-123456789, AIza-12345")

    assert text == "question: [redacted], [redacted], [redacted]"


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after": "2"}, b"", 2),
        ({"retry-after": "2", "retry-after-ms": "1500"}, b"", 1.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, b"", 0),
        ({"retry-after": "soon"}, b"", None),
        ({}, b'{"retryDelay": "7s"}', 7),
    ],
)
def test_retry_after(headers, body, seconds):
    assert retry_after_s(headers, body) == seconds
