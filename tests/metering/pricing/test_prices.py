import re
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentopt.metering.pricing import price_list
from pytest_agentopt.metering.pricing.price_book import PriceBook, Route
from pytest_agentopt.metering.pricing.tariff import _at
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.wire.formats.base import Tokens, Usage, WireFormat
from pytest_agentopt.wire.formats.fields import counts
from pytest_agentopt.wire.formats.registry import BUILT_IN, recognise
from tests.support.agents import question, run_trial
from tests.support.providers import MINI_USD

DOLLAR = {"input": 1, "output": 0}


def serve(server, ask, meter, path, model, reply, **scope):
    server.script = lambda answer: answer.json({"model": model, **reply})
    body = question(model=model, input="hi")
    return run_trial(meter, lambda: ask.client.post(server.url + path, json=body), **scope)


def chat(prompt, completion, **more):
    usage = {"prompt_tokens": prompt, "completion_tokens": completion, **more}
    return {"choices": [{"message": {"content": "yes"}, "finish_reason": "stop"}], "usage": usage}


def claude(**usage):
    return {"usage": {"input_tokens": 0, "output_tokens": 1000, **usage}}


CHAT = "/v1/chat/completions"
AN_HOUR = {
    "cache_creation_input_tokens": 1000,
    "cache_creation": {"ephemeral_1h_input_tokens": 1000},
}
COMPACTED = {"iterations": [{"type": "compaction", "input_tokens": 2000}, {"type": "message"}]}
OWN_KEY = {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}
HEARD = {
    "promptTokenCount": 1000,
    "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 1000}],
}
SEARCHED = {
    "output": [{"type": "web_search_call"}],
    "usage": claude(input_tokens=1000, output_tokens=0)["usage"],
}
NOVA = {"inputTokens": 1000, "outputTokens": 0}
CASES = {
    "under a size tier": ("/v1/messages", "claude-sonnet-4-5", claude(input_tokens=200_000), 0.615),
    "over it": ("/v1/messages", "claude-sonnet-4-5", claude(input_tokens=200_001), 1.222506),
    "an hour's cache write": ("/v1/messages", "claude-haiku-4-5", claude(**AN_HOUR), 0.007),
    "compaction": ("/v1/messages", "claude-haiku-4-5", claude(**COMPACTED), 0.007),
    "flex": (CHAT, "gpt-5", {**chat(1000, 1000), "service_tier": "flex"}, 0.005625),
    "a web search": ("/v1/responses", "gpt-5", SEARCHED, 0.01125),
    "OpenRouter": (CHAT, "openai/gpt-5", chat(9, 9, cost=0.25), 0.25),
    "OpenRouter with a key": (CHAT, "some/model", chat(9, 9, **OWN_KEY), 0.21),
    "hidden thoughts": (CHAT, "gemini-2.5-flash-lite", chat(1000, 0, total_tokens=2000), 0.0005),
    "Groq": (CHAT, "gpt-5", {"x_groq": chat(1000, 0)}, 0.00125),
    "DeepSeek's cache": (CHAT, "gpt-5", chat(1000, 0, prompt_cache_hit_tokens=1000), 0.000125),
    "audio": ("/models/gemini-2.5-flash-lite:generateContent", "", {"usageMetadata": HEARD}, 3e-4),
    "Nova": ("/model/amazon.nova-lite-v1:0/invoke", "", {"usage": NOVA}, 6e-5),
    "Cohere": (
        "/v2/chat",
        "command-r-08-2024",
        {
            "usage": {
                "billed_units": {"input_tokens": 1000, "output_tokens": 0},
                "tokens": {"input_tokens": 5000},
            }
        },
        0.00015,
    ),
}


@pytest.mark.parametrize(("path", "model", "reply", "usd"), CASES.values(), ids=CASES)
def test_cost(server, ask, meter, path, model, reply, usd):
    assert serve(server, ask, meter, path, model, reply).cost_usd == pytest.approx(usd)


def test_tokens_and_the_matched_entry(ask, meter):
    (call,) = run_trial(meter, ask).calls
    assert call.tokens == Tokens(input=1400, output=80, cache_read=400, reasoning=30)
    assert (call.model, call.rates.entry, call.rates.input) == (
        "gpt-4o-mini",
        "openai/gpt-4o-mini",
        0.15,
    )


@pytest.mark.parametrize(
    ("model", "reply", "why"),
    [
        ("made-up", chat(5, 5), 'prices={"made-up": {"input"'),
        ("gpt-5", {**chat(5, 5), "usage": None}, "reported none"),
        ("gpt-5", {**chat(5, 5), "usage": {"prompt_tokens": 5}}, "reported none"),
        ("gpt-5", chat(5, 5, cached_tokens=9), "cannot be priced"),
        ("gpt-5", chat(0, 0), "reported none"),
        ("gpt-5", {**chat(5, 5), "model": "smol.gguf"}, "'smol.gguf', which answered for 'gpt-5'"),
    ],
)
def test_unknown_is_not_zero(server, ask, meter, model, reply, why):
    bill = serve(server, ask, meter, CHAT, model, reply)
    assert bill.cost_usd is None
    assert why in bill.unknown_cost


@pytest.mark.parametrize(
    ("model", "reply", "doubt"),
    [
        ("claude-haiku-4-5-bogus", chat(5, 5), "loose match"),
        ("gpt-oss-20b", chat(5, 5), "open weights"),
    ],
)
def test_a_doubtful_price_comes_with_a_warning(server, ask, meter, model, reply, doubt):
    bill = serve(server, ask, meter, CHAT, model, reply)
    assert bill.cost_usd is not None
    assert [doubt in warning for warning in bill.warnings] == [True]


@pytest.mark.parametrize("key", ["gpt-4o-mini", "gpt-4o-mini-2024-07-18", "openai/GPT-4o-mini"])
def test_an_override_by_the_requested_or_the_reported_name(ask, meter, key):
    prices = PriceBook({key: {"input": 1, "output": 10, "cache_read": 0}, "gpt-4o": DOLLAR})
    assert run_trial(meter, ask, prices=prices).cost_usd == pytest.approx(0.0018)


def test_a_replay_is_priced_afresh(ask, meter):
    run_trial(meter, ask)
    bill = run_trial(meter, ask, prices=PriceBook({"gpt-4o-mini": DOLLAR}))
    assert (bill.cost_usd, bill.spent_usd) == (pytest.approx(0.0014), 0)


def test_a_known_host_has_only_its_own_prices():
    def quote(url, model):
        found = recognise(BUILT_IN, url, {}, b'{"model": "m", "messages": []}')
        route = Route.of(found.request, model, None)
        return route, PriceBook().quote(route, "", Usage(counts(10**6, 0)), datetime.now(UTC))

    route, listed = quote("https://api.groq.com/openai/v1/chat/completions", "openai/gpt-oss-20b")
    assert (route.provider, listed.rates.entry[:5], listed.note) == ("groq", "groq/", "")
    assert quote("https://api.groq.com/openai/v1/chat/completions", "gpt-4o")[1].usd is None


def test_list_price():
    prices = PriceBook({"mine": {"input": 1, "output": 2}})
    assert [*map(prices.list_price, ["mine", "gpt-4o-mini", "made-up"])] == [3, 0.75, None]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["m"], "must map each model"),
        ({"m": 3}, "must be like"),
        ({"m": {"input": 1}}, "no 'output' rate"),
        ({"m": {"inptu": 1, "output": 1}}, "Did you mean 'input'"),
        *(({"m": {**DOLLAR, "input": bad}}, "0 or more") for bad in (-1, "1", True, float("nan"))),
    ],
)
def test_bad_prices(overrides, message):
    with pytest.raises(AgentoptError, match=message):
        PriceBook(overrides)


def test_a_plugin_adds_a_format_and_a_price(server, ask, start):
    class Acme(WireFormat):
        path = re.compile("/acme$")

        def read(self, event, reading):
            reading.usage = Usage(counts(event["used"], 0))

    meter = start(formats=[Acme()], price_hooks=[lambda _, model: DOLLAR if model == "a" else None])

    assert serve(server, ask, meter, "/acme", "a", {"used": 500}).cost_usd == pytest.approx(5e-4)
    server.script = lambda answer: None
    assert run_trial(meter, ask).cost_usd == pytest.approx(MINI_USD)


def test_a_broken_price_hook_is_named(ask, start):
    bill = run_trial(start(price_hooks=[lambda provider, model: {"input": 1}]), ask)
    assert "a plugin failed to price" in bill.unknown_cost


def test_a_paid_endpoint_that_is_not_read_leaves_the_cost_unknown(server, ask, meter):
    def agent():
        ask()
        ask.client.post(f"{server.url}/v1/images/generations", json={"prompt": "a cat"})

    bill = run_trial(meter, agent)

    assert bill.cost_usd is None
    assert "/v1/images/generations" in bill.unknown_cost


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.data(), st.lists(st.integers(0, 300_000), min_size=5, max_size=5))
def test_flat_rates_give_what_the_price_list_calculates(data, tokens):
    provider = data.draw(st.sampled_from([p for p in price_list._snapshot().providers if p.models]))
    entry = price_list.Entry(provider, data.draw(st.sampled_from(provider.models)))
    fresh, read, written, visible, thought = tokens
    details = {
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "output_reasoning_tokens": thought,
    }
    tier = data.draw(st.sampled_from([{}, {"service_tier": "flex"}]))
    usage = Usage(counts(fresh + read + written, visible + thought, **details), tier)
    now = datetime.now(UTC)

    if rates := entry.flat_rates(usage, now):
        assert _at(rates, usage) == pytest.approx(entry.price(usage, now)[0])
