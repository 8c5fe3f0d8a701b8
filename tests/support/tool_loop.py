"""Makes the simulated providers answer with any text or tool call, whole or streamed."""

import json
from typing import NamedTuple

from tests.support import dialects
from tests.support.dialects import EVENT_STREAM, SSE, frame, sse


class Use(NamedTuple):
    tool: str
    arguments: str = "{}"  # Text, so that it can be broken.


def say(answer, said):
    """Keeps the usage, so that the server's bill holds."""
    stream = answer.body.get("stream") or "stream" in answer.path.lower()
    speak = next(each for part, each in _SPEAKERS.items() if part in answer.path.lower())
    whole, kind, events = speak(answer, said)
    if stream:
        answer.headers["content-type"], answer.chunks = kind, events
    else:
        answer.json(whole)


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _id(answer):
    return f"call_{len(answer.content)}"


def _chat(answer, said):
    whole = dialects.chat(answer.model, {}, False)
    if isinstance(said, Use):
        call = {"id": _id(answer), "type": "function"}
        message = {"tool_calls": [call | {"function": {"name": said[0], "arguments": said[1]}}]}
        deltas = [{"tool_calls": [call | {"index": 0, "function": {"name": said.tool}}]}]
        deltas += [
            {"tool_calls": [{"index": 0, "function": {"arguments": x}}]} for x in _halves(said[1])
        ]
    else:
        message, deltas = {"content": said}, [{"content": each} for each in _halves(said)]
    reason = "tool_calls" if isinstance(said, Use) else "stop"
    whole["choices"][0].update(message={"role": "assistant", **message}, finish_reason=reason)
    head = {**whole, "object": "chat.completion.chunk", "usage": None}
    choices = [{"index": 0, "delta": {"role": "assistant", **each}} for each in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": reason})
    events = [head | {"choices": [each]} for each in choices]
    if answer.body.get("stream_options", {}).get("include_usage"):
        events.append(head | {"choices": [], "usage": whole["usage"]})
    return whole, SSE, [*map(sse, events), b"data: [DONE]\n\n"]


def _responses(answer, said):
    whole = dialects.responses(answer.model, {}, False)
    if isinstance(said, Use):
        item = {"type": "function_call", "id": "f1", "call_id": _id(answer), "name": said.tool}
        whole["output"] = [item | {"arguments": said.arguments}]
    else:
        whole["output"][0]["content"][0]["text"] = said
    begun = whole | {"status": "in_progress", "output": [], "usage": None}
    item = {"output_index": 0, "item": whole["output"][0]}
    events = [
        {"type": "response.created", "response": begun},
        {"type": "response.output_item.added", **item},
        {"type": "response.output_item.done", **item},
        {"type": "response.completed", "response": whole},
    ]
    return whole, SSE, [sse(each, named=True) for each in events]


def _object(said):
    try:
        return json.loads(said.arguments)
    except ValueError:
        return said.arguments


def _messages(answer, said):
    whole, (start, *_, end, stop) = dialects._claude(answer.model)
    if isinstance(said, Use):
        block = {"type": "tool_use", "id": _id(answer), "name": said.tool, "input": {}}
        whole |= {"content": [block | {"input": _object(said)}], "stop_reason": "tool_use"}
        deltas = [{"type": "input_json_delta", "partial_json": x} for x in _halves(said[1])]
    else:
        block = {"type": "text", "text": ""}
        whole["content"] = [block | {"text": said}]
        deltas = [{"type": "text_delta", "text": each} for each in _halves(said)]
    end["delta"]["stop_reason"] = whole["stop_reason"]
    events = [
        start,
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": each} for each in deltas),
        {"type": "content_block_stop", "index": 0},
        *(end, stop),
    ]
    return whole, SSE, [sse(each, named=True) for each in events]


def _gemini(answer, said):
    whole = dialects.gemini(answer.model, {}, False)
    is_use = isinstance(said, Use)
    part = {"functionCall": {"name": said[0], "args": _object(said)}} if is_use else {"text": said}
    whole["candidates"][0]["content"]["parts"] = [part]
    return whole, SSE, [sse(whole)]


def _converse(answer, said):
    whole = dialects.converse(answer.model, {}, False)
    at, use = {"contentBlockIndex": 0}, {"toolUseId": _id(answer), "name": said[0]}
    if isinstance(said, Use):
        block = {"toolUse": use | {"input": _object(said)}}
        frames = [frame("contentBlockStart", at | {"start": {"toolUse": use}})]
        deltas = [{"toolUse": {"input": each}} for each in _halves(said.arguments)]
    else:
        block, frames, deltas = {"text": said}, [], [{"text": each} for each in _halves(said)]
    whole["output"]["message"]["content"] = [block]
    frames += [frame("contentBlockDelta", at | {"delta": each}) for each in deltas]
    start, *_, stop, end, usage = dialects.converse(answer.model, {}, True)[1]
    return whole, EVENT_STREAM, [start, *frames, stop, end, usage]


_SPEAKERS = {
    "/completions": _chat,
    "/responses": _responses,
    "/messages": _messages,
    "generatecontent": _gemini,
    "/converse": _converse,
}
