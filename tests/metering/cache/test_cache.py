import os
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import openai
import pytest

from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.metering.stops import CacheMiss, StoreFailed
from pytest_agentopt.runtime.errors import AgentoptError
from tests.support.agents import Asker, question, run_trial
from tests.support.providers import KEY, MINI_USD, Providers


def answered(usage, text="yes"):
    return {"choices": [{"message": {"content": text}, "finish_reason": "stop"}], "usage": usage}


def numbered(server):
    """Makes each reply different from the last."""
    numbers = count()
    usage = {"prompt_tokens": 1, "completion_tokens": 1}
    server.script = lambda answer: answer.json({"n": next(numbers), **answered(usage)})


def numbers(meter, ask, times=1, **scope):
    seen = []
    run_trial(meter, lambda: seen.extend(ask().json()["n"] for _ in range(times)), **scope)
    return seen


def test_identical_requests_and_other_samples_stay_independent(server, ask, meter):
    numbered(server)
    assert numbers(meter, ask, 2, sample="a#0") == [0, 1]
    assert numbers(meter, ask, 3, sample="a#0") == [0, 1, 2]
    assert numbers(meter, ask, 1, sample="a#1") == [3]


@pytest.mark.parametrize(
    ("mode", "two_trials", "next_run"),
    [("on", [0, 0], 0), ("only", [0, 0], 0), ("refresh", [1, 1], 1), ("off", [1, 2], 0)],
)
def test_modes(server, ask, start, mode, two_trials, next_run):
    numbered(server)
    numbers(start(), ask)
    meter = start(cache=mode)
    assert numbers(meter, ask) + numbers(meter, ask) == two_trials
    assert numbers(start(), ask) == [next_run]


def test_a_misspelt_mode():
    with pytest.raises(AgentoptError, match="Did you mean 'refresh'"):
        Meter(None, cache="refrsh")


def test_without_a_directory_calls_are_shared_within_the_run(server, ask):
    numbered(server)
    with Meter(None) as meter:
        assert numbers(meter, ask) + numbers(meter, ask) == [0, 0]


def test_trials_that_ask_at_once_pay_once(server, ask, meter):
    server.always(delay_s=0.2)
    with ThreadPoolExecutor(8) as pool:
        bills = list(pool.map(lambda _: run_trial(meter, ask), range(8)))

    assert len(server.answers) == 1
    assert [bill.cost_usd for bill in bills] == pytest.approx([MINI_USD] * 8)
    assert sum(bill.spent_usd for bill in bills) == meter.spent_usd == pytest.approx(MINI_USD)


def test_when_the_first_to_ask_fails_the_next_asks_for_itself(server, ask, meter):
    def script(answer):
        answer.delay_s = 0.1
        if len(server.answers) == 1:
            answer.error(500)

    server.script = script
    with ThreadPoolExecutor(3) as pool:
        bills = list(pool.map(lambda _: run_trial(meter, ask), range(3)))

    assert sorted(bill.failure for bill in bills) == ["", "", "HTTP 500: no"]
    assert len(server.answers) == 2


def test_a_retried_call_is_found_by_the_next_run(server, ask, start):
    server.script = lambda answer: len(server.answers) == 1 and answer.error(500)

    def agent():
        return ask().is_success or ask()

    run_trial(start(), agent)
    bill = run_trial(start(cache="only"), agent)

    assert [call.replayed for call in bill.calls] == [True]


def test_what_is_and_is_not_part_of_the_key(server, ask, meter):
    def is_replayed(url=ask.url, body=None, **options):
        post = ask.client.post
        return (
            run_trial(meter, lambda: post(url, json=body or question(), **options)).spent_usd == 0
        )

    assert not is_replayed()
    assert is_replayed(headers={"authorization": "Bearer another", "x-stainless-retry-count": "1"})
    assert is_replayed(params={"key": "another"})
    assert is_replayed(body=dict(reversed(question().items())))
    assert not is_replayed(body=question(temperature=0))
    assert not is_replayed(headers={"anthropic-beta": "long-context"})
    assert not is_replayed(params={"api-version": "2"})
    with Providers() as other, Asker(other).client:
        assert not is_replayed(f"{other.url}/v1/chat/completions")


@pytest.mark.parametrize(
    ("change", "sample", "why"),
    [
        ({"prompt": "new"}, "", "nearest stored request in messages[0]."),
        ({"temperature": 1}, "", "nearest stored request in temperature."),
        ({"model": "gpt-4o"}, "", "nearest stored request in model."),
        ({}, "other", "nothing is stored for this datapoint"),
    ],
)
def test_a_miss_says_what_changed(server, ask, start, change, sample, why):
    run_trial(start(), ask)
    bill = run_trial(start(cache="only"), lambda: ask(**change), sample=sample)

    assert isinstance(bill.stop, CacheMiss)
    assert why in str(bill.stop)
    assert len(server.answers) == 1


def test_a_replay_only_trial_spends_nothing(server, ask, meter, store):
    assert isinstance(run_trial(meter, ask, replay_only=True).stop, CacheMiss)
    assert (server.answers, store.exists()) == ([], False)


def test_replaying_needs_no_key(server, store, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "")
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    before = dict(os.environ)
    with Meter(store, cache="only"), openai.OpenAI(base_url=server.url) as client:
        assert client.api_key
        assert os.environ["ANTHROPIC_API_KEY"] == KEY
    assert os.environ == before


def test_neither_a_prompt_nor_an_echoed_key_is_written(server, ask, meter, store):
    run_trial(meter, lambda: ask("a private question"))
    server.script = lambda answer: answer.json(answered(None, str(answer.request_headers)))
    assert "because it holds a key" in run_trial(meter, ask).warnings[0]

    written = b"".join(file.read_bytes() for file in store.iterdir())
    assert KEY.encode() not in written
    assert b"a private question" not in written
    assert (store / ".gitignore").read_text() == "*\n"


def test_a_corrupt_store_stops_the_trial_before_it_spends(server, ask, start, store):
    store.mkdir()
    (store / "store.sqlite3").write_bytes(b"not a database" * 99)

    stop = run_trial(start(), ask).stop

    assert isinstance(stop, StoreFailed)
    assert "Delete it" in str(stop)
    assert server.answers == []


def test_a_damaged_reply_is_bought_again(server, ask, start, store):
    run_trial(start(), ask)
    with closing(sqlite3.connect(store / "store.sqlite3")) as connection, connection:
        connection.execute("UPDATE responses SET body = replace(body, 'Hello', 'Jello')")
    seen = []

    run_trial(start(), lambda: seen.append(ask().text))

    assert "Hello" in seen[0]


def test_a_full_disk_stops_all_spending(server, ask, meter):
    run_trial(meter, ask)
    meter.cache._responses.read("PRAGMA max_page_count = 1")
    usage = {"prompt_tokens": 1000, "completion_tokens": 0}
    server.script = lambda answer: answer.json(answered(usage, "x" * 50_000))

    bills = [run_trial(meter, ask, sample=sample) for sample in "ab"]

    assert all("disk is full" in str(bill.stop) for bill in bills)
    assert [bill.spent_usd for bill in bills] == pytest.approx([0.00015, 0])
    assert run_trial(meter, ask).stop is None


RUN = """
import sys, httpx2
from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.metering.scope import Scope

prices = PriceBook({"m": {"input": 1, "output": 1}})
with Meter(sys.argv[1]) as meter, httpx2.Client(verify=False) as client:
    print(flush=True), sys.stdin.readline()
    for n in range(6):
        ledger = meter.open(Scope(prices=prices))
        with ledger.owning():
            client.post(sys.argv[2], json={"model": "m", "messages": [n]}).raise_for_status()
        assert ledger.close().cost_usd
"""


def launch(store, ask, how_many=1):
    command = [sys.executable, "-c", RUN, store, ask.url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    runs = [subprocess.Popen(command, **pipes) for _ in range(how_many)]
    for run in runs:
        run.stdout.readline()
        run.stdout.close()
    for run in runs:
        run.stdin.close()
    return runs


def asked(server):
    return [answer.body["messages"][0] for answer in server.answers]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX file locks")
def test_two_runs_at_once_pay_once(server, ask, store):
    server.always(delay_s=0.05)
    assert [run.wait() for run in launch(store, ask, 2)] == [0, 0]
    assert asked(server) == [0, 1, 2, 3, 4, 5]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_run_pays_again_only_for_the_call_in_flight(server, ask, store):
    reached, killed = threading.Event(), threading.Event()
    server.script = lambda answer: len(server.answers) == 4 and (reached.set(), killed.wait(30))
    (run,) = launch(store, ask)
    assert reached.wait(30)
    run.send_signal(signal.SIGKILL)
    run.wait()
    killed.set()

    assert launch(store, ask)[0].wait() == 0
    assert asked(server) == [0, 1, 2, 3, 3, 4, 5]
