"""One call, as each exporter would write it."""

import json

import pytest

from tests.support.traces import call, counts, generation, logged, otlp, span, usage

ASKED = [{"role": "user", "content": "Where is it?"}]
BARE = {"gen_ai.request.model": "gpt-4o"} | usage(100, 10)
OPENINFERENCE = {
    "openinference.span.kind": "LLM",
    "llm.model_name": "gpt-4o",
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.contents.0.message_content.type": "text",
    "llm.input_messages.0.message.contents.0.message_content.text": "Where is it?",
    "llm.output_messages.0.message.role": "assistant",
    "llm.output_messages.0.message.content": "Here.",
    "llm.token_count.prompt": 100,
    "llm.token_count.completion": 10,
}
INDEXED = {
    "gen_ai.prompt.0.role": "user",
    "gen_ai.prompt.0.content": "Where is it?",
    "gen_ai.completion.0.role": "assistant",
    "gen_ai.completion.0.content": "Here.",
}
EVENTS = [
    {"name": "gen_ai.user.message", "attributes": {"content": '[{"text": "Where is it?"}]'}},
    {"name": "gen_ai.choice", "attributes": {"message": '[{"text": "Here."}]'}},
]
STREAM = [
    {"choices": [{"delta": {"content": "He"}}]},
    {"choices": [{"delta": {"content": "re."}, "finish_reason": "stop"}]},
    {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}},
]
TAGS = [{"key": key, "type": "string", "value": value} for key, value in call().items()]
EXPORTS = {
    "gen_ai": otlp(span("a", "", call())),
    "gen_ai, indexed": otlp(span("a", "", BARE | INDEXED)),
    "gen_ai, events": otlp(span("a", "", BARE, events=EVENTS)),
    "OpenInference": otlp(span("a", "", OPENINFERENCE)),
    "console": {"context": {"trace_id": "0xab", "span_id": "0xcd"}, "attributes": call()},
    "table": {"context.trace_id": "t", "context.span_id": "a"}
    | {f"attributes.{name}": value for name, value in OPENINFERENCE.items()},
    "Jaeger": {
        "data": [{"traceID": "t", "spans": [{"traceID": "t", "spanID": "a", "tags": TAGS}]}]
    },
    "Langfuse API": {"data": [generation(usage={"input": 100, "output": 10})], "meta": {}},
    "Langfuse blob": {
        "id": "g",
        "trace_id": "t",
        "type": "GENERATION",
        "provided_model_name": "gpt-4o",
        "input": json.dumps(ASKED),
        "output": "Here.",
        "usage_details": {"input": 40, "input_cached_tokens": 60, "output": 10, "total": 110},
    },
    "Langfuse, cache within": generation(
        usageDetails={"input": 100, "input_cache_read": 60, "output": 10, "total": 110}
    ),
    "chat": logged(),
    "chat, retyped": {
        "request": {"model": "gpt-4o", "messages": [{"role": "User ", "content": "Where is it?"}]},
        "response": logged()["response"]
        | {"usage": {"prompt_tokens": "100", "completion_tokens": "10"}},
    },
    "chat, flat": logged()["request"] | {"response": logged()["response"]},
    "chat, streamed": logged(response="".join(f"data: {json.dumps(x)}\n\n" for x in STREAM)),
    "Anthropic": logged(
        response={
            "type": "message",
            "content": [{"type": "text", "text": "Here."}],
            "usage": {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 10},
        }
    ),
    "Gemini": {
        "url": "/v1beta/models/gpt-4o:generateContent",
        "request": {"contents": [{"role": "user", "parts": [{"text": "Where is it?"}]}]},
        "response": {
            "candidates": [{"content": {"parts": [{"text": "Here."}]}}],
            "usageMetadata": {
                "promptTokenCount": 100,
                "candidatesTokenCount": 4,
                "thoughtsTokenCount": 6,
            },
        },
    },
}


@pytest.mark.parametrize("name", EXPORTS)
def test_every_format_gives_the_same_datapoint(run_import, name):
    result = run_import([EXPORTS[name]])
    row = result.row
    assert (row["input"], row["output"], row["models"]) == ("Where is it?", "Here.", ["gpt-4o"])
    assert counts(row) == (1, 100, 10)
    assert "Skipped" not in result.said


def test_ids_join_in_any_spelling(run_import):
    outer = span("AAAAAAAAAAE=", "", call(), trace="AAAAAAAAAAAAAAAAAAAAqw==")
    inner = {"context": {"trace_id": 171, "span_id": 2}, "parent_id": f"0x{1:016x}"}
    row = run_import([outer], [inner | {"attributes": call((5, 1))}]).row
    assert (row["id"], *counts(row)) == (f"{171:032x}", 1, 5, 1)


def test_the_agents_input_is_preferred_to_its_prompt(run_import):
    trace = {"id": "t1", "timestamp": "2025-01-01 10:00:00", "input": {"question": "Where?"}}
    assert run_import([generation()], [trace]).row["input"] == "Where?"


def test_a_trace_without_its_observations_has_no_counts(run_import):
    row = run_import(
        [{"id": "t1", "input": "Where?", "output": "Here.", "observations": ["g"]}]
    ).row
    assert (*counts(row), row["cost_usd"]) == (None, None, None, None)


def test_a_structured_answer_is_not_taken_for_a_message(run_import):
    answer = {"role": "engineer", "content": "Builds things."}
    assert json.loads(run_import([generation(output=answer)]).row["output"]) == answer


def test_a_conversation_keeps_its_turns(run_import):
    later = [{"role": "assistant", "content": "Which?"}, {"role": "user", "content": "Mine."}]
    assert run_import([logged(later=later)]).row["input"] == [*ASKED, *later]


def test_the_logged_steps_of_a_tool_loop_are_one_datapoint(run_import):
    use = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    asks = {"role": "assistant", "tool_calls": [use]}
    result = {"role": "tool", "tool_call_id": "c1", "content": "shelf"}
    loop = [logged(answered=asks), logged(later=[asks, result])]
    rows = run_import(loop * 3).rows  # Some servers give every first tool call the same id.
    assert [(row["output"], *counts(row)) for row in rows] == [("Here.", 2, 200, 20)] * 3


def test_messages_whose_text_was_withheld_are_no_input(run_import):
    assert "no input is recorded" in run_import([generation(input=[{"role": "user"}])]).said


def test_a_reply_alone_is_not_taken_for_a_request(run_import):
    reply = EXPORTS["Anthropic"]["response"] | {"model": "claude-haiku-4-5"}
    assert "found no datapoint" in run_import([reply]).said
