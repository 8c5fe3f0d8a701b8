import openai
import pytest

from pytest_agentopt import ModelSelector
from tests.support.project import PRICES, by_skill


@pytest.fixture
def ask(provider):
    with openai.OpenAI(max_retries=0) as client:

        def ask(model, prompt):
            messages = [{"role": "user", "content": prompt}]
            reply = client.chat.completions.create(model=model, messages=messages)
            return reply.choices[0].message.content

        yield ask


@pytest.fixture
def async_agent(provider):
    client = openai.AsyncOpenAI(max_retries=0)

    class AsyncAgent:
        def __init__(self, models):
            self.model = models["solver"]

        async def run(self, question):
            messages = [{"role": "user", "content": question}]
            reply = await client.chat.completions.create(model=self.model, messages=messages)
            return reply.choices[0].message.content

    return AsyncAgent


@pytest.fixture
def selector(provider, ask, tmp_path, monkeypatch):
    """Of ten questions, small answers five, medium eight and large nine."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pytest_agentopt.rounds.rounds.RETRY_PAUSES_S", (0.0, 0.0))
    provider.script = by_skill

    class Agent:
        def __init__(self, models):
            self.model = models["solver"]

        def run(self, question):
            return ask(getattr(self.model, "model", self.model), question)

    usual = {
        "agent": Agent,
        "models": {"solver": list(PRICES)},
        "eval_fn": lambda expected, actual: expected == actual,
        "dataset": [(f"question {n}", f"answer {n}") for n in range(10)],
        "method": "brute_force",
        "model_prices": {m: {"input_price": p, "output_price": 0} for m, p in PRICES.items()},
    }
    return lambda **changes: ModelSelector(**usual | changes)
