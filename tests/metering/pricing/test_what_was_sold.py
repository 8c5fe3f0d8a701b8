"""The parts of a bill beyond one model's text tokens, in each wire format."""

import json
import math
import random
from functools import reduce

import pytest
from genai_prices.data_snapshot import get_snapshot

from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.wire.formats.fields import extract
from tests.metering.pricing.test_prices import CHAT, chat
from tests.support.agents import question, run_trial
from tests.support.dialects import SSE, sse

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
CONVERSE = "/model/amazon.nova-lite-v1:0/converse"
ONE = {"input": 1, "output": 0}
USED = {"input_tokens": 1000, "output_tokens": 0}


@pytest.fixture
def sell(server, ask, meter):
    def sell(path, model, reply, prices=None, headers=None, **body):
        def script(answer):
            answer.json({"model": model, **reply} if isinstance(reply, dict) else {})
            answer.headers.update(headers or {})
            if isinstance(reply, list):
                answer.headers["content-type"], answer.chunks = SSE, list(map(sse, reply))

        def agent():
            ask.client.post(server.url + path, json=question(model=model, input="hi", **body))

        server.script = script
        scope = {"prices": PriceBook(prices), "sample": json.dumps([reply, headers])}
        live, replayed = (run_trial(meter, agent, **scope) for _ in range(2))
        assert (live.cost_usd, live.cost_bounds) == (replayed.cost_usd, replayed.cost_bounds)
        return live

    return sell


def claude(*blocks, **usage):
    content = [*blocks, {"type": "text", "text": "yes"}]
    return {"content": content, "stop_reason": "end_turn", "usage": USED | usage}


def response(*items, **more):
    text = {"type": "message", "content": [{"type": "output_text", "text": "yes"}]}
    return {"status": "completed", "output": [*items, text], "usage": USED, **more}


def gemini(model, grounding):
    candidate = {"content": {"parts": [{"text": "yes"}]}, "groundingMetadata": grounding}
    usage = {"promptTokenCount": 1000}
    reply = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}
    return f"/models/{model}:generateContent", "", reply


def converse(*blocks, **more):
    output = {"message": {"content": [*blocks, {"text": "yes"}]}}
    return {"output": output, "usage": {"inputTokens": 1000, "outputTokens": 0}, **more}


def step(kind, model, **usage):
    return {"type": kind, "model": model, **USED, **usage}


def search(action):
    return {"type": "web_search_call", "action": {"type": action}}


ADVISED = claude(iterations=[step("message", None), step("advisor_message", "advisor")])
DECLINED = step("message", "first", output_tokens=5)
FELL_BACK = claude(iterations=[DECLINED, step("fallback_message", "second")])
COMPOUND = {**chat(3000, 0), "usage_breakdown": {"models": [{"model": "a", **chat(1000, 0)}] * 3}}
FEE_IN_COST = chat(1000, 0, cost=0.5, cost_details={"upstream_inference_cost": 0.01})
TOOL_IN_COST = chat(1000, 0, cost=0.5, server_tool_use_details={"tool_calls_executed": 1})
HEARD = chat(1000, 0, prompt_tokens_details={"audio_tokens": 400})
ROUTED = converse(trace={"promptRouter": {"invokedModelId": "amazon.nova-lite-v1:0"}})
OWN = dict.fromkeys(["m", "a", "first"], ONE) | {
    name: {"input": 10, "output": 0} for name in ("advisor", "second")
}
QUERIES = {"webSearchQueries": ["", "one", "two", "one"]}
EXACT = {
    "an advisor": (MESSAGES, "m", ADVISED, OWN, 0.011),
    "a model that declined": (MESSAGES, "first", FELL_BACK, OWN, 0.011),
    "a compound system": (CHAT, "compound", COMPOUND, OWN, 0.003),
    "the model that answered": (CHAT, "m", {**chat(1000, 0), "model": "second"}, OWN, 0.01),
    "a listed model that answered": (
        *(CHAT, "gpt-4o-mini", {**chat(1000, 0), "model": "gpt-4o-2024-08-06"}),
        *({"gpt-4o-mini": ONE}, 0.0025),
    ),
    "a prompt router": ("/model/my-router/converse", "", ROUTED, None, 6e-5),
    "a gateway's figure": (CHAT, "openai/gpt-4o", FEE_IN_COST, None, 0.5),
    "a figure that has a tool's fee": (CHAT, "m", TOOL_IN_COST, OWN, 0.5),
    "xAI's ticks": (CHAT, "unlisted", chat(9, 9, cost_in_usd_ticks=2e9), None, 0.2),
    "searches but not page views": (
        *(RESPONSES, "gpt-4o", response(search("search"), search("open_page"))),
        *(None, 0.0125),
    ),
    "a listed fee beside own rates": (
        *(RESPONSES, "gpt-4o", response(search("search"))),
        *({"gpt-4o": ONE}, 0.011),
    ),
    "an own fee beside listed rates": (
        *(RESPONSES, "gpt-4o", response({"type": "image_generation_call"})),
        *({"gpt-4o": {"image_generation": 0.04}}, 0.0425),
    ),
    "an own fee in place of the listed": (
        *(RESPONSES, "gpt-4o", response(search("search"))),
        *({"gpt-4o": {"web_search": 0.025}}, 0.0275),
    ),
    "own audio": (CHAT, "m", HEARD, {"m": ONE | {"input_audio": 10}}, 0.0046),
    "an own tier": (
        CHAT,
        "m",
        {**chat(1000, 0), "service_tier": "flex"},
        {"m": ONE | {"flex": 0.4}},
        4e-4,
    ),
    "a free model's audio": (CHAT, "m", HEARD, {"m": {"input": 0, "output": 0}}, 0),
    "grounding by query": (*gemini("gemini-3-flash-preview", QUERIES), None, 0.0285),
    "grounding by prompt": (*gemini("gemini-2.5-flash", QUERIES), {"gemini-2.5-flash": ONE}, 0.036),
}


@pytest.mark.parametrize(("path", "model", "reply", "prices", "usd"), EXACT.values(), ids=EXACT)
def test_every_part_is_priced(sell, path, model, reply, prices, usd):
    assert sell(path, model, reply, prices).cost_usd == pytest.approx(usd)


RAN_CODE = {"type": "server_tool_use", "name": "bash_code_execution"}
RAN_CODE_STREAM = [
    {"type": "message_start", "message": {"model": "m", "usage": USED}},
    {"type": "content_block_delta", "delta": {"text": "I will run it."}},
    {"type": "content_block_start", "content_block": RAN_CODE},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 0}},
    {"type": "message_stop"},
]
CITED = chat(1000, 0)
CITED["choices"][0]["message"]["annotations"] = [{"type": "url_citation"}]
MAPS = {"groundingChunks": [{"maps": {}}]}
LOWER_BOUNDS = {
    "an advisor with no price": (MESSAGES, "m", ADVISED, "advisor"),
    "code at Anthropic": (MESSAGES, "m", claude(RAN_CODE), "code_execution"),
    "code in a stream": (MESSAGES, "m", RAN_CODE_STREAM, "code_execution"),
    "a search at Anthropic": (
        *(MESSAGES, "m", claude(server_tool_use={"web_search_requests": 1}), "web_search"),
    ),
    "fast mode": (MESSAGES, "m", claude(speed="fast"), "fast tier"),
    "a region": (MESSAGES, "m", claude(inference_geo="us"), "us tier"),
    "code at OpenAI": (RESPONSES, "m", response({"type": "code_interpreter_call"}), "code_exec"),
    "an image": (RESPONSES, "m", response({"type": "image_generation_call"}), "image_generation"),
    "priority": (RESPONSES, "m", response(service_tier="priority"), "priority tier"),
    "audio": (CHAT, "m", HEARD, "input audio"),
    "a search in chat": (CHAT, "m", CITED, "hosted tool"),
    "maps": (*gemini("m", MAPS), "hosted tool"),
    "Nova's grounding": (
        *("/model/m/converse", "", converse({"toolUse": {"name": "nova_grounding"}}), "web_search"),
    ),
}


@pytest.mark.parametrize(("path", "model", "reply", "why"), LOWER_BOUNDS.values(), ids=LOWER_BOUNDS)
def test_a_part_with_no_price_is_not_free_beside_own_rates(sell, path, model, reply, why):
    bill = sell(path, model, reply, {"m": ONE})
    assert (bill.cost_usd, bill.cost_bounds) == (None, (pytest.approx(0.001), math.inf))
    assert why in bill.unknown_cost


def test_a_flex_tier_that_the_list_lacks_is_between_half_and_the_whole(sell):
    bill = sell(CONVERSE, "", converse(serviceTier={"type": "flex"}))
    assert (bill.cost_usd, bill.cost_bounds) == (None, pytest.approx((3e-5, 6e-5)))


def test_a_free_model_does_not_make_its_fallback_free(sell):
    reply = {**chat(1000, 0), "model": "dear/other"}
    bill = sell(CHAT, "m", reply, {"m": {"input": 0, "output": 0}}, models=["dear/other"])
    assert bill.cost_usd is None
    assert "'dear/other', which answered for 'm'" in bill.unknown_cost


def test_a_deployment_keeps_its_own_price_and_says_what_answered(sell):
    bill = sell(CHAT, "m", {**chat(1000, 0), "model": "gpt-4o"}, {"m": ONE})
    assert bill.cost_usd == pytest.approx(0.001)
    assert "the reply names 'gpt-4o'" in bill.warnings[0]


@pytest.mark.parametrize(("charge", "usd"), [("0.5", 0.5), ("0", 0.0025), ("None", 0.0025)])
def test_a_litellm_proxys_figure(sell, charge, usd):
    bill = sell(CHAT, "gpt-4o", chat(1000, 0), headers={"x-litellm-response-cost": charge})
    assert bill.cost_usd == pytest.approx(usd)


def test_a_price_per_token_is_questioned_and_held_against_the_budget(server, ask, start):
    prices = PriceBook({"gpt-4o-mini": {"input": 2.5e-6, "output": 1e-5}})
    bill = run_trial(start(budget=Budget(0.01)), lambda: [ask() for _ in range(99)], prices=prices)
    assert "Did you mean input=2.5 output=10?" in bill.warnings[0]
    assert len(server.answers) == 3


def test_a_model_outside_the_combo_with_no_price_counts_as_the_dearest(server, ask, start):
    def agent():
        for _ in range(99):
            ask(model="made-up")

    bill = run_trial(start(budget=Budget(1)), agent, roles={"solver": "gpt-4o"})
    assert "no sure price" in str(bill.stop)
    assert len(server.answers) == 4


@pytest.mark.parametrize("polls", [0, 1, 3])
def test_a_background_response_is_charged_once_when_a_poll_sees_it_end(server, ask, start, polls):
    meter, url = start(budget=Budget(100)), server.url + RESPONSES
    states = [{"status": "queued"}, {"status": "in_progress"}]

    def script(answer):
        answer.json(
            {"id": "resp_1", "model": "gpt-4o", **(states.pop(0) if states else response())}
        )

    def agent():
        ask.client.post(url, json={"model": "gpt-4o", "input": "hi", "background": True})
        for _ in range(polls):
            assert ask.client.get(f"{url}/resp_1").json()["id"] == "resp_1"

    server.script = script
    bill = run_trial(meter, agent)

    assert len(bill.calls) == 1
    if polls == 3:
        assert bill.cost_usd == bill.spent_usd == meter.spent_usd == pytest.approx(0.0025)
        assert meter.budget.set_aside_usd == pytest.approx(0)
    else:
        assert "no poll saw it end" in bill.unknown_cost
        assert meter.budget.set_aside_usd == bill.cost_bounds.high > 0.0025


def test_a_background_response_may_be_polled_as_a_stream(server, ask, meter):
    url, job = server.url + RESPONSES, {"id": "resp_1", "model": "gpt-4o"}
    events = [
        {"type": "response.output_text.delta", "delta": "yes"},
        {"type": "response.completed", "response": job | response()},
    ]

    def agent():
        ask.client.post(url, json={"model": "gpt-4o", "input": "hi", "background": True})
        server.always(chunks=list(map(sse, events)), headers={"content-type": SSE})
        assert "response.completed" in ask.client.get(f"{url}/resp_1?stream=true").text

    server.script = lambda answer: answer.json(job | {"status": "queued"})
    assert run_trial(meter, agent).cost_usd == pytest.approx(0.0025)


@pytest.mark.parametrize(
    ("provider", "flavor"),
    [("openai", "chat"), ("openai", "responses"), ("anthropic", "default"), ("aws", "default")],
)
def test_usage_is_what_genai_prices_extracts(provider, flavor):
    extractors = get_snapshot().find_provider(None, provider, None).extractors
    extractor = next(each for each in extractors if each.api_flavor == flavor)
    rng = random.Random(0)
    for _ in range(50):
        usage = {}
        for mapping in extractor.mappings:
            path = [mapping.path] if isinstance(mapping.path, str) else mapping.path
            if all(isinstance(step, str) for step in path) and (
                mapping.required or rng.random() < 0.5
            ):
                holder = reduce(lambda at, step: at.setdefault(step, {}), path[:-1], usage)
                holder[path[-1]] = rng.randrange(1, 10) * (1000 if mapping.required else 1)
        _, theirs = extractor.extract({"model": "any", "usage": usage})
        ours = extract(provider, flavor, usage)
        assert ours
        assert ours == {unit: number for unit, number in vars(theirs).items() if number}
