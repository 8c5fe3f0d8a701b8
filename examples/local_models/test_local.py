"""Real models on llama.cpp's OpenAI-compatible server."""

import pytest
from openai import OpenAI
from servers import PRICES, SERVERS

PROMPTS = {"bare": "{question}", "brief": "Answer in one word. {question}"}


@pytest.fixture(scope="session")
def clients(servers):
    return {model: OpenAI(base_url=f"{url}/v1", api_key="unused") for model, url in servers.items()}


@pytest.mark.agentopt(
    models={"solver": list(SERVERS)}, params={"prompt": PROMPTS}, dataset="facts.csv", prices=PRICES
)
def test_facts(clients, combo, datapoint, trial):
    text = combo["prompt"].format(question=datapoint["question"])
    response = clients[combo["solver"]].chat.completions.create(
        model=combo["solver"],
        messages=[{"role": "user", "content": text}],
        temperature=0,
        max_tokens=24,
    )
    answer = response.choices[0].message.content
    trial.output(answer)
    assert datapoint["answer"].lower() in answer.lower()
