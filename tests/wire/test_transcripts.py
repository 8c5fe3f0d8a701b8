import base64
import json
import random
import re

import pytest

from pytest_agentopt.wire.formats.transcript import Message, ToolUse, messages_in, reply_in
from pytest_agentopt.wire.reply import events_in
from tests.support import sdks
from tests.support.agents import question, run_trial
from tests.support.dialects import TEXT
from tests.support.recorded import recorded_calls
from tests.support.tool_loop import Use, say


@pytest.mark.parametrize(("sdk", "is_async", "stream"), sdks.WAYS)
def test_every_way_to_call_a_model_reads_the_same_live_and_replayed(
    server, meter, sdk, is_async, stream
):
    expected = "[embedding]" if sdk is sdks.openai_embeddings else TEXT
    for replayed in (False, True):
        [call] = run_trial(meter, lambda: sdk(server.url, is_async, stream), transcribed=True).calls
        assert call.replayed == replayed
        assert call.conversation == ((Message("user", "hi"),), Message("assistant", expected))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "path", ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/model/m/converse"]
)
def test_a_tool_call_has_one_shape(server, meter, ask, path, stream):
    server.script = lambda answer: say(answer, Use("look", '{"b":2,"a":"ö"}'))
    url, body = server.url + path, question(stream=stream, input="hi")
    [call] = run_trial(meter, lambda: ask.client.post(url, json=body), transcribed=True).calls
    assert call.conversation.reply == ("assistant", "", (ToolUse("look", '{"a": "ö", "b": 2}'),))


def test_files_stay_out():
    data = base64.b64encode(random.Random(0).randbytes(900)).decode()
    parts = [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
        {"type": "document", "source": {"type": "text", "data": "A whole file."}},
        {"inlineData": {"mimeType": "audio/wav", "data": data}},
        {"type": "text", "text": f"See {data} now"},
    ]
    [message] = messages_in({"messages": [{"role": "user", "content": parts}]})
    bare = re.sub(r" [0-9a-f]{6}\]", "]", message.text)
    assert bare == "[image]\n[document]\n[file]\nSee [encoded data] now"
    parts[1]["source"]["data"] = "Another file."
    assert messages_in({"messages": [{"role": "user", "content": parts}]}) != (message,)


def strings_in(value, *keys):
    if isinstance(value, dict):
        for key, each in value.items():
            is_wanted = key in keys and isinstance(each, str)
            yield from [each] if is_wanted else strings_in(each, *keys)
    for each in value if isinstance(value, list) else ():
        yield from strings_in(each, *keys)


def test_every_recorded_call_comes_out_readable():
    for call in recorded_calls():
        body = json.loads(call["request"])
        messages = messages_in(body)
        read = "\n".join(each.text for each in messages)
        turns = body.get("messages") or body.get("input") or body.get("contents") or []
        users = [x for x in turns if isinstance(x, dict) and x.get("role") == "user"]
        missing = [x for x in strings_in(users, "text", "content") if x[:5000] not in read]
        assert not missing, call["id"]
        assert {each.role for each in messages} <= {"system", "user", "assistant", "tool"}
        reply = reply_in(events_in({"content-type": call["content_type"]}, call["body"]))
        assert call["status"] != 200 or reply.text or reply.tool_calls, call["id"]
        assert not re.search(r"[\w+/]{400}", repr([messages, reply])), call["id"]


@pytest.mark.parametrize(
    "deltas",
    [
        [(0, "a", "find", '{"n": 1}'), (0, "b", "find", '{"n": 2}')],
        [(0, "", "find", '{"n": 1}'), (0, "", "find", '{"n": 2}')],
        [
            (0, "a", "find", ""),
            (0, "", "", '{"n": 1}'),
            (0, "b", "find", ""),
            (0, "", "", '{"n": 2}'),
        ],
        [
            (0, "a", "find", '{"n"'),
            (0, "b", "find", '{"n"'),
            (0, "a", "", ":1}"),
            (0, "b", "", ":2}"),
        ],
        [
            (0, "a", "find", '{"n"'),
            (1, "b", "find", '{"n"'),
            (0, "c", "", ":1}"),
            (1, "", "find", ":2}"),
        ],
        [(None, "a", "find", '{"n"'), (None, "", "", ":1}"), (None, "b", "find", '{"n": 2}')],
    ],
    ids=["one index", "no ids", "in pieces", "interleaved", "new ids for pieces", "no index"],
)
def test_parallel_tool_calls_stay_apart_however_a_stream_numbers_them(deltas):
    calls = [
        {"index": at, "id": id, "function": {"name": name, "arguments": text}}
        for at, id, name, text in deltas
    ]
    reply = reply_in([{"choices": [{"index": 0, "delta": {"tool_calls": [x]}}]} for x in calls])
    assert reply.tool_calls == (("find", '{"n": 1}'), ("find", '{"n": 2}'))
