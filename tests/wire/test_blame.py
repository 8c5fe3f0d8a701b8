"""One rule for whose fault a failure is, on the wire and in what an SDK raises."""

import asyncio
from contextlib import suppress

import httpx2
import openai
import pytest

from pytest_agentopt.metering.stops import OutOfFunds
from pytest_agentopt.wire.blame import Fault, blame
from tests.support import sdks
from tests.support.agents import question, run_trial
from tests.support.dialects import frame, sse

DAILY = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]}]
FAULTS = {
    Fault.PROVIDER: [
        (429, {"message": "Rate limit reached. Add a payment method to raise it."}),
        (429, {"message": "You exceeded your current quota", "status": "RESOURCE_EXHAUSTED"}),
        (429, {"message": "Limit reached on requests per day (RPD). Please try again in 8.6s."}),
        (529, {"type": "overloaded_error"}),
        (498, {"code": "capacity_exceeded"}),
        (424, "The system encountered an unexpected error"),
        (408, "timeout"),
        (None, {"type": "server_error"}),
        (None, {"message": "The engine is restarting.", "code": 500}),
    ],
    Fault.FUNDS: [
        (429, {"message": "You exceeded your current quota", "code": "insufficient_quota"}),
        (400, {"message": "Your credit balance is too low to access the Anthropic API"}),
        (400, {"message": "You have reached your specified API usage limits."}),
        (429, "Your team has either used all available credits or reached its spending limit."),
        (429, {"message": "Your project has exceeded its monthly spending cap."}),
        (429, {"message": "You exceeded your current quota", "details": DAILY}),
        (429, {"message": "Too many tokens per day, please wait before trying again."}),
        (400, {"message": "Budget has been exceeded! Current cost: 5", "type": "budget_exceeded"}),
        (403, {"message": "Key limit exceeded (total limit)"}),
        (403, {"message": "This API method requires billing to be enabled."}),
        (500, {"message": "AnthropicException - Your credit balance is too low"}),
        (402, {"message": "in any words"}),
        (None, {"code": "insufficient_quota"}),
    ],
    Fault.KEY: [
        (401, {"message": "invalid x-api-key"}),
        (400, {"message": "API key not valid. Please pass a valid API key."}),
    ],
    Fault.MODEL: [
        (403, {"message": "You don't have access to the model"}),
        (404, {"type": "not_found_error", "message": "model: claude-9"}),
        (404, {"message": "models/gemini-1.5-pro is not found for API version v1beta"}),
        (404, {"message": "This model version has reached the end of its life."}),
        (400, {"message": "The model `llama3-70b` has been decommissioned."}),
        (400, {"message": "The provided model identifier is invalid."}),
        (400, {"message": "The model `gpt-9` does not exist"}),
        (400, {"message": "Invalid model: mistral-huge"}),
        (400, {"message": "foo/bar is not a valid model ID"}),
    ],
    Fault.UNEXPLAINED: [(404, "Not Found"), (403, "Forbidden"), (401, "Unauthorized")],
    Fault.REQUEST: [
        (400, {"message": "This model's maximum context length is 128000 tokens"}),
        (400, {"message": "prompt is too long: 250000 tokens > 200000 maximum"}),
        (400, {"message": "Invalid schema for function 'f'"}),
        (400, {"message": "Tool call failed", "failed_generation": "Insufficient funds, sorry."}),
        (403, {"message": "Your input was flagged for violence"}),
        (404, {"message": "Previous response with id 'r' not found."}),
        (404, {"type": "not_found_error", "message": "File not found: file_011"}),
        (None, {"message": "The model did not call a tool", "status_code": 400}),
    ],
}


@pytest.mark.parametrize(
    ("status", "error", "fault"), [(*each, fault) for fault in FAULTS for each in FAULTS[fault]]
)
def test_whose_fault(status, error, fault):
    assert blame({"error": error}, status) is fault


SDKS = [sdks.openai_chat, sdks.claude, sdks.gemini, sdks.boto3_converse, sdks.ollama_chat]


@pytest.mark.parametrize("sdk", SDKS, ids=lambda sdk: sdk.__name__)
@pytest.mark.parametrize(
    ("status", "message", "fault"),
    [
        (404, "The model `x` has been deprecated.", Fault.MODEL),
        (400, "You have reached your specified API usage limits.", Fault.FUNDS),
        (400, "prompt is too long", Fault.REQUEST),
        (498, "No capacity.", Fault.PROVIDER),
    ],
)
def test_an_sdks_error_is_blamed_as_its_reply_is(server, sdk, status, message, fault):
    body = {"message": message} if sdk is sdks.boto3_converse else {"error": {"message": message}}
    server.script = lambda answer: answer.json(body, status)
    with pytest.raises(Exception) as raised:  # noqa: PT011
        sdk(server.url, False, False)
    assert blame(raised.value) is blame(body, status) is fault


BUSY = {"type": "overloaded_error", "message": "Overloaded"}


@pytest.mark.parametrize(
    ("sdk", "event"),
    [
        (sdks.openai_chat, sse({"error": BUSY})),
        (sdks.claude, sse({"type": "error", "error": BUSY}, named=True)),
        (sdks.gemini, sse({"error": {"code": 503, "message": "Overloaded"}})),
        (sdks.ollama_chat, b'{"error": "Overloaded"}\n'),
        (sdks.boto3_converse, frame("modelStreamErrorException", BUSY, "exception")),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_an_error_raised_from_inside_a_stream_is_the_providers(server, sdk, event):
    server.script = lambda answer: answer.chunks.__setitem__(slice(1, None), [event])
    with pytest.raises(Exception) as raised:  # noqa: PT011
        sdk(server.url, False, True)
    assert blame(raised.value) is Fault.PROVIDER


def test_an_empty_account_stops_every_later_call(server, ask, meter):
    server.script = lambda answer: answer.error(400, "Your credit balance is too low")
    bills = [run_trial(meter, ask, sample=sample) for sample in "ab"]
    assert [type(bill.stop) for bill in bills] == [OutOfFunds] * 2
    assert "credit balance" in str(bills[1].stop)
    assert len(server.answers) == 1


def test_a_closed_event_loop_is_the_evals_own_fault(server, meter):
    client = openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="x", max_retries=0)

    def agent():
        with suppress(openai.APIConnectionError, RuntimeError):
            asyncio.run(client.chat.completions.create(**question()))

    first, second = (run_trial(meter, agent, sample=sample) for sample in "ab")

    assert (first.own_fault, second.failure) == ("", "")
    assert "Event loop is closed" in second.own_fault


def test_a_url_with_no_scheme_is_the_evals_own_fault_and_free(meter):
    def agent():
        with httpx2.Client(verify=False) as client, suppress(httpx2.UnsupportedProtocol):
            client.post("/v1/chat/completions", json=question())

    bill = run_trial(meter, agent)
    assert (bill.failure, bill.calls[0].cost_usd, "protocol" in bill.own_fault) == ("", 0, True)
