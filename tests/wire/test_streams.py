import json
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.wire.formats import anthropic, bedrock, gemini, ollama, openai
from pytest_agentopt.wire.outcome import CallStatus
from pytest_agentopt.wire.reply import Reply
from tests.support import dialects, sdks
from tests.support.agents import run_trial
from tests.support.dialects import TEXT, frame, sse
from tests.support.providers import MINI_USD


def test_the_agent_gets_the_bytes_that_it_gets_without_us(ask, start):
    def read():
        with ask.stream() as reply:
            seen.append(b"".join(reply.iter_raw()))

    seen = []
    read()
    meter = start()
    bills = [run_trial(meter, read) for _ in range(2)]

    assert seen[0] == seen[1] == seen[2]
    assert b"usage" not in seen[0]
    assert [bill.cost_usd for bill in bills] == pytest.approx([MINI_USD] * 2)


def test_usage_that_the_agent_asked_for_reaches_it(ask, meter):
    def agent():
        with ask.stream(stream_options={"include_usage": True}) as reply:
            assert b"prompt_tokens" in reply.read()

    assert run_trial(meter, agent).cost_usd == pytest.approx(MINI_USD)


def test_a_chunk_is_passed_on_before_the_next_is_sent(server, ask, meter):
    got_first, in_time = threading.Event(), []

    def wait():
        in_time.append(got_first.wait(10))
        time.sleep(0.05)

    server.script = lambda answer: answer.chunks.insert(2, wait)

    def agent():
        with ask.stream() as reply:
            for _ in reply.iter_raw():
                got_first.set()

    (call,) = run_trial(meter, agent).calls

    assert in_time == [True]
    assert 0 < call.first_token_s <= call.latency_s - 0.05


def test_a_server_that_rejects_the_usage_option_gets_the_request_as_written(server, ask, meter):
    server.script = lambda answer: "stream_options" in answer.body and answer.error(422, "extra")

    def agent():
        for _ in range(2):
            with ask.stream() as reply:
                assert b"[DONE]" in reply.read()

    bill = run_trial(meter, agent)

    assert [answer.status for answer in server.answers] == [422, 200, 200]
    assert [call.status for call in bill.calls] == [CallStatus.OK] * 2
    assert bill.cost_usd is None
    assert "reported none" in bill.unknown_cost


def stop_after_one_chunk(server, ask):
    server.script = lambda answer: answer.chunks.insert(2, lambda: time.sleep(0.3))

    def agent():
        with ask.stream() as reply:
            next(line for line in reply.iter_lines() if "Hello" in line)

    return agent


def test_closing_early_makes_the_cost_unknown_and_stores_nothing(server, ask, meter, store):
    bill = run_trial(meter, stop_after_one_chunk(server, ask))

    assert [call.status for call in bill.calls] == [CallStatus.INCOMPLETE]
    assert (bill.cost_usd, bill.failure) == (None, "")
    assert "stopped reading" in bill.unknown_cost
    assert not store.exists()


def test_a_free_model_is_free_even_without_usage(server, ask, meter):
    free = PriceBook({"gpt-4o-mini": {"input": 0, "output": 0}})
    assert run_trial(meter, stop_after_one_chunk(server, ask), prices=free).cost_usd == 0


def test_the_budget_stops_a_loop_of_streams_that_are_closed_early(server, ask, start):
    once = stop_after_one_chunk(server, ask)
    meter = start(budget=Budget(0.01))

    bill = run_trial(meter, lambda: [once() for _ in range(100)])

    assert 1 < len(server.answers) < 10
    assert "unfinished calls" in str(bill.stop)
    assert meter.spent_usd == meter.budget.spent_usd == 0


def test_stopping_at_the_finish_reason_loses_nothing(server, ask, meter):
    server.script = lambda answer: answer.chunks.insert(4, lambda: time.sleep(0.05))

    def agent():
        with ask.stream() as reply:
            next(line for line in reply.iter_lines() if '"stop"' in line)

    bills = [run_trial(meter, agent) for _ in range(2)]

    assert [bill.cost_usd for bill in bills] == pytest.approx([server.bill] * 2)


def test_a_stream_left_open_is_on_its_trials_bill(ask, meter):
    left = ask.stream()
    bill = run_trial(meter, left.__enter__)
    left.__exit__(None, None, None)

    assert [call.status for call in bill.calls] == [CallStatus.INCOMPLETE]
    assert meter.unowned_calls == []


OVERLOADED = {"type": "overloaded_error", "message": "Overloaded"}
FAILED_RESPONSE = {"type": "response.failed", "response": {"error": OVERLOADED}}


@pytest.mark.parametrize(
    ("sdk", "error"),
    [
        (sdks.openai_chat, sse({"error": OVERLOADED})),
        (sdks.openai_responses, sse(FAILED_RESPONSE, named=True)),
        (sdks.claude, sse({"type": "error", "error": OVERLOADED}, named=True)),
        (sdks.gemini, sse({"error": {"code": 503, "message": "Overloaded"}})),
        (sdks.ollama_chat, b'{"error": "Overloaded"}\n'),
        (sdks.boto3_converse, frame("throttlingException", OVERLOADED, "exception")),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_an_error_inside_a_200_is_a_failure(server, meter, store, sdk, error):
    server.script = lambda answer: answer.chunks.__setitem__(slice(1, None), [error])

    def agent():
        try:
            assert sdk(server.url, False, True) != TEXT
        except Exception as raised:
            seen.append(str(raised))

    seen = []
    bill = run_trial(meter, agent)

    assert all("Overloaded" in each for each in seen)
    assert bill.failure == "error in the reply: Overloaded"
    assert not store.exists()


STREAMS = [
    (openai.Chat(), dialects.chat),
    (openai.Responses(), dialects.responses),
    (anthropic.Messages(), dialects.messages),
    (gemini.Gemini(), dialects.gemini),
    (bedrock.Converse(), dialects.converse),
    (bedrock.Invoke(), dialects.invoke),
    (ollama.Ollama(), dialects.ollama),
]


def read(wire_format, content_type, chunks):
    reply = Reply(wire_format, 200, {"content-type": content_type})
    return b"".join(map(reply.feed, chunks)) + reply.end(), reply.reading


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.sampled_from(STREAMS), st.lists(st.integers(0, 1500), max_size=12))
def test_where_chunks_break_changes_nothing(stream, cuts):
    wire_format, dialect = stream
    content_type, chunks = dialect("anthropic", {"stream_options": {"include_usage": True}}, True)
    whole = b"".join(chunks)
    edges = [0, *sorted(cuts), len(whole) + 1500]

    passed, reading = read(
        wire_format, content_type, map(whole.__getitem__, map(slice, edges, edges[1:]))
    )

    assert passed == whole
    assert reading.complete
    assert reading.usage.tokens.output == dialects.VISIBLE + dialects.THOUGHT
    assert reading.usage == read(wire_format, content_type, chunks)[1].usage


@pytest.mark.parametrize("body", [{"choices": 7}, {"choices": [None]}, [1, 2], "text"])
def test_an_odd_reply_reaches_the_agent_and_has_an_unknown_cost(server, ask, meter, body):
    server.script = lambda answer: answer.json(body)
    seen = []

    bill = run_trial(meter, lambda: seen.append(json.loads(ask().content)))

    assert (seen, bill.cost_usd) == ([body], None)
