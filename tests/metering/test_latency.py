"""Latency is compared with the calls' own, so that a slow machine cannot fail these."""

import asyncio
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pytest_agentopt.core.calls import JUDGE
from pytest_agentopt.metering.scope import Scope
from pytest_agentopt.store.responses import _checksum
from tests.support.agents import question, run_trial

MINUTE = 60


def make_every_call_take_a_minute(store):
    with closing(sqlite3.connect(store / "store.sqlite3")) as connection, connection:
        connection.execute(
            "UPDATE responses SET facts = json_set(facts, '$.latency_s', ?1, '$.awaited_s', ?1)",
            (MINUTE,),
        )
        connection.create_function("checksum", 2, _checksum)
        connection.execute("UPDATE responses SET checksum = checksum(CAST(facts AS BLOB), body)")


def serial(ask):
    ask("a"), ask("b"), ask("c")


def threads(ask, workers=4):
    ask("plan")
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(ask, "abcd"))
    ask("sum up")


def two_workers(ask):
    threads(ask, workers=2)


def tasks(ask):
    async def chain(name, length):
        for step in range(length):
            await ask.later(f"{name}{step}")

    async def agent():
        await asyncio.gather(chain("a", 1), chain("b", 3), chain("c", 2))
        await asyncio.create_task(ask.later("sum up"))

    asyncio.run(agent())


@pytest.mark.parametrize(
    ("agent", "calls_deep"), [(serial, 3), (threads, 3), (two_workers, 4), (tasks, 4)]
)
def test_a_replay_takes_as_long_as_its_longest_chain(ask, start, store, agent, calls_deep):
    run_trial(start(), lambda: agent(ask))
    make_every_call_take_a_minute(store)

    bill = run_trial(start(cache="only"), lambda: agent(ask))

    assert bill.latency_s / MINUTE == pytest.approx(calls_deep, abs=0.2)


def test_judges_are_left_out_and_a_fixtures_calls_are_added(ask, start, store):
    def trial(meter):
        ledger = meter.open(Scope())
        with ledger.owning():
            ask("in a fixture")
            with ledger.timing():
                ask("in the body")
                with ledger.purpose(JUDGE):
                    ask("grade")
        return ledger.close()

    trial(start())
    make_every_call_take_a_minute(store)

    assert trial(start()).latency_s / MINUTE == pytest.approx(2, abs=0.2)


def test_the_agents_own_work_counts(ask, meter):
    bill = run_trial(meter, lambda: (time.sleep(0.05), ask(), time.sleep(0.05)))
    assert bill.latency_s >= bill.calls[0].latency_s + 0.1


def timed(meter, agent):
    ledger = meter.open(Scope())
    began = time.perf_counter()
    with ledger.owning(), ledger.timing():
        agent()
    return ledger.close(), time.perf_counter() - began


@pytest.mark.parametrize("agents_pause_s", [0, 0.3])
def test_waiting_out_a_429_does_not_count(server, ask, meter, agents_pause_s):
    server.script = lambda answer: len(server.answers) == 1 and answer.error(429, retry_after="0.3")

    bill, wall_s = timed(meter, lambda: (ask(), time.sleep(agents_pause_s), ask()))

    assert bill.latency_s <= wall_s - 0.29


def test_a_deadline_does_not_run_while_the_agent_obeys_retry_after(server, ask, meter):
    server.script = lambda answer: answer.error(429, retry_after="30")
    ledger = meter.open(Scope())
    with ledger.owning(), ledger.timing():
        ask()
        before = ledger.elapsed_s
        time.sleep(0.01)
        assert ledger.elapsed_s == before
        assert ledger.waited_s >= 30


def test_queueing_behind_the_trials_own_calls_does_not_count(server, ask, start):
    server.always(delay_s=0.1)

    async def agent():
        await asyncio.gather(*map(ask.later, "abcd"))

    bill, wall_s = timed(start(max_in_flight={"openai": 1}), lambda: asyncio.run(agent()))

    assert 0.1 <= bill.latency_s <= wall_s - 0.25


def test_loading_prices_does_not_count(ask, start):
    meter = start(price_hooks=[lambda provider, model: time.sleep(0.1)])
    bill, wall_s = timed(meter, ask)
    assert bill.latency_s <= wall_s - 0.29


def test_a_deadline_leaves_out_the_wait_of_a_call_that_is_in_flight(server, ask, meter):
    ledger, seen = meter.open(Scope()), []
    server.script = lambda answer: seen.append((ledger.elapsed_s, time.perf_counter() - began))
    meter.backoff.throttled(server.url.removeprefix("http://"), 0.3)
    began = time.perf_counter()

    with ledger.owning(), ledger.timing():
        ask()

    ((elapsed_s, wall_s),) = seen
    assert elapsed_s <= wall_s - 0.2


@pytest.mark.parametrize("inside_the_call", [False, True])
def test_a_first_import_does_not_count(ask, meter, tmp_path, monkeypatch, inside_the_call):
    (tmp_path / "slow_to_import.py").write_text("import time; time.sleep(0.2)")
    monkeypatch.syspath_prepend(tmp_path)

    def load(*args):
        import slow_to_import  # noqa: F401

    def agent():
        if inside_the_call:
            ask.client.post(ask.url, json=question(), extensions={"trace": load})
        else:
            ask(), load()

    bill, wall_s = timed(meter, agent)
    del sys.modules["slow_to_import"]

    assert 0 < bill.calls[0].latency_s <= bill.latency_s <= wall_s - 0.19
