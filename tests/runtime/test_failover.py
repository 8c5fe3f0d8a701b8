import asyncio
import json
import socket
from contextlib import suppress
from dataclasses import replace

import anthropic
import httpx
import openai
import pytest
from botocore.exceptions import ClientError, EndpointConnectionError

from pytest_agentopt import afailover, failover
from pytest_agentopt.core.calls import Call
from pytest_agentopt.policies.fallbacks import fallbacks_for
from pytest_agentopt.runtime.failover import is_provider_failure
from pytest_agentopt.wire.outcome import CallStatus
from tests.policies.world import World, trial_of
from tests.support.provider import Reply

RIGHT = {"large": 20, "medium": 18, "small": 15, "tiny": 12}
MESSAGES = [{"role": "user", "content": "hello"}]


def search(providers, right=RIGHT, **objective):
    def make(model, number):
        calls = (Call(providers.get(model, "one"), model, CallStatus.OK),)
        latency = 9.0 if model == "small" else 1.0
        return trial_of(model, number, number < right[model], calls=calls, latency_s=latency)

    return World(20, list(right), make, **objective).search()


def listed(result):
    return [model for (model,) in fallbacks_for(result)]


def test_other_providers_come_first_and_then_better_scores():
    assert listed(search({})) == ["medium", "small", "tiny"]
    assert listed(search({"small": "two", "tiny": "three"})) == ["small", "tiny", "medium"]


def test_poor_slow_refused_and_barely_measured_combos_are_left_out():
    result = search({})
    thin = [replace(each, datapoints=3) if each.score < 0.8 else each for each in result.combos]
    assert listed(search({}, RIGHT | {"tiny": 2}, max_latency=2)) == ["medium"]
    assert listed(replace(result, refused={("solver", "medium"): "no"})) == ["small", "tiny"]
    assert listed(replace(result, combos=thin)) == ["medium"]
    assert listed(replace(result, chosen=None)) == []


@pytest.fixture
def lock(tmp_path):
    path = tmp_path / "agentopt.lock.yaml"
    path.write_text(
        "version: 1\nevals:\n  qa:\n    combo: {solver: a}\n"
        "    fallbacks: [{solver: b}, {solver: c}]\n"
    )
    return path


@pytest.fixture
def ask(provider):
    with openai.OpenAI(max_retries=0) as client:

        def ask(combo):
            return client.chat.completions.create(model=combo["solver"], messages=MESSAGES).model

        yield ask


def fail(provider, **statuses):
    provider.script = lambda request: Reply("text", statuses.get(request.model, 200))


def test_it_moves_down_the_list_while_providers_fail(provider, lock, ask):
    assert failover("qa", ask, lock) == "a"
    fail(provider, a=429, b=503, z=500)
    assert failover("qa", ask, lock, first={"solver": "z"}) == "c"
    assert [request.model for request in provider.requests] == ["a", "z", "a", "b", "c"]


def test_the_requests_own_fault_is_raised_unless_told_otherwise(provider, lock, ask):
    fail(provider, a=400)
    with pytest.raises(openai.BadRequestError):
        failover("qa", ask, lock)
    assert failover("qa", ask, lock, when=lambda error: True) == "b"


def test_the_last_error_says_what_was_tried(provider, lock, ask):
    fail(provider, a=429, b=500, c=500)
    with pytest.raises(openai.InternalServerError, match=r"'a'} \(RateLimitError\)"):
        failover("qa", ask, lock)


def test_an_async_agent_fails_over_from_a_provider_that_is_down(provider, lock):
    async def ask(combo):
        if combo["solver"] == "a":
            async with anthropic.AsyncAnthropic(
                api_key="x", base_url=down, max_retries=0
            ) as client:
                return await client.messages.create(model="a", max_tokens=1, messages=MESSAGES)
        async with openai.AsyncOpenAI() as client:
            return await client.chat.completions.create(model=combo["solver"], messages=MESSAGES)

    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        assert asyncio.run(afailover("qa", ask, lock)).model == "b"


def wrapped(cause):
    error = RuntimeError("a framework's own error")
    error.__cause__ = cause
    return error


def aws(status):
    return ClientError({"ResponseMetadata": {"HTTPStatusCode": status}}, "Converse")


@pytest.mark.parametrize(
    ("error", "moves_on"),
    [
        (aws(429), True),
        (aws(403), False),
        (EndpointConnectionError(endpoint_url="unused"), True),
        (wrapped(httpx.ReadTimeout("slow")), True),
        (wrapped(KeyError("bug")), False),
        (ExceptionGroup("tasks", [TimeoutError(), aws(500)]), True),
        (ExceptionGroup("tasks", [TimeoutError(), KeyError()]), False),
    ],
)
def test_provider_failures_are_told_from_bugs(error, moves_on):
    assert is_provider_failure(error) is moves_on


@pytest.mark.parametrize(
    ("reply", "moves_on"),
    [
        (Reply("Flex tier capacity exceeded.", 498), True),
        (Reply("Try again.", 424), True),
        (Reply("The model `a` has been deprecated.", 404), True),
        (Reply("You have reached your specified API usage limits.", 400), True),
        (Reply("File not found: file_1", 404, code="not_found_error"), False),
        (Reply("Incorrect API key provided", 401), False),
    ],
)
def test_it_moves_on_when_the_model_cannot_be_served(provider, lock, ask, reply, moves_on):
    provider.script = lambda request: reply if request.model == "a" else "text"
    with suppress(openai.APIStatusError):
        failover("qa", ask, lock)
    assert [request.model for request in provider.requests] == ["a", "b"][: 1 + moves_on]


@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize(("code", "tried"), [("server_error", 2), ("invalid_prompt", 1)])
def test_a_stream_that_ends_with_response_failed_fails_over(server, tmp_path, raises, code, tried):
    entry = "{combo: {solver: down}, fallbacks: [{solver: up}]}"
    (tmp_path / "agentopt.lock.yaml").write_text(f"version: 1\nevals: {{qa: {entry}}}\n")
    event = {"type": "response.failed", "response": {"error": {"code": code, "message": "no"}}}

    def script(answer):
        if answer.model == "down":
            sent = f"event: response.failed\ndata: {json.dumps(event)}\n\n".encode()
            answer.chunks = [answer.chunks[0], sent[:30], sent[30:]]

    def checked(last):
        if raises and last.type == "response.failed":
            raise RuntimeError("the framework's own error")

    def agent(combo):
        with openai.OpenAI(base_url=server.url, api_key="dummy") as client:
            checked([*client.responses.create(model=combo["solver"], input="hi", stream=True)][-1])

    async def async_agent(combo):
        async with openai.AsyncOpenAI(base_url=server.url, api_key="dummy") as client:
            stream = await client.responses.create(model=combo["solver"], input="hi", stream=True)
            checked([each async for each in stream][-1])

    server.script = script
    with suppress(RuntimeError):
        failover("qa", agent, tmp_path)
    with suppress(RuntimeError):
        asyncio.run(afailover("qa", async_agent, tmp_path))
    assert [each.model for each in server.answers] == ["down", "up"][:tried] * 2
