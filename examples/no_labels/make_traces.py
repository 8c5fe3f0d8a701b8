"""Stands in for production: runs the agent, and writes its calls as OpenTelemetry spans."""

import json
from pathlib import Path

from agent import answer
from provider import simulated_provider


def as_parts(messages):
    return json.dumps(
        [
            {"role": x["role"], "parts": [{"type": "text", "content": x["content"]}]}
            for x in messages
        ]
    )


def as_otlp(number, request, reply):
    values = {
        "gen_ai.operation.name": {"stringValue": "chat"},
        "gen_ai.request.model": {"stringValue": request["model"]},
        "gen_ai.input.messages": {"stringValue": as_parts(request["messages"])},
        "gen_ai.output.messages": {"stringValue": as_parts([reply["choices"][0]["message"]])},
        "gen_ai.usage.input_tokens": {"intValue": reply["usage"]["prompt_tokens"]},
        "gen_ai.usage.output_tokens": {"intValue": reply["usage"]["completion_tokens"]},
    }
    attributes = [{"key": key, "value": value} for key, value in values.items()]
    span = {"traceId": f"{number:032x}", "spanId": f"{number:016x}", "attributes": attributes}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


with simulated_provider(day="last week") as calls:
    for order in range(1000, 1100):
        answer(f"Where is order {order}?")
lines = [json.dumps(as_otlp(number, *call)) + "\n" for number, call in enumerate(calls, 1)]
Path(__file__).with_name("traces.jsonl").write_text("".join(lines))
print(f"Wrote {len(lines)} traces of a simulated model to traces.jsonl.")
