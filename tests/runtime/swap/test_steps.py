"""`Escalate` and `Draft`."""

import asyncio
import json
import re

import aiohttp
import openai
import pytest

from pytest_agentopt import AgentoptError, Draft, Escalate, Model
from pytest_agentopt.runtime.swap.step import Step
from tests.support import sdks
from tests.support.agents import question
from tests.support.dialects import TEXT, sse
from tests.support.recorded import recorded_calls
from tests.support.tool_loop import Use, say

TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"required": required}}}
    for name, required in (("look", []), ("refund", ["usd"]))
]
WITH_TOOLS = (sdks.openai_chat, sdks.openai_on_httpx, sdks.openai_responses, sdks.claude)
WITH_TOOLS += (sdks.gemini, sdks.boto3_converse, sdks.by_hand)


def models(server):
    return [each.model for each in server.answers]


def turn(tool="look", arguments="{}", result="fine"):
    call = {"id": "1", "type": "function", "function": {"name": tool, "arguments": arguments}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": result}]


def test_escalate_counts_each_tasks_own_answered_calls(server, lock, ask):
    server.script = lambda answer: len(server.answers) == 2 and answer.error(429)
    task = lock(solver=Escalate("small", "large", after=2))
    for calls in (5, 1):
        with task:
            for _ in range(calls):
                ask()
    assert models(server) == ["small", "small", "small", "large", "large", "small"]


def test_escalate_switches_once(server, lock, ask):
    steps = []

    def is_second(step):
        steps.append((step.role, step.number, step.messages[0]["content"]))
        return step.number == 2

    with lock(solver=Escalate("small", "large", when=is_second), when=is_second):
        for prompt in "abc":
            ask(prompt)
    assert models(server) == ["small", "large", "large"]
    assert steps == [("solver", 1, "a"), ("solver", 2, "b")]


def test_escalate_switches_on_trouble_by_default(server, lock, ask):
    with lock(solver=Escalate("small", "large")):
        for history in ([], turn(), turn(result="Error: no such order"), turn()):
            ask(messages=[*question()["messages"], *history], tools=TOOLS)
    assert models(server) == ["small", "small", "large", "large"]


def claude_turn(**result):
    use = {"type": "tool_use", "id": "1", "name": "look", "input": {}}
    answer = {"role": "user", "content": [{"type": "tool_result", "content": "no", **result}]}
    return [{"role": "assistant", "content": [use]}, answer]


def gemini_turn(response):
    return [
        {"role": "model", "parts": [{"functionCall": {"name": "look", "args": {}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "look", "response": response}}]},
    ]


def bedrock_turn(data):
    return [
        {"role": "assistant", "content": [{"toolUse": {"name": "look", "input": {}}}]},
        {"role": "user", "content": [{"toolResult": {"content": [{"json": data}]}}]},
    ]


def responses_turn(output):
    call = {"type": "function_call", "name": "look", "arguments": "{}"}
    return [{"type": "reasoning"}, call, {"type": "function_call_output", "output": output}]


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        (turn() + turn(arguments='{"page": 2}'), False),
        (turn(arguments='{"a": 1, "b": 2}') + turn(arguments='{"b":2,"a":1}'), True),
        (turn(arguments='{"usd": '), True),
        (turn("refund"), True),
        (turn("invented", result="Unknown tool: invented"), True),
        (turn("withdrawn"), False),
        (turn(result='{"error": "timed out"}'), True),
        (turn(result='{"error": null, "rows": 3}'), False),
        (turn(result="The log has no error: all is well"), False),
        (turn(result="Error: no") + turn(arguments='{"page": 2}'), False),
        ([*turn(result="Error: no"), {"role": "assistant"}, {"role": "user"}], False),
        (claude_turn(), False),
        (claude_turn(is_error=True), True),
        (claude_turn() * 2, True),
        (gemini_turn({"rows": 1}), False),
        (gemini_turn({"error": "no"}), True),
        (bedrock_turn({"rows": 1}), False),
        (bedrock_turn({"error": "no"}), True),
        (responses_turn("fine"), False),
        (responses_turn("An error occurred while running the tool."), True),
        (responses_turn("fine") * 2, True),
    ],
)
def test_signs_of_trouble(turns, expected):
    assert Step("solver", 2, {"messages": turns, "tools": TOOLS}).is_in_trouble is expected


@pytest.mark.parametrize("turn_with", [gemini_turn, bedrock_turn])
def test_a_result_that_is_data_is_read_as_its_json(turn_with):
    [result] = Step("solver", 2, {"messages": turn_with({"rows": 1})}).tool_results
    assert result.text == '{"rows": 1}'


@pytest.mark.parametrize("is_risky", [False, True])
@pytest.mark.parametrize(
    ("sdk", "is_async", "stream"), [x for x in sdks.WAYS if x[0] in WITH_TOOLS]
)
def test_the_agent_gets_the_draft_or_the_checkers_reply_alone(
    server, lock, sdk, is_async, stream, is_risky
):
    server.script = lambda x: is_risky and x.model == "small" and say(x, Use("refund"))
    with lock(solver=Draft("small", "large", risky=["refund"])):
        assert sdk(server.url, is_async, stream) == TEXT
    assert models(server) == ["small", "large"][: 1 + is_risky]


@pytest.mark.parametrize(("sdk", "is_async", "stream"), [x for x in sdks.WAYS if x[2]])
def test_a_compressed_or_unread_dialects_draft_arrives_whole(server, lock, sdk, is_async, stream):
    server.always(gzip="boto3" not in sdk.__name__)
    with lock(solver=Draft("anthropic.small" if "claude" in sdk.__name__ else "small", "large")):
        assert sdk(server.url, is_async, stream) == TEXT
    assert len(server.answers) == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("draft", "final", "is_redone"),
    [
        (Use("look"), False, False),
        (Use("look"), True, False),
        ("done", False, False),
        ("done", True, True),
        (Use("look", '{"page": '), False, True),
        (Use("refund"), False, True),
        (Use("invented"), False, True),
    ],
)
def test_which_drafts_are_redone(server, lock, ask, stream, draft, final, is_redone):
    server.script = lambda answer: say(answer, draft)
    with lock(solver=Draft("small", "large", final=final)):
        assert ("large" in ask(tools=TOOLS, stream=stream).text) == is_redone
    assert server.answers[-1].body == server.answers[0].body | {"model": models(server)[-1]}


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda x: x.error(429), ["small"]),
        (lambda x: x.json({"error": {"code": "tool_use_failed"}}, 400), ["small", "large"]),
        (lambda x: x.chunks.insert(1, sse({"error": "overloaded"})), ["small", "large"]),
        (lambda x: setattr(x, "chunks", [b"<html>"]), ["small", "large"]),
    ],
)
def test_a_draft_that_fails(server, lock, ask, spoil, expected):
    server.script = lambda answer: answer.model == "small" and spoil(answer)
    with lock(solver=Draft("small", "large")):
        ask(stream=True)
    assert models(server) == expected


def test_no_draft_is_left_in_a_conversation_that_the_provider_keeps(server, lock):
    with lock(solver=Draft("small", "large")), openai.OpenAI(base_url=server.url, api_key="k") as c:
        c.responses.create(model="m", input="hi", conversation="conv_1")
    assert models(server) == ["large"]


def test_a_checker_on_another_host_gets_none_of_a_sessions_headers(server, other, lock):
    async def run():
        async with aiohttp.ClientSession(server.url, headers={"x-api-key": "secret"}) as session:
            reply = await session.post("/v1/chat/completions", json=question())
            return await reply.json()

    with lock(solver=Draft("small", Model("large", other.url), final=True)):
        assert asyncio.run(run())["model"] == "large"
    assert server.answers[0].request_headers["x-api-key"] == "secret"
    assert "secret" not in json.dumps(other.answers[0].request_headers)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Model(""), "must be text"),
        (lambda: Model("m", base_url="api.openai.com/v1"), "takes an address"),
        (lambda: Model("m", base_url="https://a.test:port"), "takes an address"),
        (lambda: Model("m", base_url="https://me:sk-hidden@a.test"), "holds a key"),
        (lambda: Model("m", base_url="https://a.test?key=sk-hidden"), "holds a key"),
        (lambda: Model("m", key_env="gsk_hidden"), "name of a variable"),
        (lambda: Model("m", body={"extra": {"api_key": "sk-hidden"}}), "holds a key"),
        (lambda: Model("m", body={"model": "other"}), "cannot change 'model'"),
        (lambda: Model("m", body={"stop": {1}}), "JSON fields"),
        (lambda: Escalate("a", "b", after=0), "whole number from 1"),
        (lambda: Escalate("a", "b", when=3), "function of the step"),
        (lambda: Escalate("a", Draft("b", "c")), "names of models"),
        (lambda: Draft("a", "b", risky=[print]), "names of tools"),
    ],
)
def test_a_bad_candidate_is_refused_without_showing_a_key(make, message):
    with pytest.raises(AgentoptError, match=message) as raised:
        make()
    assert "hidden" not in str(raised.value)


def test_real_replies_are_redone_if_and_only_if_they_call_a_risky_tool():
    """The provider's own words say whether a reply calls one of the agent's tools."""
    said_so = re.compile(
        rb'(finish_reason|stop_reason|stopReason)": ?"(tool_calls|tool_use|TOOL_CALL)"'
        rb'|"type": ?"function_call"|"tool_calls": ?\[\{|"functionCall"|use_failed'
    )
    outcomes = []
    for call in recorded_calls():
        step = Step("solver", 1, json.loads(call["request"]))
        if call["status"] == 200 and step.tools:
            reply = 200, {"content-type": call["content_type"]}, call["body"]
            is_redone = step.needs_checking(*reply, risky=step.tools, final=False)
            outcomes.append((call["id"], bool(said_so.search(call["body"])), is_redone))
    assert len(outcomes) > 300
    assert [each for each in outcomes if each[1] != each[2]] == []
