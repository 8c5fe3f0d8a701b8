"""A call that is paid for and cannot be metered makes a cost unknown, and never leaves it low."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import httpx2
import pytest
import requests

from tests.support.agents import question, run_trial
from tests.support.providers import MINI_USD, Providers

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def work(url):
    if url:
        requests.post(url, json=question())


def in_an_executor(context, url):
    with ProcessPoolExecutor(1, context) as pool:
        pool.submit(work, url).result()


def in_a_pool(context, url):
    with context.Pool(1) as pool:
        pool.map(work, [url])


def in_a_process(context, url):
    process = context.Process(target=work, args=(url,))
    process.start()
    process.join()


@pytest.mark.parametrize(
    ("method", "run"),
    [
        ("fork", in_an_executor),
        ("fork", in_a_pool),
        ("fork", in_a_process),
        ("spawn", in_a_process),
    ],
)
def test_a_call_in_another_process_makes_the_cost_unknown(ask, meter, method, run):
    def bill_with(url):
        return run_trial(meter, lambda: (ask(), run(multiprocessing.get_context(method), url)))

    assert "`multiprocessing` worker" in bill_with(ask.url).unknown_cost
    assert bill_with(None).cost_usd == pytest.approx(MINI_USD)


def test_a_pool_that_is_older_than_the_run_is_watched_too(ask, start):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert run_trial(start(), lambda: (ask(), pool.map(work, [ask.url]))).cost_usd is None


@pytest.mark.parametrize(
    ("path", "is_free"),
    [
        ("/v1/decisions", False),
        ("/v1/threads/t1/runs", False),
        ("/v1/sessions/s1/events", False),
        ("/v1beta/cachedContents", False),
        ("/v1/something/new", False),
        ("/v1/messages/count_tokens", True),
        ("/v1/responses/input_tokens", True),
        ("/v1/threads/t1/messages", True),
        ("/v1/moderations", True),
        ("/v1/files", True),
        ("/v1/traces/ingest", True),
    ],
)
def test_on_a_host_of_models_only_what_is_known_to_be_free_is_free(
    server, ask, meter, path, is_free
):
    bill = run_trial(meter, lambda: (ask.client.post(server.url + path, json={}), ask()))
    assert (bill.cost_usd is not None, path in bill.unknown_cost) == (is_free, not is_free)


@pytest.mark.parametrize(
    ("url", "is_free"),
    [
        ("https://api.anthropic.com/v1/sessions/s1/events", False),
        ("https://generativelanguage.googleapis.com/v1beta/cachedContents", False),
        ("https://firestore.googleapis.com/v1/projects/p/databases/d/documents:commit", True),
    ],
)
def test_a_providers_host_is_known_without_a_call_to_a_model_there(ask, meter, url, is_free):
    mocked = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200)))
    bill = run_trial(meter, lambda: (mocked.post(url, json={}), ask()))
    assert (bill.cost_usd is not None) == is_free


def test_a_tools_request_to_another_host_is_free(ask, meter):
    with Providers() as tool:
        bill = run_trial(meter, lambda: (ask.client.post(f"{tool.url}/v1/search", json={}), ask()))
    assert bill.cost_usd == pytest.approx(MINI_USD)
