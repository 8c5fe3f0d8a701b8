"""An agent that names the larger model, with some or all of its steps sent to the other server."""

import pytest
from openai import OpenAI
from servers import PRICES, SERVERS

from pytest_agentopt import Draft, Escalate, Model

LARGE = "smollm2-360m"
SMALL = Model("smollm2-135m", base_url=f"{SERVERS['smollm2-135m']}/v1")


def agent(question):
    messages = []
    with OpenAI(base_url=f"{SERVERS[LARGE]}/v1", api_key="unused") as client:
        for text in (question, "Say that again, in a short sentence."):
            messages.append({"role": "user", "content": text})
            stream = client.chat.completions.create(
                model=LARGE, messages=messages, temperature=0, max_tokens=24, stream=True
            )
            reply = "".join(chunk.choices[0].delta.content or "" for chunk in stream)
            messages.append({"role": "assistant", "content": reply})
    return reply


@pytest.mark.agentopt(
    models={
        "solver": {
            "large": LARGE,
            "small": SMALL,
            "late": Escalate(SMALL, LARGE, after=1),
            "checked": Draft(SMALL, LARGE, final=True),
        }
    },
    swap=True,
    dataset="facts.csv",
    prices=PRICES,
)
def test_two_steps(servers, datapoint):
    assert datapoint["answer"].lower() in agent(datapoint["question"]).lower()
