"""What production writes: through `apply`, `start`, the middleware, failover and policies."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from pytest_agentopt import AgentoptError, ApplyMiddleware, Model, apply, failover, load_policy
from pytest_agentopt.metering.pricing.price_book import PriceBook, Route
from pytest_agentopt.production.costs import cost_of
from pytest_agentopt.runtime.swap.usage_fields import reader_for, usage_in
from pytest_agentopt.wire.formats.registry import BUILT_IN, recognise
from pytest_agentopt.wire.reply import Reply
from tests.production.conftest import BIG, MINI
from tests.support import sdks
from tests.support.agents import run_trial
from tests.support.dialects import TEXT
from tests.support.providers import KEY, MINI_USD
from tests.support.recorded import recorded_calls


@pytest.mark.parametrize(("sdk", "is_async", "stream"), sdks.WAYS)
def test_a_tasks_cost_is_the_bill(service, server, sdk, is_async, stream):
    service.lock(match={"system": "never said"})
    with apply("agent", log=service.log):
        assert sdk(server.url, is_async, stream) == TEXT
    assert service.status()["gpt-4o"]["cost_usd"] == pytest.approx(server.bill, rel=1e-9)
    assert not any(word in service.log.read_text() for word in (TEXT, KEY, '"hi"'))


def test_real_replies_cost_what_the_meter_says_or_are_unknown():
    def read(wire_format, call):
        headers = {"content-type": call["content_type"], **(call["headers"] or {})}
        reply = Reply(wire_format, 200, headers)
        reply.feed(call["body"]), reply.end()
        return reply

    prices, now, priced, unknown = PriceBook(), datetime.now(UTC), 0, 0
    for call in recorded_calls():
        found = recognise(BUILT_IN, call["url"], {}, (call["request"] or "").encode())
        if call["status"] != 200 or not found or not (whole := read(found.format, call)).usage:
            continue
        seller = found.format.seller(found.request)
        route = Route.of(found.request, found.model, seller)
        wanted = prices.quote(route, whole.reading.model, whole.usage, now).usd
        entry = usage_in(read(reader_for(found.format), call), found.format)
        entry |= {"endpoint": call["url"], "model": found.model, "seller": seller}
        cost = cost_of(json.loads(json.dumps(entry)), prices, now)
        assert isinstance(cost, str) or cost == pytest.approx(wanted), call["id"]
        priced += wanted is not None
        unknown += wanted is not None and isinstance(cost, str)
    assert unknown < 0.03 * priced


def test_a_server_that_rejects_being_asked_for_usage_still_answers(service, server):
    server.script = lambda x: x.error(400) if "stream_options" in x.body else None
    for _ in range(2):
        with apply("agent", log=service.log):
            assert sdks.openai_chat(server.url, False, True) == TEXT
    assert [each.status for each in server.answers] == [400, 200, 200]
    assert service.status()["gpt-4o"]["cost_usd"] is None
    assert "the cost of 2 of 2 is unknown" in service.said()


def test_only_the_text_that_is_asked_for_is_kept(service, ask, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", KEY)
    with suppress(KeyError), apply("agent", log=service.log, key="ann@example.com", canary=0.5):
        ask("a private prompt")
        raise KeyError("a private message")
    with apply("agent", log=service.log, text=f"my key is {KEY}"):
        pass
    assert not any(word in service.log.read_text() for word in ("private", "ann@", KEY))
    assert (service.lines[0]["error"], service.lines[1]["text"]) == (
        *("KeyError", "my key is [redacted]"),
    )


def test_threads_and_processes_share_a_log(service):
    def tasks(_):
        with apply("agent", log=service.log, text="x" * 5000):
            pass

    script = "from pytest_agentopt import apply\nfor _ in range(300):\n"
    script += " with apply('agent', log='tasks.jsonl', text='x' * 5000): pass"
    others = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(tasks, range(300)))
    assert [each.wait() for each in others] == [0, 0]
    assert service.status()["gpt-4o"]["tasks"] == 900


@pytest.mark.parametrize("make", [os.mkdir, getattr(os, "mkfifo", os.mkdir)])
def test_a_log_that_takes_no_more_neither_fails_nor_blocks_a_task(service, caplog, make):
    make(service.log)
    for _ in range(3):
        with apply("agent", log=service.log, text="x" * 100_000) as task:
            task.score(1)
    assert "cannot write the task log" in caplog.text


def test_a_rotated_or_torn_log_loses_no_other_line(service):
    def task():
        with apply("agent", log=service.log):
            pass

    task()
    line = service.log.read_bytes()
    old = service.log.rename("tasks.jsonl.1")
    service.log.write_bytes(line[:50])
    task()
    old.write_bytes(line[:70] + line)  # A process was killed between another's check and write.
    assert service.status(service.log, old)["gpt-4o"]["tasks"] == 2
    assert "left out 1 damaged line" in service.said()


def test_a_key_keeps_its_combo_and_the_calls_go_to_it(service, ask, server):
    def combo_of(key, share=0.2):
        with apply("agent", canary=share, key=key) as task:
            return task.combo

    few = [key for key in range(500) if combo_of(key) == MINI]
    assert 70 < len(few) < 130
    assert all(combo_of(str(key)) == combo_of(key, 0.5) == MINI for key in few)
    with apply("agent", canary=0.2, key=few[0]), apply("agent") as inner:
        ask(model="other")
    assert (inner.combo, server.answers[0].model) == (MINI, "gpt-4o-mini")
    service.lock(challenger=None)
    assert combo_of(few[0]) == BIG


def test_tasks_inside_a_task_share_its_draw(service):
    with apply("agent", log=service.log, canary=0.5) as outer:
        for _ in range(2):
            with apply("agent", log=service.log):
                pass
    assert [(x["key"], x["canary"]["share"]) for x in service.lines] == [(outer.id, 0.5)] * 2


def test_an_agent_that_takes_its_models_gets_typed_values(service):
    values = {("turns", "3"): 3, ("turns", "1"): 1}
    service.lock(combo={"turns": "3"}, challenger={"turns": "1"}, values=values, swaps={})
    for share, turns in ((0, 3), (1, 1)):
        with apply("agent", canary=share) as task:
            assert task.combo == {"turns": turns}


def test_a_challenger_with_no_key_is_not_served_and_not_compared(service, ask, server):
    service.lock(mini=Model("gpt-4o-mini", key_env="A_MISSING_KEY"))
    for key in range(10):
        with apply("agent", log=service.log, canary=0.5, key=key):
            ask()
    assert {each.model for each in server.answers} == {"gpt-4o"}
    status = service.status()
    assert (status["canary"], "A_MISSING_KEY is not set" in status["alerts"][0]) == (None, True)


def test_after_start_each_call_is_a_line_and_a_block_is_a_task(service, ask):
    service.lock(combo=MINI, challenger=None)
    started = apply("agent", log=service.log)
    started.start()
    try:
        ask(), ask()
        with apply("agent"):
            ask(), ask()
    finally:
        started.stop()
    assert [(x["event"], len(x["calls"])) for x in service.lines] == [
        *[("call", 1), ("call", 1), ("task", 2)]
    ]
    costs = [each["cost_usd"] for each in service.status()["combos"]]
    assert costs == pytest.approx([MINI_USD, 2 * MINI_USD])


def test_the_middleware_logs_requests_that_call_a_model(service, ask):
    from fastapi import FastAPI, HTTPException, Request
    from fastapi.testclient import TestClient

    app = FastAPI()
    app.add_middleware(ApplyMiddleware, name="agent", log=service.log, text=lambda x: x["path"])

    @app.get("/{name}")
    def handle(name: str, request: Request):
        if name != "health":
            ask()
        if name == "broken":
            raise HTTPException(502)
        return request.state.agentopt.id

    ids = [TestClient(app).get(f"/{name}").json() for name in ("ask", "health", "broken")]
    assert [(x["text"], x.get("error")) for x in service.lines] == [
        *[("/ask", None), ("/broken", "HTTP 502")]
    ]
    assert service.lines[0]["id"] == ids[0]


def test_a_failover_counts_against_the_combo_that_failed(service, ask, server):
    def agent(combo):
        return ask().raise_for_status()

    server.script = lambda x: x.error(503) if x.model == "gpt-4o-mini" else None
    with apply("agent", log=service.log, canary=1) as task:
        failover("agent", agent)
    task.score(1)
    failover("agent", agent, log=service.log)
    status = service.status()
    figures = [
        [status[x][y] for y in ("tasks", "errors", "score")] for x in ("gpt-4o-mini", "gpt-4o")
    ]
    assert figures == [[1, 1, 0], [2, 0, 1]]


def test_a_policy_writes_the_same_log(service, ask, server):
    policy = load_policy("agent").with_log(service.log)
    policy.record(policy.run("a query", lambda combo: ask()), 0.5)
    own = service.status()["gpt-4o"]
    assert (own["tasks"], own["score"], own["cost_usd"]) == (1, 0.5, pytest.approx(server.bill))
    with apply("agent", log=service.log, canary=1) as task:
        decision = load_policy("agent").run("private", lambda combo: ask())
    assert (decision.id, decision.combo, "text" in service.lines[-1]) == (task.id, MINI, False)


def test_a_trial_is_not_logged(service, ask, meter):
    def agent():
        with apply("agent", log=service.log) as task:
            ask()
        task.score(1)

    assert run_trial(meter, agent).calls
    assert not service.log.exists()


def test_the_current_span_is_marked(service):
    trace, marked = pytest.importorskip("opentelemetry.trace"), {}
    span = trace.NonRecordingSpan(trace.INVALID_SPAN_CONTEXT)
    span.is_recording, span.set_attributes = lambda: True, marked.update
    with trace.use_span(span), apply("agent") as task:
        pass
    assert list(marked.values()) == ["agent", json.dumps(BIG), task.id]


def test_misuse_names_the_fix(service):
    for options, message in [
        ({"canary": 10}, "a share from 0 to 1"),
        ({"canary": 0.1, "combo": MINI}, "not both"),
        ({"key": object()}, "key takes text"),
        ({"text": ["hi"]}, "as a str"),
    ]:
        with pytest.raises(AgentoptError, match=message), apply("agent", **options):
            pass
    with pytest.raises(AgentoptError, match="cannot tell tasks apart"):
        apply("agent", canary=0.1).start()
    with pytest.raises(AgentoptError, match="from 0 to 1, not 5"), apply("agent") as task:
        task.score(5)
