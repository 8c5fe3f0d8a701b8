"""Simulated replies in each provider's own words, all for the same tokens.

Each function returns a JSON document, or a content type and a stream's chunks.
"""

import base64
import json
import struct
import zlib

WORDS = ("Hello ", "wörld")
TEXT = "".join(WORDS)
FRESH, CACHED, WRITTEN, VISIBLE, THOUGHT = 1000, 400, 200, 50, 30
SSE = "text/event-stream"
EVENT_STREAM = "application/vnd.amazon.eventstream"


def sse(data, named=False):
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def frame(kind, payload, message_type="event"):
    fields = {":message-type": message_type, f":{message_type}-type": kind}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + b"\x07" + struct.pack(">H", len(text)) + text.encode()
        for name, text in fields.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


def chat(model, body, stream, **more_usage):
    usage = {
        "prompt_tokens": FRESH + CACHED,
        "completion_tokens": VISIBLE + THOUGHT,
        "total_tokens": FRESH + CACHED + VISIBLE + THOUGHT,
        "prompt_tokens_details": {"cached_tokens": CACHED},
        "completion_tokens_details": {"reasoning_tokens": THOUGHT},
        **more_usage,
    }
    head = {"id": "c1", "object": "chat.completion", "created": 1, "model": model}
    if not stream:
        message = {"role": "assistant", "content": TEXT}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return {**head, "choices": [choice], "usage": usage}
    head["object"] = "chat.completion.chunk"
    opening = {"role": "assistant", "content": "", "refusal": None}
    deltas = [opening, *({"content": each} for each in WORDS), {}]
    choices = [
        {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None if delta else "stop"}
        for delta in deltas
    ]
    events = [{**head, "choices": [choice]} for choice in choices]
    if body.get("stream_options", {}).get("include_usage"):
        events.append({**head, "choices": [], "usage": usage})
    return SSE, [*map(sse, events), b"data: [DONE]\n\n"]


def responses(model, body, stream):
    content = [{"type": "output_text", "text": TEXT, "annotations": []}]
    whole = {
        "id": "r1",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "completed",
        "error": None,
        "output": [{"type": "message", "id": "m1", "role": "assistant", "content": content}],
        "usage": {
            "input_tokens": FRESH + CACHED,
            "input_tokens_details": {"cached_tokens": CACHED},
            "output_tokens": VISIBLE + THOUGHT,
            "output_tokens_details": {"reasoning_tokens": THOUGHT},
        },
    }
    if not stream:
        return whole
    begun, item = (
        {**whole, "status": "in_progress", "output": [], "usage": None},
        whole["output"][0],
    )
    at = {"item_id": "m1", "output_index": 0, "content_index": 0}
    events = [
        {"type": "response.created", "response": begun},
        {"type": "response.in_progress", "response": begun},
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, "content": []}},
        {"type": "response.content_part.added", **at, "part": {**content[0], "text": ""}},
        *({"type": "response.output_text.delta", **at, "delta": each} for each in WORDS),
        {"type": "response.output_text.done", **at, "text": TEXT},
        {"type": "response.content_part.done", **at, "part": content[0]},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return SSE, [sse(each, named=True) for each in events]


def embeddings(model, body, stream):
    vector = base64.b64encode(struct.pack("<2f", 0.5, 1.0)).decode()
    data = [{"object": "embedding", "index": 0, "embedding": vector}]
    return {"model": model, "data": data, "usage": {"prompt_tokens": FRESH, "total_tokens": FRESH}}


def _claude(model):
    usage = {
        "input_tokens": FRESH,
        "cache_read_input_tokens": CACHED,
        "cache_creation_input_tokens": WRITTEN,
        "output_tokens": VISIBLE + THOUGHT,
    }
    head = {"id": "m1", "type": "message", "role": "assistant", "model": model}
    whole = {**head, "content": [{"type": "text", "text": TEXT}], "stop_reason": "end_turn"}
    deltas = [{"type": "text_delta", "text": each} for each in WORDS]
    start = {**head, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    return {**whole, "usage": usage}, [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "ping"},
        *({"type": "content_block_delta", "index": 0, "delta": each} for each in deltas),
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": VISIBLE + THOUGHT},
        },
        {"type": "message_stop"},
    ]


def messages(model, body, stream):
    whole, events = _claude(model)
    return (SSE, [sse(each, named=True) for each in events]) if stream else whole


def gemini(model, body, stream):
    def part(text, visible, **more):
        usage = {
            "promptTokenCount": FRESH + CACHED,
            "cachedContentTokenCount": CACHED,
            "candidatesTokenCount": visible,
            "thoughtsTokenCount": THOUGHT,
        }
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, **more}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}

    if not stream:
        return part(TEXT, VISIBLE, finishReason="STOP")
    events = [part(WORDS[0], 1), part(WORDS[1], VISIBLE, finishReason="STOP")]
    return SSE, [sse(each).replace(b"\n", b"\r\n") for each in events]


def converse(model, body, stream):
    usage = {
        "inputTokens": FRESH,
        "cacheReadInputTokens": CACHED,
        "cacheWriteInputTokens": WRITTEN,
        "outputTokens": VISIBLE + THOUGHT,
        "totalTokens": FRESH + CACHED + WRITTEN + VISIBLE + THOUGHT,
    }
    if not stream:
        message = {"role": "assistant", "content": [{"text": TEXT}]}
        return {"output": {"message": message}, "stopReason": "end_turn", "usage": usage}
    deltas = [{"contentBlockIndex": 0, "delta": {"text": each}} for each in WORDS]
    return EVENT_STREAM, [
        frame("messageStart", {"role": "assistant"}),
        *(frame("contentBlockDelta", each) for each in deltas),
        frame("contentBlockStop", {"contentBlockIndex": 0}),
        frame("messageStop", {"stopReason": "end_turn"}),
        frame("metadata", {"usage": usage, "metrics": {"latencyMs": 1}}),
    ]


def invoke(model, body, stream):
    if "anthropic" in model:
        whole, events = _claude("claude-haiku-4-5-20251001")
    else:
        whole, events = {"generation": TEXT}, [{"generation": each} for each in WORDS]
    if not stream:
        return whole
    metrics = {"inputTokenCount": FRESH, "outputTokenCount": VISIBLE + THOUGHT}
    events[-1]["amazon-bedrock-invocationMetrics"] = metrics
    encoded = [base64.b64encode(json.dumps(each).encode()).decode() for each in events]
    return EVENT_STREAM, [frame("chunk", {"bytes": each}) for each in encoded]


def ollama(model, body, stream):
    def part(text, **more):
        return {"model": model, "message": {"role": "assistant", "content": text}, **more}

    counts = {
        "done": True,
        "done_reason": "stop",
        "prompt_eval_count": FRESH,
        "eval_count": VISIBLE + THOUGHT,
    }
    if not stream:
        return part(TEXT, **counts)
    lines = [*(part(each, done=False) for each in WORDS), part("", **counts)]
    return "application/x-ndjson", [json.dumps(each).encode() + b"\n" for each in lines]
