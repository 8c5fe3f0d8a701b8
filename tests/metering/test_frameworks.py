import asyncio
import contextvars
import json
import operator
from typing import Annotated, TypedDict
from urllib.parse import unquote

import pytest
import yaml

from pytest_agentopt import Draft
from pytest_agentopt.export.providers import PROVIDERS
from pytest_agentopt.metering.scope import Scope
from pytest_agentopt.script import litellm_config
from tests.support import sdks
from tests.support.agents import run_trial
from tests.support.dialects import TEXT
from tests.support.providers import BEDROCK_CLAUDE, KEY

pytestmark = pytest.mark.frameworks

MESSAGES = [{"role": "user", "content": "hi"}]
AWS = {
    "aws_access_key_id": "AKIDUMMY0",
    "aws_secret_access_key": KEY,
    "aws_region_name": "us-east-1",
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("model", "path", "keys"),
    [
        ("openai/gpt-4o-mini", "/v1", {"api_key": KEY}),
        ("anthropic/claude-haiku-4-5", "", {"api_key": KEY}),
        ("gemini/gemini-2.5-flash-lite", "/v1beta", {"api_key": KEY}),
        (f"bedrock/converse/{BEDROCK_CLAUDE}", "", AWS),
    ],
    ids=["openai", "anthropic", "gemini", "bedrock"],
)
def test_litellm(litellm, server, start, model, path, keys, is_async, stream):
    request = {"model": model, "messages": MESSAGES, "api_base": server.url + path, **keys}
    texts = []

    async def call_async():
        reply = await litellm.acompletion(**request, stream=stream)
        return [chunk async for chunk in reply] if stream else reply

    def agent():
        reply = (
            asyncio.run(call_async()) if is_async else litellm.completion(**request, stream=stream)
        )
        parts = [each.choices[0].delta for each in reply] if stream else [reply.choices[0].message]
        texts.append("".join(part.content or "" for part in parts))

    bills = [
        run_trial(start(cache=mode), agent, roles={"solver": model}) for mode in ("on", "only")
    ]

    assert texts == [TEXT, TEXT]
    assert [bill.cost_usd for bill in bills] == pytest.approx([server.bill] * 2)
    assert [[call.role for call in bill.calls] for bill in bills] == [["solver"]] * 2
    assert_it_is_drafted(start(), server, agent)
    assert texts[2:] == [TEXT]


def assert_it_is_drafted(meter, server, agent):
    server.answers.clear()
    bill = run_trial(meter, agent, swaps={"solver": ({}, Draft("small", "large", final=True))})
    assert [each.model for each in server.answers] == ["small", "large"]
    assert [call.role for call in bill.calls] == ["solver"] * 2


def test_litellms_native_client_never_makes_a_trial_look_cheap(litellm, server, meter):
    request = {"messages": MESSAGES, "api_base": server.url, "api_key": KEY, "max_tokens": 9}

    def agent():
        litellm.completion(model="anthropic/claude-haiku-4-5", **request)
        asyncio.run(litellm.anthropic.messages.acreate(model="claude-haiku-4-5", **request))

    bill = run_trial(meter, agent)

    assert server.bill > bill.calls[0].cost_usd > 0
    is_noticed = bill.cost_usd is None and "LiteLLM's native messages client" in bill.unseen
    assert is_noticed or bill.cost_usd == pytest.approx(server.bill)


class State(TypedDict):
    said: Annotated[list, operator.add]


@pytest.mark.parametrize("is_async", [False, True])
def test_langgraph_branches_that_share_a_model(server, meter, is_async, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    graphs = pytest.importorskip("langgraph.graph")
    chat = pytest.importorskip("langchain_openai").ChatOpenAI
    model = chat(model="gpt-4o-mini", base_url=f"{server.url}/v1", api_key=KEY, streaming=True)
    roles = dict.fromkeys(["left", "right"], "gpt-4o-mini")
    ledger = meter.open(Scope(roles=roles))
    graph = graphs.StateGraph(State)
    for role in roles:

        def node(state, role=role):
            with ledger.role(role):
                return {"said": [model.invoke(role).content]}

        graph.add_node(role, node).add_edge(graphs.START, role)
    agent = graph.compile()

    with ledger.owning(), ledger.timing():
        start = {"said": []}
        state = asyncio.run(agent.ainvoke(start)) if is_async else agent.invoke(start)
    bill = ledger.close()

    assert state["said"] == [TEXT, TEXT]
    assert sorted(call.role for call in bill.calls) == ["left", "right"]
    assert bill.cost_usd == pytest.approx(server.bill)


@pytest.fixture
def dspy(litellm, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path_factory.mktemp("dspy")))
    return pytest.importorskip("dspy")


def dspy_model(dspy, server, **options):
    url = f"{server.url}/v1"
    return dspy.LM("openai/gpt-4o-mini", model_type="chat", api_base=url, api_key=KEY, **options)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_dspys_own_engine_is_metered_and_replayed(dspy, server, meter, is_async):
    def agent():
        model = dspy_model(dspy, server, cache=False)
        assert TEXT in str(asyncio.run(model.acall("hi")) if is_async else model("hi"))

    bills = [run_trial(meter, agent) for _ in range(2)]

    assert "lm15" in server.answers[0].request_headers["user-agent"]
    assert [bill.cost_usd for bill in bills] == pytest.approx([server.bill] * 2)
    assert_it_is_drafted(meter, server, agent)


def test_a_stream_through_dspys_transport_is_metered(dspy, server, meter):
    from dspy._vendor.lm15.transports import StdlibTransport, TransportRequest

    body = json.dumps({"model": "gpt-4o-mini", "messages": MESSAGES, "stream": True}).encode()
    request = TransportRequest("POST", f"{server.url}/v1/chat/completions", [], body)

    def agent():
        with StdlibTransport() as transport, transport.stream(request) as reply:
            assert b"usage" not in reply.read()

    assert run_trial(meter, agent).cost_usd == pytest.approx(server.bill)


@pytest.fixture(params=["dspy", "litellm", "langchain", "langchain async"])
def remembering(request, server, monkeypatch):
    """Asks a model, through a framework whose own cache is on."""
    options = {"model": "gpt-4o-mini", "base_url": f"{server.url}/v1", "api_key": KEY}
    if request.param == "dspy":
        return dspy_model(request.getfixturevalue("dspy"), server)
    if request.param == "litellm":
        litellm = request.getfixturevalue("litellm")
        monkeypatch.setattr(litellm, "cache", litellm.Cache(type="local"))
        return lambda text: litellm.completion(
            messages=[{"role": "user", "content": text}], **options
        )
    caches = pytest.importorskip("langchain_core.caches")
    model = pytest.importorskip("langchain_openai").ChatOpenAI(
        cache=caches.InMemoryCache(), **options
    )
    if request.param == "langchain":
        return model.invoke
    runner = asyncio.Runner()
    request.addfinalizer(runner.close)  # noqa: PT021
    return lambda text: runner.run(model.ainvoke(text), context=contextvars.copy_context())


def test_a_frameworks_cache_serves_a_trial_only_what_that_trial_asked(remembering, server, meter):
    bills = [run_trial(meter, lambda: (remembering("hi"), remembering("hi"))) for _ in range(2)]
    assert [bill.cost_usd for bill in bills] == pytest.approx([server.bill] * 2)
    assert len(server.answers) == 1


@pytest.mark.parametrize(
    "sdk",
    [sdks.openai_chat, sdks.openai_responses, sdks.claude, sdks.gemini, sdks.boto3_converse],
    ids=lambda sdk: sdk.__name__,
)
def test_litellm_calls_an_exported_entry_as_the_agent_did(litellm, server, meter, monkeypatch, sdk):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, KEY)
    for name, value in AWS.items():
        monkeypatch.setenv(name.upper(), value)
    bill = run_trial(meter, lambda: sdk(server.url, False, False), roles={"solver": None})
    config = litellm_config.render({"solver": "mine"}, {"solver": "mine"}, {}, bill.calls)

    reply = litellm.Router(**yaml.safe_load(config)).completion(model="mine", messages=MESSAGES)

    by_agent, by_litellm = server.answers
    assert reply.choices[0].message.content == TEXT
    assert (unquote(by_litellm.path), by_litellm.model) == (unquote(by_agent.path), by_agent.model)


@pytest.mark.parametrize("provider", sorted(set(PROVIDERS.values())))
def test_litellm_knows_each_exported_prefix(litellm, provider):
    assert provider in litellm.provider_list
