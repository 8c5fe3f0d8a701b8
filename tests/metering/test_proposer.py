import pytest

from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.metering.proposer import ask_model
from pytest_agentopt.metering.stops import BudgetSpent
from pytest_agentopt.runtime.errors import AgentoptError
from tests.support.dialects import TEXT


@pytest.fixture(autouse=True)
def _every_provider_is_the_server(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)


@pytest.mark.parametrize(
    ("model", "endpoint"),
    [
        ("gpt-4o-mini", "/completions"),
        ("claude-haiku-4-5", "/messages"),
        ("gemini-2.5-flash-lite", ":generateContent"),
    ],
)
def test_it_is_paid_for_once(server, meter, model, endpoint):
    assert ask_model(meter, PriceBook(), model, "hi") == (TEXT, pytest.approx(server.bill))
    assert ask_model(meter, PriceBook(), model, "hi") == (TEXT, 0)
    assert server.answers[0].path.endswith(endpoint)


@pytest.mark.parametrize(("status", "tries"), [(401, 1), (503, 3)])
def test_a_failure_has_the_providers_words(server, meter, status, tries):
    server.script = lambda answer: answer.error(status, "not today")
    with pytest.raises(AgentoptError, match=f"HTTP {status}: not today"):
        ask_model(meter, PriceBook(), "gpt-4o-mini", "hi")
    assert len(server.answers) == tries


def test_it_keeps_to_the_budget(start):
    with pytest.raises(BudgetSpent):
        ask_model(start(budget=Budget(0)), PriceBook(), "gpt-4o-mini", "hi")
