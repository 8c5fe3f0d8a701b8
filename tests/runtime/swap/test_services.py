"""A call goes to the locked model wherever a service makes it, or the log says that it did not."""

import asyncio
import multiprocessing
import queue
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager
from contextvars import copy_context
from pathlib import Path

import anyio
import pytest
import requests

from pytest_agentopt import AgentoptError, ApplyMiddleware, Escalate, Model, apply, failover, locked
from tests.runtime.swap.test_apply import ASKED, by_prompt, models, with_system
from tests.support.agents import question, run_trial

LOCK = Path("agentopt.lock.yaml")


@pytest.fixture
def two_evals(lock, other, monkeypatch):
    """Only `faq` may send a prompt to the other host."""
    monkeypatch.setenv("OTHER_KEY", "sk-other-0123456789")
    lock(name="faq", solver=Model("far", base_url=f"{other.url}/v1", key_env="OTHER_KEY"))
    lock(name="legal", solver="near")


def post(url, prompt):
    requests.post(url, json=question(prompt))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_pool_does_not_keep_the_block_that_forked_it(
    server, other, ask, two_evals, caplog
):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        for name in ("faq", "legal"):
            with apply(name):
                pool.submit(post, ask.url, name).result()
        pool.submit(post, ask.url, "outside").result()
    assert (models(server), other.answers) == ([ASKED] * 3, [])
    assert caplog.text.count("gave work to another process") == 2


def test_generators_that_take_turns_keep_their_own_swaps(server, other, ask, two_evals):
    def stream(name):
        with apply(name):
            for n in range(2):
                ask(f"{name} {n}")
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(copy_context().run, ask, f"{name} pool {n}").result()
                yield

    for n, _ in enumerate(zip(stream("legal"), stream("faq"), strict=True)):
        ask(f"consumer {n}")
    ask("consumer after")
    sent = {(x.split()[0], model) for x, model in (by_prompt(server) | by_prompt(other)).items()}
    assert sent == {("legal", "near"), ("faq", "far"), ("consumer", ASKED)}
    assert len(other.answers) == 4


def test_async_generators_pass_their_swaps_only_to_what_they_start(server, other, ask, two_evals):
    async def stream(name):
        async with apply(name):
            for n in range(2):
                await ask.later(f"{name} {n}")
                await asyncio.create_task(ask.later(f"{name} task {n}"), context=copy_context())
                await asyncio.to_thread(ask, f"{name} thread {n}")
                await anyio.to_thread.run_sync(ask, f"{name} anyio {n}")
                yield

    async def consume():
        streams = stream("faq"), stream("legal")
        for n in range(3):
            for each in streams:
                await anext(each, None)
                await asyncio.create_task(ask.later(f"consumer {n}"))

    asyncio.run(consume())
    sent = {(x.split()[0], model) for x, model in (by_prompt(server) | by_prompt(other)).items()}
    assert sent == {("legal", "near"), ("faq", "far"), ("consumer", ASKED)}
    assert len(other.answers) == 8


def test_a_generator_that_is_stepped_in_threads_is_swapped_throughout(server, lock, ask):
    def stream():
        with lock(solver="new"):
            for _ in range(3):
                yield ask()

    async def serve(body):
        while await anyio.to_thread.run_sync(next, body, None):
            pass

    anyio.run(serve, stream())
    assert models(server) == ["new"] * 3


def test_a_block_inside_a_generators_block_leaves_nothing_behind(server, other, ask, two_evals):
    def inner():
        with apply("legal"):
            ask("inner")

    def stream():
        with apply("faq"):
            inner()
            yield

    for _ in stream():
        ask("consumer")
    assert by_prompt(server) == {"inner": "near", "consumer": ASKED}


@pytest.fixture
def applied_by_a_fixture(lock):
    with lock(solver="new"):
        yield


def test_a_fixture_lends_its_block_to_the_test(server, ask, applied_by_a_fixture):
    ask()
    assert models(server) == ["new"]


def test_a_context_manager_lends_its_block_to_its_user(server, lock, ask):
    task = lock(solver="new")

    @contextmanager
    def wrapped():
        with task:
            yield

    @asynccontextmanager
    async def wrapped_async():
        async with task:
            yield

    async def use():
        async with wrapped_async():
            await ask.later()

    with wrapped():
        ask()
    with ExitStack() as stack:
        stack.enter_context(wrapped())
        ask()
    asyncio.run(use())
    ask()
    assert models(server) == ["new"] * 3 + [ASKED]


def test_a_worker_that_outlives_its_block_is_logged_once(server, lock, ask, caplog):
    task, jobs = lock(solver="new"), queue.Queue()

    def work():
        for prompt in iter(jobs.get, None):
            ask(prompt)
            jobs.task_done()

    worker = threading.Thread(target=work)
    for n in range(3):
        with task:
            if not n:
                worker.start()
            jobs.put("hi")
            jobs.join()
    jobs.put(None)
    worker.join()
    assert models(server) == ["new", ASKED, ASKED]
    assert caplog.text.count("was not swapped") == 1


@pytest.fixture
def started():
    with ExitStack() as stack:

        def start(applied):
            applied.start()
            stack.callback(applied.stop)
            return applied

        yield start


def test_a_started_lock_reaches_every_thread_until_it_is_stopped(server, lock, ask, started):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ask).result()
        applied = started(lock(solver={"first": "new", "second": "other"}))
        pool.submit(ask).result()
        with apply("agent", combo={"solver": "second"}):
            ask()
        lock(solver="newer")
        pool.submit(ask).result()
        applied.stop()
        ask()
    assert models(server) == [ASKED, "new", "other", "newer", ASKED]


def test_a_started_lock_leaves_its_own_eval_and_judges_alone(server, lock, ask, started, meter):
    started(lock(solver="gpt-4o"))

    def judge():
        with meter.nobody.purpose("judge"):
            ask()

    for name, agent in (("agent", ask), ("another", ask), ("another", judge)):
        run_trial(meter, agent, name=name, live=True)
    assert models(server) == [ASKED, "gpt-4o", ASKED]


def test_start_refuses_a_candidate_that_needs_tasks(lock):
    with pytest.raises(AgentoptError, match="ApplyMiddleware"):
        lock(solver=Escalate("a", "b", after=2)).start()


def test_the_middleware_covers_streams_and_background_tasks(server, lock, ask):
    fastapi = pytest.importorskip("fastapi")
    from fastapi.responses import StreamingResponse
    from fastapi.testclient import TestClient

    lock(solver=Escalate("small", "large", after=2))
    app = fastapi.FastAPI()
    app.add_middleware(ApplyMiddleware, name="agent")

    @app.middleware("http")
    async def of_the_users(request, call_next):
        return await call_next(request)

    @app.get("/")
    def chat(later: fastapi.BackgroundTasks):
        later.add_task(ask)
        return StreamingResponse(ask().text for _ in range(2))

    with TestClient(app) as client:
        client.get("/"), client.get("/")
    ask()
    assert models(server) == ["small", "small", "large"] * 2 + [ASKED]


@pytest.mark.parametrize(("every", "warnings"), [(10, 0), (1000, 1)])
def test_a_role_that_has_stopped_matching_is_logged_once(lock, ask, caplog, every, warnings):
    task = lock({"solver": {"system": "Solve"}}, solver="new")
    for n in range(1, 70):
        with task:
            ask(**with_system("Other" if n % every else "Solve"))
    assert caplog.text.count("'solver' is matching no call") == warnings


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: LOCK.unlink(),
        lambda text: LOCK.write_text(""),
        lambda text: LOCK.write_text(text[: text.index("swap:")]),
        lambda text: LOCK.write_text(text + "  ]["),
        lambda text: LOCK.write_text(
            text.replace(": new", ": {model: {name: x, key_env: NO_KEY}}")
        ),
    ],
)
def test_a_service_outlives_a_lockfile_that_is_spoilt(server, lock, ask, caplog, started, spoil):
    task = lock(solver="new")
    lock(name="whole", solver="new")

    def serve():
        with task:
            ask()
        failover("agent", lambda combo: ask())
        return locked("agent")

    serve()
    process = started(apply("whole"))
    spoil(LOCK.read_text())
    ask()
    process.stop()
    assert serve() == {"solver": "only"}
    assert models(server) == ["new"] * 5
    assert "goes on with the last lockfile that worked" in caplog.text
