"""OpenAI's two wire formats, chat completions and Responses, whole or as a stream of events."""

import json
import re

from simulated.models import Prompt


def read_prompt(request):
    messages = request.get("messages") or request.get("input") or []
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    system, turns, tool_result = [request.get("instructions") or ""], [], None
    for message in messages:
        text = _text(message.get("content") or message.get("output") or "")
        if message.get("role") == "tool" or message.get("type") == "function_call_output":
            tool_result = text
        elif message.get("role") in ("system", "developer"):
            system.append(text)
        else:
            turns.append(text)
    tool = None
    if request.get("tools"):
        function = request["tools"][0].get("function", request["tools"][0])
        tool = function["name"], next(iter(function["parameters"]["properties"]), "")
    effort = request.get("reasoning_effort") or (request.get("reasoning") or {}).get("effort")
    return Prompt(request["model"], "\n".join(system).strip(), turns, tool, tool_result, effort)


def chat(request, prompt, reply):
    tokens_in, tokens_out = _tokens(prompt, reply)
    usage = {
        "prompt_tokens": tokens_in,
        "completion_tokens": tokens_out,
        "total_tokens": tokens_in + tokens_out,
        "completion_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
    }
    message, end = {"role": "assistant", "content": reply.text}, "stop"
    if reply.tool_argument:
        call = {"index": 0, "id": "call_1", "type": "function", "function": _call(prompt, reply)}
        message, end = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
    head = {"id": "simulated", "object": "chat.completion", "created": 1, "model": prompt.model}
    if not request.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": end}
        return head | {"choices": [choice], "usage": usage}
    head["object"] = "chat.completion.chunk"
    opening = {"role": "assistant", "content": "", "refusal": None}
    deltas = [{"content": word} for word in _words(reply.text)]
    if reply.tool_argument:
        deltas = [{"tool_calls": message["tool_calls"]}]
    events = [
        head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else end}]}
        for delta in (opening, *deltas, {})
    ]
    if (request.get("stream_options") or {}).get("include_usage"):
        events.append(head | {"choices": [], "usage": usage})
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"


def responses(request, prompt, reply):
    tokens_in, tokens_out = _tokens(prompt, reply)
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "content": [part]}
    if reply.tool_argument:
        item = {"id": "fc_1", "type": "function_call", "call_id": "call_1", **_call(prompt, reply)}
    item["status"] = "completed"
    response = {
        "id": "simulated",
        "object": "response",
        "created_at": 1,
        "model": prompt.model,
        "status": "completed",
        "output": [item],
        "parallel_tool_calls": False,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": tokens_in,
            "output_tokens": tokens_out,
            "total_tokens": tokens_in + tokens_out,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
        },
    }
    if not request.get("stream"):
        return response
    at = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    begun = response | {"status": "in_progress", "output": [], "usage": None}
    events = [("created", {"response": begun}), ("in_progress", {"response": begun})]
    if reply.tool_argument:
        events.append(("output_item.added", {"output_index": 0, "item": item}))
    else:
        events.append(("output_item.added", {"output_index": 0, "item": item | {"content": []}}))
        events.append(("content_part.added", at | {"part": part | {"text": ""}}))
        for word in _words(reply.text):
            events.append(("output_text.delta", at | {"delta": word, "logprobs": []}))
        events.append(("output_text.done", at | {"text": reply.text, "logprobs": []}))
        events.append(("content_part.done", at | {"part": part}))
    events.append(("output_item.done", {"output_index": 0, "item": item}))
    events.append(("completed", {"response": response}))
    return "".join(
        f"event: response.{kind}\n"
        f"data: {json.dumps({'type': f'response.{kind}', 'sequence_number': number} | fields)}\n\n"
        for number, (kind, fields) in enumerate(events)
    )


def _text(content):
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def _words(text):
    return re.findall(r"\s*\S+|\s+", text)


def _call(prompt, reply):
    name, argument = prompt.tool
    return {"name": name, "arguments": json.dumps({argument: reply.tool_argument})}


def _tokens(prompt, reply):
    read = prompt.system + "".join(prompt.turns) + (prompt.tool_result or "")
    written = reply.tool_argument or reply.text
    return len(read) // 4 + 1, len(written) // 4 + 1 + reply.reasoning_tokens
