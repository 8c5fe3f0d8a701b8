"""Real SDKs against a server that keeps its own bill: live, then replayed."""

from contextlib import suppress

import pytest

from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.wire.outcome import CallStatus
from tests.support import sdks
from tests.support.agents import run_trial
from tests.support.dialects import TEXT
from tests.support.providers import KEY, OWN_PRICES

PRICES = PriceBook(OWN_PRICES)


def ways(chosen):
    cases = [way for way in sdks.WAYS if chosen(*way)]
    ids = [f"{sdk.__name__}{'-async' * a}{'-stream' * s}" for sdk, a, s in cases]
    return pytest.mark.parametrize(("sdk", "is_async", "stream"), cases, ids=ids)


@ways(lambda sdk, is_async, stream: True)
def test_cost_is_the_bill_live_and_replayed(server, start, store, sdk, is_async, stream):
    texts = []

    def agent():
        texts.append(sdk(server.url, is_async, stream))

    live = run_trial(start(), agent, prices=PRICES)
    replayed = run_trial(start(cache="only"), agent, prices=PRICES)

    assert texts == [TEXT, TEXT]
    assert len(server.answers) == 1
    assert live.cost_usd == live.spent_usd == pytest.approx(server.bill, rel=1e-9)
    assert (replayed.cost_usd, replayed.spent_usd) == (live.cost_usd, 0)
    assert live.warnings == replayed.warnings == ()
    (first,), (again,) = live.calls, replayed.calls
    assert (first.replayed, again.replayed) == (False, True)
    assert (again.tokens, again.latency_s) == (first.tokens, first.latency_s)
    assert again.first_token_s == first.first_token_s
    assert (first.first_token_s is not None) == stream
    assert not any(KEY.encode() in file.read_bytes() for file in store.iterdir())


@ways(lambda sdk, is_async, stream: sdk in (sdks.openai_chat, sdks.openai_on_httpx, sdks.by_hand))
def test_compressed_replies(server, meter, sdk, is_async, stream):
    server.always(gzip=True)
    texts = []

    def agent():
        texts.append(sdk(server.url, is_async, stream))

    bills = [run_trial(meter, agent) for _ in range(2)]

    assert texts == [TEXT, TEXT]
    assert [bill.cost_usd for bill in bills] == pytest.approx([server.bill] * 2)


@pytest.mark.parametrize("drop", [False, True], ids=["ends-early", "hangs-up"])
@ways(lambda sdk, is_async, stream: stream and (not is_async or sdk in (sdks.gemini, sdks.claude)))
def test_a_truncated_stream_is_a_failure_of_unknown_cost(
    server, meter, store, sdk, is_async, stream, drop
):
    server.script = lambda answer: vars(answer).update(chunks=answer.chunks[:1], drop=drop)

    def agent():
        with suppress(Exception):
            sdk(server.url, is_async, stream)

    bill = run_trial(meter, agent, prices=PRICES)

    assert [call.status for call in bill.calls] == [CallStatus.INCOMPLETE]
    assert bill.cost_usd is None
    assert "cut short" in bill.failure
    assert not store.exists()


@ways(lambda sdk, is_async, stream: stream == is_async)
def test_a_bad_key_is_a_refusal_and_the_sdk_still_raises(server, meter, sdk, is_async, stream):
    server.script = lambda answer: answer.error(401, f"Incorrect API key provided: {KEY}")

    def agent():
        if sdk is sdks.by_hand:
            with suppress(KeyError):
                sdk(server.url, is_async, stream)
        else:
            with pytest.raises(Exception, match=r"401|Incorrect API key"):
                sdk(server.url, is_async, stream)

    bill = run_trial(meter, agent)

    assert bill.refusal.message.startswith("HTTP 401: Incorrect API key provided")
    assert (bill.cost_usd, bill.failure) == (0, "")
