"""A row has the user's own words, and the agent's own answer and tool calls."""

import json

import pytest

from tests.support.traces import call, counts, generation, logged, otlp, span, usage

AGENT = {"openinference.span.kind": "AGENT"}
BARE = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"} | usage(100, 10)
MASKS = [
    *("redacted-by-litellm", "__REDACTED__", "[REDACTED]", "<elided>", "****"),
    *("<fully masked due to failed mask function>", "[Scrubbed due to 'auth']"),
]
FIND = {"name": "find", "arguments": {"order": 7}}


def turns(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(texts)]


def asking(name, arguments, text=None):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "content": text, "tool_calls": [{"function": function}]}


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_is_neither_a_question_nor_an_answer(run_import, mask):
    result = run_import(
        [
            logged(mask, id="log"),
            span("a", "", BARE | {"input.value": mask}, "otel"),
            generation(traceId="fuse", input={"question": mask, "user": mask}),
            generation(traceId="inner", output=mask),
            {"id": "inner", "input": mask, "output": mask},
        ]
    )
    assert [result.row[x] for x in ("id", "input", "output")] == ["inner", "Where is it?", None]
    assert "3 traces: no input is recorded, or it is masked" in result.said


@pytest.mark.parametrize("text", ["Mail [REDACTED] now", "redacted", "***Urgent***", "[1]"])
def test_a_question_that_only_resembles_a_mask_is_kept(run_import, text):
    assert run_import([logged(text)]).row["input"] == text


@pytest.mark.parametrize("kind", ["GUARDRAIL", "EVALUATOR"])
@pytest.mark.parametrize("export", ["otel", "langfuse", "older langfuse"])
def test_checks_before_and_after_the_agent_count_only_in_its_totals(run_import, kind, export):
    marked, records = {"openinference.span.kind": kind}, []
    for at, said in enumerate([("Safe?", "SAFE"), ("Q", "A"), ("A", "SAFE")]):
        parent, is_check = f"p{at}", at != 1
        if export == "otel":
            records.append(span(parent, "", marked if is_check else {}, start=at))
            records.append(span(f"c{at}", parent, call((100, 10), *said), start=at))
            continue
        marks = {"type": kind} if export == "langfuse" else {"metadata": {"attributes": marked}}
        records.append(
            {"id": parent, "traceId": "t1", "type": "SPAN"} | (marks if is_check else {})
        )
        records.append(
            generation(id=f"c{at}", parentObservationId=parent, input=said[0], output=said[1])
        )
    row = run_import(records).row
    assert (row["input"], row["output"], row["calls"]) == ("Q", "A", 3)


def test_a_request_that_a_guardrail_stopped_has_only_what_the_agent_recorded(run_import):
    check = [span("g", "r", {"openinference.span.kind": "GUARDRAIL"}), span("c", "g", call())]
    assert "only a guardrail" in run_import(check).said
    row = run_import([span("r", "", AGENT | {"input.value": "Q"}), *check]).row
    assert (row["input"], row["output"]) == ("Q", None)


DAY = {"day": "Monday"}
RESULTS = {
    "on the agent": [span("r", "", {"final_result": json.dumps(DAY)}), span("c", "r", call())],
    "as a tool call": [logged(answered=asking("final_result", DAY, "Here it is."))],
    "Vercel": [span("c", "", call() | {"ai.response.object": json.dumps(DAY)})],
    "LangChain": [generation(output={"messages": turns("Q", "Done."), "structured_response": DAY})],
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_structured_result_is_the_answer(run_import, name):
    assert json.loads(run_import(RESULTS[name]).row["output"]) == DAY


@pytest.mark.parametrize(
    "result", [{"output": DAY}, {"title": "T", "content": ["a", "b"]}, {"choices": ["a", "b"]}]
)
def test_a_result_with_the_field_names_of_a_reply_stays_whole(run_import, result):
    assert json.loads(run_import([generation(output=result)]).row["output"]) == result


def test_a_chat_in_one_trace_reaches_the_turn_that_was_answered(run_import):
    chat = turns("Q1", "A1", "Q2", "A2", "Q3", "A3")
    result = run_import(
        [logged("Q1", chat[n]["content"], chat[1:n], trace_id="t") for n in (1, 3, 5)]
    )
    assert (result.row["input"], result.row["output"]) == (chat[:5], "A3")
    assert "cover several turns" in result.said


def test_a_turn_that_the_agent_wrote_is_not_the_users(run_import):
    def steps(text):
        return [generation(input=turns("Q")), generation(id="h", input=turns("Q", "Here.", text))]

    assert run_import(steps("Observation: 7")).row["input"] == "Q"
    assert run_import([{"id": "t1", "input": "Q"}, *steps("Improve it.")]).row["input"] == "Q"


def test_a_chat_that_lost_attributes_is_read_from_its_copy_or_skipped(run_import):
    chat = turns(*(f"turn {n}" for n in range(81)))
    kept = BARE | {
        f"llm.input_messages.{n}.message.{key}": value
        for n, turn in enumerate(chat[:61])
        for key, value in turn.items()
    }
    copy = json.dumps({"messages": chat})
    assert run_import([span("a", "", kept | {"input.value": copy})]).row["input"] == chat
    for more in ({}, {"input.value": copy[:999]}):
        result = run_import([span("a", "", kept | more, droppedAttributesCount=40)])
        assert "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in result.said
    full = {"trace_id": "t", "span_id": "a", "attributes": kept | {"x": 1, "y": 2}}
    assert "cut its chat short" in run_import([full]).said


def wrapped(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": k, "value": wrapped(value[k])} for k in value]}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(wrapped, value))}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value or ""}


def logs(*events):
    """Each event is a name, a body and attributes. They share one time, as in a coarse clock."""
    records = [
        {
            "traceId": "t1",
            "spanId": "a",
            "timeUnixNano": str(1_750_000_001 * 10**9),
            "eventName": name,
            "body": wrapped(body),
            "attributes": wrapped(attributes)["kvlistValue"]["values"],
        }
        for name, body, attributes in events
    ]
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}


CHAT = turns("yes", "Sure?", "yes")
REPLY = asking("find", {"order": 7}, "Here.")
LOGGED = {
    "each message": logs(
        *((f"gen_ai.{x['role']}.message", {"content": x["content"]}, {}) for x in CHAT),
        ("gen_ai.choice", {"index": 0, "message": REPLY}, {}),
        ("gen_ai.choice", {"index": 1, "message": {"content": "There."}}, {}),
        ("", "An ordinary line of the log.", {}),
    ),
    "the whole call": logs(
        (
            "gen_ai.client.inference.operation.details",
            "",
            {
                "gen_ai.input.messages": [
                    {"role": x["role"], "parts": [{"type": "text", "content": x["content"]}]}
                    for x in CHAT
                ],
                "gen_ai.output.messages": [
                    {
                        "role": "assistant",
                        "parts": [
                            {"type": "text", "content": "Here."},
                            {"type": "tool_call"} | FIND,
                        ],
                    }
                ],
            },
        )
    ),
}


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("name", LOGGED)
def test_messages_in_log_records_join_their_span(run_import, name, copies):
    row = run_import([LOGGED[name]] * copies, [otlp(span("a", "", BARE))]).row
    assert (row["input"], row["output"], *counts(row)) == (CHAT, "Here.", 1, 100, 10)
    assert row["tool_calls"] == [FIND]


def test_a_completions_prompt_and_choice_are_read(run_import):
    said = {"llm.prompts.0.prompt.text": "Q", "llm.choices.0.completion.text": "A"}
    row = run_import([span("a", "", BARE | said)]).row
    assert (row["input"], row["output"]) == ("Q", "A")


def test_a_tool_call_is_listed_once_from_the_reply_or_else_from_its_span(run_import):
    asks = BARE | {"input.value": "Q", "output.value": json.dumps(REPLY)}
    tool = {"gen_ai.tool.name": "find", "gen_ai.tool.call.arguments": '{"order": 7}'}
    ran = [span("t", "", tool), span("u", "t", tool)]
    assert run_import([span("a", "", asks), *ran]).row["tool_calls"] == [FIND]
    silent = span("a", "", BARE | {"input.value": "Q"})
    assert run_import([silent, *ran]).row["tool_calls"] == [FIND]
    assert run_import([silent]).row["tool_calls"] is None
    assert run_import([logged()]).row["tool_calls"] == []


def test_a_key_in_a_tools_arguments_is_not_written(run_import):
    reply = asking("connect", {"url": "postgres://app:Dummy2Dummy2@db"}, "Done.")
    [use] = run_import([logged(answered=reply)]).row["tool_calls"]
    assert use["arguments"] == {"url": "postgres://app:[redacted]@db"}
