"""Small exports, in the shapes that the formats' specifications give."""

import json


def chat(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def span(id, parent="", attributes=None, trace="t1", name="step", start=0, end=9, **more):
    def wrapped(value):
        return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": str(value)}

    return {
        "traceId": trace,
        "spanId": id,
        "parentSpanId": parent,
        "name": name,
        "startTimeUnixNano": str((1_750_000_000 + start) * 10**9),
        "endTimeUnixNano": str((1_750_000_000 + end) * 10**9),
        "attributes": [{"key": k, "value": wrapped(v)} for k, v in (attributes or {}).items()],
        **more,
    }


def usage(read, written):
    return {"gen_ai.usage.input_tokens": read, "gen_ai.usage.output_tokens": written}


def call(tokens=(100, 10), asked="Where is it?", answered="Here.", model="gpt-4o"):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model,
        "gen_ai.input.messages": chat("user", asked),
        "gen_ai.output.messages": chat("assistant", answered),
        **(usage(*tokens) if tokens else {}),
    }


def otlp(*spans):
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": list(spans)}]}]}


def generation(**fields):
    said = {"input": [{"role": "user", "content": "Where is it?"}], "output": "Here."}
    return {"id": "g", "traceId": "t1", "type": "GENERATION", "model": "gpt-4o"} | said | fields


def logged(asked="Where is it?", answered="Here.", later=(), **fields):
    message = answered if isinstance(answered, dict) else {"role": "assistant", "content": answered}
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": asked}, *later]}
    response = {
        "choices": [{"message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10},
    }
    return {"request": request, "response": response} | fields


def lines(*records):
    return "".join(json.dumps(each) + "\n" for each in records)


def counts(row):
    return row["calls"], row["input_tokens"], row["output_tokens"]
