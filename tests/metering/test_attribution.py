import asyncio
import contextvars
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import anyio
import pytest

from pytest_agentopt.core.calls import JUDGE
from pytest_agentopt.metering.scope import Scope
from pytest_agentopt.runtime.errors import AgentoptError
from tests.support.agents import run_trial
from tests.support.providers import MINI_USD


def in_thread(job):
    thread = threading.Thread(target=job)
    thread.start()
    thread.join()


@pytest.fixture(params=["thread", "executor", "ThreadPool", "run_in_executor", "anyio"])
def elsewhere(request, meter):
    """Runs a job off the calling thread. Pools outlive a trial."""
    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:

        async def from_loop(job):
            await asyncio.get_running_loop().run_in_executor(executor, job)

        yield {
            "thread": in_thread,
            "executor": lambda job: executor.submit(job).result(),
            "ThreadPool": lambda job: pool.map(lambda _: job(), [1]),
            "run_in_executor": lambda job: asyncio.run(from_loop(job)),
            "anyio": lambda job: anyio.run(anyio.to_thread.run_sync, job),
        }[request.param]


def test_work_handed_to_another_thread_keeps_its_trial_and_role(ask, meter, elsewhere):
    ledgers = [meter.open(Scope(sample=name)) for name in "ab"]
    for ledger, role in zip(ledgers, ["planner", "solver"], strict=True):
        with ledger.owning(), ledger.role(role):
            elsewhere(ask)
    elsewhere(ask)

    roles = [[call.role for call in ledger.close().calls] for ledger in ledgers]
    assert roles == [["planner"], ["solver"]]
    assert len(meter.unowned_calls) == 1


def test_concurrent_tasks_keep_their_trials(ask, meter):
    async def trial(calls):
        ledger = meter.open(Scope(sample=str(calls)))
        with ledger.owning(), ledger.timing():
            await asyncio.gather(*(ask.later(str(n)) for n in range(calls)))
        return len(ledger.close().calls)

    async def run():
        return await asyncio.gather(*map(trial, range(5)))

    assert asyncio.run(run()) == [0, 1, 2, 3, 4]


def test_the_agents_own_context_variables_do_not_travel(meter):
    own, seen = contextvars.ContextVar("own", default="unset"), []

    def agent():
        own.set("set")
        in_thread(lambda: seen.append(own.get()))

    agent()
    run_trial(meter, agent)

    assert seen[0] == seen[1]


def test_a_worker_that_outlives_its_trial_is_reported_not_guessed(ask, start):
    reported, jobs = [], queue.Queue()
    meter = start(on_unowned=reported.append)

    def work():
        ask(jobs.get())

    worker = threading.Thread(target=work)
    first = run_trial(meter, worker.start)
    second = run_trial(meter, lambda: (ask("own"), jobs.put("hi"), worker.join()))

    assert (len(first.calls), len(second.calls)) == (0, 1)
    assert second.cost_usd is None
    assert "had no owner" in second.unknown_cost
    assert reported == meter.unowned_calls
    assert reported[0].unowned == "stray"
    assert meter.spent_usd == meter.budget.spent_usd == 2 * reported[0].cost_usd


def test_shared_setup_is_spend_and_is_cached(server, ask, start):
    def set_up(meter):
        with meter.nobody.unowned():
            ask()

    first = start()
    bill = run_trial(first, lambda: set_up(first))
    second = start(cache="only")
    set_up(second)

    assert (bill.calls, bill.warnings) == ((), ())
    assert first.unowned_calls[0].unowned == "shared"
    assert (first.spent_usd, second.spent_usd) == (pytest.approx(server.bill), 0)


@pytest.mark.parametrize(
    ("roles", "role", "warned"),
    [
        ({"planner": "gpt-4o", "solver": "gpt-4o-mini"}, "solver", False),
        ({"planner": "gpt-4o", "solver": "openai/gpt-4o-mini"}, "solver", False),
        ({"planner": "gpt-4o", "solver": "openai:gpt-4o-mini"}, "solver", False),
        ({"planner": "gpt-4o", "solver": None}, "solver", False),
        ({"planner": "gpt-4o-mini", "solver": "gpt-4o-mini"}, None, False),
        ({"planner": "gpt-4o"}, None, True),
        ({}, None, False),
    ],
)
def test_the_models_name_gives_the_role(ask, meter, roles, role, warned):
    bill = run_trial(meter, ask, roles=roles)
    assert bill.calls[0].role == role
    assert any("not in its combo" in warning for warning in bill.warnings) == warned


def test_a_judge_is_spend_but_not_cost(ask, meter):
    ledger = meter.open(Scope(roles={"solver": "gpt-4o-mini"}))
    with ledger.owning():
        ask()
        ledger.add_cost(1)
        with ledger.purpose(JUDGE):
            ask(model="gpt-4o")
            ledger.add_cost(2)
    bill = ledger.close()

    assert bill.cost_usd == pytest.approx(MINI_USD + 1)
    assert bill.spent_usd == meter.spent_usd == pytest.approx(MINI_USD + 3 + 0.0038)
    assert bill.warnings == ()


def test_no_call_is_unknown_unless_a_cost_is_added(meter):
    assert "no model call was seen" in run_trial(meter, list).unknown_cost
    ledger = meter.open(Scope())
    ledger.add_cost(0)
    with pytest.raises(AgentoptError, match="0 or more"):
        ledger.add_cost(float("nan"))
    assert ledger.close().cost_usd == 0
