import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest

from pytest_agentopt.core.calls import JUDGE
from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.metering.rate_limits import Backoff
from pytest_agentopt.metering.scope import Scope, TrialLimits
from pytest_agentopt.metering.stops import BudgetSpent, LimitPassed, Stop, TrialOver
from pytest_agentopt.runtime.errors import AgentoptError
from tests.support import sdks
from tests.support.agents import run_trial
from tests.support.providers import MINI_USD


def looping(call):
    def agent():
        for _ in range(50):
            with suppress(Exception):
                call()

    return agent


@pytest.mark.parametrize("sdk", [sdks.openai_chat, sdks.gemini], ids=lambda sdk: sdk.__name__)
@pytest.mark.parametrize("is_async", [False, True])
def test_the_budget_stops_an_agent_that_catches_everything(server, start, sdk, is_async):
    meter = start(budget=Budget(0.0003))

    bill = run_trial(meter, looping(lambda: sdk(server.url, is_async, False)))

    assert isinstance(bill.stop, BudgetSpent)
    assert meter.spent_usd == pytest.approx(server.bill)
    assert 0.0003 <= server.bill < 0.0003 + bill.calls[0].cost_usd


def test_judges_count_and_replays_are_free(server, ask, start):
    meter = start(budget=Budget(MINI_USD))
    ledger = meter.open(Scope())
    with ledger.owning(), ledger.purpose(JUDGE):
        ask()

    assert run_trial(meter, ask).stop is None
    assert isinstance(run_trial(meter, ask, sample="new").stop, BudgetSpent)
    assert len(server.answers) == 1


def test_the_budget_stops_a_loop_of_added_costs(start):
    ledger = start(budget=Budget(1)).open(Scope())
    with pytest.raises(BudgetSpent):
        looping(lambda: ledger.add_cost(0.3))()
    assert ledger.close().spent_usd == pytest.approx(1.5)


def test_a_budget_cannot_be_held_without_a_price(server, ask, start):
    meter = start(budget=Budget(100))
    ledger = meter.open(Scope())
    with ledger.owning(), pytest.raises(BudgetSpent, match=r'prices=\{"made-up"'):
        ask(model="made-up")

    assert isinstance(run_trial(meter, ask).stop, BudgetSpent)
    assert len(server.answers) == 1


@pytest.mark.parametrize(
    ("limits", "calls", "why"),
    [
        (TrialLimits(calls=3), 3, "limit of 3 calls"),
        (TrialLimits(usd=2.5 * MINI_USD), 3, "limit of $0.00057"),
    ],
)
def test_limits_end_a_trial_alike_live_and_replayed(server, ask, meter, limits, calls, why):
    for _ in range(2):
        bill = run_trial(meter, looping(ask), limits=limits)
        assert isinstance(bill.stop, LimitPassed)
        assert why in str(bill.stop)
        assert len(bill.calls) == len(server.answers) == calls


def test_replays_count_against_the_limit_on_seconds(server, ask, meter):
    server.always(delay_s=0.15)
    run_trial(meter, lambda: [ask() for _ in range(3)])
    bill = run_trial(meter, looping(ask), limits=TrialLimits(seconds=0.4))
    assert "limit of 0.4 s" in str(bill.stop)
    assert len(server.answers) == 3


def test_a_trial_at_its_limits_is_within_them(server, ask, meter):
    server.script = lambda answer: len(server.answers) == 1 and answer.error(500)
    limits = TrialLimits(calls=2, usd=2 * MINI_USD)
    assert run_trial(meter, lambda: [ask(), ask(), ask()], limits=limits).stop is None


def test_an_abandoned_trial_cannot_spend_even_after_the_run(server, ask, store):
    in_flight, go, raised = threading.Event(), threading.Event(), []
    server.script = lambda answer: (in_flight.set(), go.wait(10))

    def agent():
        with ledger.owning():
            try:
                ask("one"), ask("two")
            except Stop as stop:
                raised.append(stop)

    with Meter(store) as meter:
        ledger = meter.open(Scope())
        thread = threading.Thread(target=agent)
        thread.start()
        assert in_flight.wait(10)
        ledger.abandon(TrialOver("hung"))
        bill = ledger.close()
    go.set()
    thread.join()

    assert raised == [bill.stop]
    assert "still in flight" in bill.unknown_cost
    assert meter.spent_usd == meter.unowned_calls[0].cost_usd == pytest.approx(server.bill)
    assert meter.unowned_calls[0].unowned == "late"
    assert ask().is_success
    with Meter(store, cache="only") as later:
        assert run_trial(later, lambda: ask("one")).stop is None
    meter.cache.close()


@pytest.mark.parametrize("name", ["openai", "gpt-4o-mini", "127.0.0.1"])
def test_calls_in_flight_are_limited(server, ask, start, name):
    meter = start(max_in_flight={name: 2, "gpt-4o": 1})
    server.always(delay_s=0.05)

    with ThreadPoolExecutor(6) as pool:
        bills = list(pool.map(lambda n: run_trial(meter, ask, sample=n), "abcdef"))

    assert server.most_at_once == 2
    assert all(bill.cost_usd for bill in bills)
    assert meter.unused_limits == {"gpt-4o"}


def test_a_call_made_while_reading_a_stream_does_not_wait_for_it(server, ask, start):
    def agent():
        with ask.stream() as reply:
            ask("aside")
            reply.read()

    assert run_trial(start(max_in_flight={"openai": 1}), agent).cost_usd == pytest.approx(
        server.bill
    )


def test_a_cancelled_call_gives_up_its_place(server, ask, start):
    meter = start(max_in_flight={"openai": 1})
    server.script = lambda answer: len(server.answers) == 1 and time.sleep(1)

    async def agent():
        tasks = [asyncio.create_task(ask.later(str(n))) for n in range(3)]
        while not server.answers:
            await asyncio.sleep(0.005)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await asyncio.wait_for(ask.later(), 5)

    bill = run_trial(meter, lambda: asyncio.run(agent()))

    assert [call.status for call in bill.calls] == ["incomplete", "ok"]
    assert (bill.cost_usd, bill.failure) == (None, "")


def test_a_bad_limit():
    with pytest.raises(AgentoptError, match="1 or more"):
        Meter(None, max_in_flight={"openai": 0})


def test_retry_after_holds_back_other_trials(server, ask, meter):
    tries = count()
    server.script = lambda answer: next(tries) or answer.error(429, retry_after="0.3")

    run_trial(meter, ask)
    run_trial(meter, ask, sample="other")

    first, second = server.answers
    assert second.received_at - first.received_at >= 0.3


def test_back_off_is_short_unless_told_otherwise_and_is_per_host():
    backoff = Backoff()
    pauses = [backoff.throttled("a", None) for _ in range(20)]
    backoff.served("a")

    assert pauses[0] < pauses[1] < max(pauses) <= 0.25
    assert backoff.throttled("a", None) == pauses[0]
    assert backoff.remaining_s("b") <= 0
