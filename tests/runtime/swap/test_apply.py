import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from unittest import mock

import pytest
import requests

from pytest_agentopt import (
    AgentoptError,
    Draft,
    Escalate,
    Model,
    afailover,
    apply,
    failover,
    load_policy,
)
from pytest_agentopt.gate.lockfile import LockEntry, update_lock
from tests.support import sdks
from tests.support.agents import question, run_trial

ASKED = "gpt-4o-mini"


def models(server):
    return [each.model for each in server.answers]


def by_prompt(server):
    return {each.body["messages"][-1]["content"]: each.model for each in server.answers}


def with_system(text):
    return {"messages": [{"role": "system", "content": text}, *question()["messages"]]}


def test_calls_outside_it_are_left_alone(server, lock, ask):
    task, inside = lock(solver="new"), threading.Event()
    bystander = threading.Thread(target=lambda: (inside.wait(), ask("beside")))
    bystander.start()
    ask("before")
    with suppress(KeyError), task:
        inside.set()
        bystander.join()
        ask("inside")
        raise KeyError
    ask("after")
    assert by_prompt(server) == {"before": ASKED, "beside": ASKED, "inside": "new", "after": ASKED}


def test_it_reaches_into_threads_and_pools_for_as_long_as_it_lasts(server, lock, ask):
    over = threading.Event()
    with ThreadPoolExecutor(1) as executor:
        with lock(solver="new"):
            late = threading.Thread(target=lambda: (ask("thread"), over.wait(), ask("late")))
            late.start()
            executor.submit(ask, "executor").result()
            pool = ThreadPool(1)
            pool.map(ask, ["pool"])
            asyncio.run(asyncio.to_thread(ask, "to_thread"))
            while "thread" not in by_prompt(server):
                over.wait(0.01)
        over.set()
        late.join()
        executor.submit(ask, "executor later").result()
    with pool:
        pool.map(ask, ["pool later"])
    assert all(("late" in prompt) == (x == ASKED) for prompt, x in by_prompt(server).items())
    assert len(server.answers) == 7


def test_concurrent_tasks_each_count_their_own_steps(server, lock, ask):
    task = lock(solver=Escalate("small", "large", after=2))

    def in_a_thread(name):
        with task:
            for step in range(3):
                ask(f"{name} {step}")

    async def as_a_task(name):
        async with task:
            for step in range(3):
                await ask.later(f"{name} {step}")

    async def together():
        threads = (asyncio.to_thread(in_a_thread, f"thread {n}") for n in range(4))
        await asyncio.gather(*threads, *(as_a_task(f"task {n}") for n in range(4)))

    asyncio.run(together())
    assert len(by_prompt(server)) == 24
    assert all((x == "large") == prompt.endswith("2") for prompt, x in by_prompt(server).items())


def test_each_key_of_a_match(server, lock, ask):
    def criticise():
        ask()

    swap = {
        "planner": {"system": "You  write\nplans", "model": "openai/gpt-4o-mini"},
        "solver": {"tool": "refund"},
        "critic": {"caller": "criticise"},
    }
    with lock(swap, planner="p", solver="s", critic="c"):
        ask(**with_system("Today: You write\n    plans."))
        ask(**with_system("You write plans."), model="other")
        ask("You write plans")
        ask(tools=[{"type": "function", "function": {"name": "refund"}}])
        criticise()
    assert models(server) == ["p", "other", ASKED, "s", "c"]


def test_a_call_of_two_roles_goes_as_written_with_a_warning(server, lock, ask, caplog):
    with lock({"a": {"system": "plans"}, "b": {"system": "write"}}, a="x", b="y"):
        ask(**with_system("You write plans"))
    assert models(server) == [ASKED]
    assert "matches both 'a' and 'b'" in caplog.text


def test_what_is_missing_fails_on_entry(lock, tmp_path):
    def enter(*args, **kwargs):
        with pytest.raises(AgentoptError) as raised, apply(*args, **kwargs):
            pytest.fail("the task began")
        return str(raised.value)

    assert "there is no agentopt.lock.yaml" in enter("agent")
    lock(solver=Escalate("a", Model("b", key_env="NO_SUCH_KEY"), after=9))
    assert "NO_SUCH_KEY is not set" in enter("agent")
    assert "Did you mean 'agent'" in enter("agnet")
    assert "unknown solver 'gone'" in enter("agent", combo={"solver": "gone"})
    lock(solver=Escalate("a", "b", when=len))
    assert "when=" in enter("agent", tmp_path)
    update_lock(tmp_path / "agentopt.lock.yaml", {"agent": LockEntry({"solver": "a"})})
    assert "has no swap" in enter("agent")


def test_failover_applies_each_fallback(server, lock, ask):
    candidates = {"first": "down", "second": "up"}
    task = lock(solver=candidates, entry={"fallbacks": [{"solver": "second"}]})
    server.script = lambda answer: answer.model == "down" and answer.error(503)

    def agent(combo):
        return ask().raise_for_status().json()["model"]

    def agent_that_applies(combo):
        with apply("agent"):
            return agent(combo)

    async def async_agent(combo):
        return (await ask.later()).raise_for_status().json()["model"]

    assert failover("agent", agent) == failover("agent", agent_that_applies) == "up"
    assert asyncio.run(afailover("agent", async_agent)) == "up"
    with task:
        assert failover("agent", agent) == "up"
    ask()
    assert models(server)[-1] == ASKED


def test_a_fallbacks_missing_key_fails_before_the_first_try(server, lock, ask):
    candidates = {"first": "a", "second": Model("b", key_env="NO_SUCH_KEY")}
    lock(solver=candidates, entry={"fallbacks": [{"solver": "second"}]})
    with pytest.raises(AgentoptError, match="NO_SUCH_KEY"):
        failover("agent", lambda combo: ask())
    assert not server.answers


def test_a_policy_applies_the_combo_that_it_chose(server, lock, ask):
    lock(solver={"first": "a", "second": "b"})
    load_policy("agent").run("hi", lambda combo: ask())
    with apply("agent", combo={"solver": "second"}):
        ask()
    assert models(server) == ["a", "b"]


def test_children_are_swapped_if_the_evals_were(server, lock, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    child = (
        "import json, os, urllib.request as r\n"
        f"r.urlopen(os.environ['OPENAI_BASE_URL'] + '/chat/completions', json.dumps({question()})"
        ".encode()).read()"
    )
    for children in (True, False):
        with lock(solver="new", entry={"children": children}):
            subprocess.run([sys.executable, "-c", child], check=True)
    assert models(server) == ["new", ASKED]


def test_the_meter_sees_the_swapped_call_whichever_began_first(server, lock, ask, start):
    task = lock(solver="gpt-4o")

    def agent():
        with task:
            ask()

    for _ in range(2):
        bill = run_trial(start(cache="off"), agent)
        assert [call.model for call in bill.calls] == ["gpt-4o"]
    assert bill.spent_usd * 2 == pytest.approx(server.bill)


def test_a_mock_that_has_ended_does_not_take_the_swap_with_it(server, lock):
    task = lock(solver="new")
    with mock.patch.object(requests.adapters.HTTPAdapter, "send", print), task:
        pass
    with task:
        sdks.by_hand(server.url, False, False)
    assert models(server) == ["new"]


def test_it_needs_nothing_but_pyyaml(server, lock):
    lock(solver=Draft("small", "large", final=True))
    script = f"""
import sys
sys.modules.update(dict.fromkeys("pytest numpy pandas scipy genai_prices httpx rich".split()))
import requests
from pytest_agentopt import apply
with apply("agent"):
    requests.post("{server.url}/v1/chat/completions", json={question()})
own = {{name.split(".")[1] for name in sys.modules if name.startswith("pytest_agentopt.")}}
assert own == {{"runtime", "wire"}}, own
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert models(server) == ["small", "large"]
