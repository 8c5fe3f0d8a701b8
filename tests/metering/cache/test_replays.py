"""What may be replayed, and for which requests."""

import json
import re
import sqlite3
import time
import uuid
import zlib
from contextlib import closing

import pytest

from pytest_agentopt.metering.cache.request_key import Fingerprint, parts_of, read_ignored
from pytest_agentopt.metering.scope import TrialLimits
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.wire.formats.registry import BUILT_IN, recognise
from tests.support.agents import question, run_trial
from tests.support.dialects import SSE
from tests.support.providers import MINI_USD

CHAT = "/v1/chat/completions"
USAGE = {"prompt_tokens": 9, "completion_tokens": 0}


def choice(content, reason):
    return {"choices": [{"message": {"content": content}, "finish_reason": reason}], "usage": USAGE}


def is_replayed(meter, ask, url, body=None, headers=None, **scope):
    post = ask.client.post
    bill = run_trial(meter, lambda: post(url, json=body or question(), headers=headers), **scope)
    return bill.calls[0].replayed


@pytest.mark.parametrize(
    ("path", "reply", "is_a_failure"),
    [
        (CHAT, {"choices": [], "usage": USAGE}, True),
        (CHAT, {"choices": None}, True),
        (CHAT, {}, True),
        (CHAT, {"object": "error", "message": "Restarting.", "code": 500}, True),
        (CHAT, b"data: [DONE]\n\n", True),
        (CHAT, choice(None, "stop"), False),
        ("/v1/responses", {"status": "completed", "output": []}, False),
        ("/v1/messages", {"type": "message", "content": []}, True),
        ("/v1/messages", {"content": [], "stop_reason": "end_turn"}, False),
        ("/models/m:generateContent", {"candidates": []}, True),
        ("/models/m:generateContent", {"candidates": [{"finishReason": "OTHER"}]}, False),
        ("/model/m/converse", {"output": {}}, True),
        ("/api/chat", {"message": {"content": ""}, "done": True}, True),
        ("/v2/chat", {"message": {}}, True),
        ("/v1/embeddings", {"data": []}, True),
    ],
)
def test_a_200_with_no_answer_is_not_replayed(server, ask, meter, path, reply, is_a_failure):
    if isinstance(reply, bytes):
        server.always(chunks=[reply], headers={"content-type": SSE})
    else:
        server.script = lambda answer: answer.json(reply)

    def agent():
        ask.client.post(server.url + path, json=question(input="hi"))

    assert [bool(run_trial(meter, agent).failure) for _ in range(2)] == [is_a_failure] * 2
    assert len(server.answers) == 2


@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_an_empty_reply_with_a_reason_is_the_models_answer(server, ask, meter, reason):
    server.script = lambda answer: answer.json(choice("", reason))
    calls = [run_trial(meter, ask).calls[0] for _ in range(2)]
    assert [(call.replayed, call.hit_token_limit) for call in calls] == [
        (False, reason == "length"),
        (True, reason == "length"),
    ]


def test_a_slow_reply_does_not_put_later_runs_past_their_limit(server, ask, meter):
    server.script = lambda answer: time.sleep(0.8 if len(server.answers) == 1 else 0.25)

    def agent():
        return ask("one"), ask("two")

    bills = [run_trial(meter, agent, limits=TrialLimits(seconds=1)) for _ in range(2)]
    assert [bill.stop is None for bill in bills] == [False, True]


def test_a_reply_that_took_longer_than_a_new_limit_is_asked_for_again(server, ask, meter):
    server.script = lambda answer: len(server.answers) == 1 and time.sleep(0.6)
    run_trial(meter, ask)
    assert run_trial(meter, ask, limits=TrialLimits(seconds=0.5)).stop is None


@pytest.mark.parametrize(
    ("header", "routes"),
    [
        *((name, True) for name in ("x-portkey-config", "x-portkey-virtual-key", "x-tenant")),
        *((name, False) for name in ("traceparent", "x-request-id", "user-agent", "x-api-key")),
    ],
)
def test_a_header_is_part_of_the_key_unless_it_is_known_to_be_idle(ask, meter, header, routes):
    replays = [is_replayed(meter, ask, ask.url, headers={header: value}) for value in "aba"]
    assert replays == [False, not routes, True]


TOOL_LOOPS = {
    CHAT: lambda id_: [
        {"role": "assistant", "tool_calls": [{"id": id_, "function": {"name": "f"}}]},
        {"role": "tool", "tool_call_id": id_, "content": "found"},
    ],
    "/v1/messages": lambda id_: [
        {"role": "assistant", "content": [{"type": "tool_use", "id": id_, "name": "f"}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id_}]},
    ],
    "/v1/responses": lambda id_: [
        {"type": "function_call", "call_id": id_, "name": "f"},
        {"type": "function_call_output", "call_id": id_, "output": "found"},
    ],
    "/models/m:generateContent": lambda id_: [
        {"role": "model", "parts": [{"functionCall": {"id": id_, "name": "f"}}]},
        {"role": "user", "parts": [{"functionResponse": {"response": {}, "id": id_}}]},
    ],
    "/model/m/converse": lambda id_: [
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": id_, "name": "f"}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": id_}}]},
    ],
}


def with_turns(path, turns):
    field = "input" if "responses" in path else "contents" if "generate" in path else "messages"
    return {"model": "m", field: turns}


@pytest.mark.parametrize("path", TOOL_LOOPS)
def test_made_up_tool_call_ids_do_not_keep_a_reply_from_being_replayed(server, ask, meter, path):
    bodies = [with_turns(path, TOOL_LOOPS[path](uuid.uuid4().hex)) for _ in range(2)]
    assert [is_replayed(meter, ask, server.url + path, each) for each in bodies] == [False, True]


def test_which_call_a_result_answers_still_counts(ask, meter):
    calls = {"role": "assistant", "tool_calls": [{"id": "a"}, {"id": "b"}]}
    for id_ in "ab":
        body = with_turns(CHAT, [calls, {"role": "tool", "tool_call_id": id_, "content": "x"}])
        assert not is_replayed(meter, ask, ask.url, body)


def test_a_miss_names_the_part_and_a_pattern_that_then_replays_it(ask, start):
    def run(**scope):
        return run_trial(start(), lambda: ask(f"Ticket {uuid.uuid4()}: hi"), **scope).calls[0]

    assert run().not_replayed == ""
    where = run().not_replayed
    assert where.startswith("messages[0], which holds a UUID")
    ignored = read_ignored([re.search(r'r"(.*)"', where)[1]])
    assert [run(ignored=ignored).replayed for _ in range(2)] == [False, True]
    assert not is_replayed(start(), ask, ask.url, question("Ticket 7: bye"), ignored=ignored)


@pytest.mark.parametrize(
    ("given", "message"), [(["("], "no regular expression"), (7, "a list"), (".*", "whole prompts")]
)
def test_a_bad_pattern(given, message):
    with pytest.raises(AgentoptError, match=message):
        read_ignored(given)


def test_a_conversation_that_the_provider_has_forgotten_is_bought_again(server, ask, meter):
    def script(answer):
        earlier = answer.body.get("previous_response_id")
        if earlier and earlier not in held:
            answer.error(400, f"Previous response with id '{earlier}' not found.")
        else:
            held.add(name := f"resp_{len(server.answers)}")
            answer.json({**json.loads(answer.chunks[0]), "id": name})

    def talk(*turns):
        earlier = {}
        for turn in turns:
            body = {"model": "gpt-4o-mini", "input": turn, **earlier}
            reply = ask.client.post(f"{server.url}/v1/responses", json=body).json()
            earlier = {"previous_response_id": reply.get("id")}

    held, server.script = set(), script
    run_trial(meter, lambda: talk("a", "b", "c"))
    held.clear()
    stale, again = (run_trial(meter, lambda: talk("a", "b", "new")) for _ in range(2))

    assert stale.failure.startswith("a replayed reply has expired")
    assert (again.failure, again.cost_usd) == ("", pytest.approx(3 * MINI_USD))


def test_a_variable_that_holds_the_models_name_is_no_key(ask, meter, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "gpt-4o-mini")
    assert [is_replayed(meter, ask, ask.url) for _ in range(2)] == [False, True]
    assert meter.redact("gpt-4o-mini") == "gpt-4o-mini"


def test_any_other_variable_that_keeps_replies_out_is_named(ask, meter, monkeypatch):
    monkeypatch.setenv("KIND_KEY", "chat.completion")
    assert "KIND_KEY" in run_trial(meter, ask).warnings[0]


def as_version_0_1_stored_it(store, url, body, reply=None):
    """Rewrites the store's one row: under the old key, and without the newer facts."""
    found = recognise(BUILT_IN, url, {}, json.dumps(body).encode())
    key = Fingerprint.as_first_stored(found.request, found.model, parts_of(body)).key("", 0)
    with closing(sqlite3.connect(store / "store.sqlite3")) as database, database:
        facts, stored = database.execute("SELECT facts, body FROM responses").fetchone()
        facts = json.dumps({k: v for k, v in json.loads(facts).items() if k != "hit_token_limit"})
        stored = json.dumps(reply).encode() if reply else stored
        row = key, facts, stored, zlib.crc32(stored, zlib.crc32(facts.encode()))
        database.execute("UPDATE responses SET key = ?, facts = ?, body = ?, checksum = ?", row)


@pytest.mark.parametrize(
    ("headers", "replayed"),
    [({}, True), ({"x-team": "a"}, True), ({"x-portkey-config": "a"}, False)],
)
def test_an_old_reply_is_found_under_its_old_key(ask, start, store, headers, replayed):
    body = with_turns(CHAT, TOOL_LOOPS[CHAT]("call_7"))
    is_replayed(start(), ask, ask.url, body)
    as_version_0_1_stored_it(store, ask.url, body)
    assert is_replayed(start(), ask, ask.url, body, headers) is replayed


def test_an_old_reply_is_read_again(ask, start, store):
    run_trial(start(), ask)
    flex = {**choice("yes", "length"), "service_tier": "flex"}
    as_version_0_1_stored_it(store, ask.url, question(), flex)
    (call,) = run_trial(start(), ask).calls
    assert (call.replayed, call.hit_token_limit, call.cost_usd) == (True, True, None)

    as_version_0_1_stored_it(store, ask.url, question(), {"choices": []})
    assert not is_replayed(start(), ask, ask.url)
