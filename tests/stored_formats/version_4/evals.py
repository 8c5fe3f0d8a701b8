import pytest
from agent import client

DATASET = [{"id": f"q{n}", "question": f"question {n}", "answer": f"answer {n}"} for n in range(10)]


@pytest.mark.agentopt(
    models={"solver": ["medium"]},
    swap={"solver": {"user": "Solve this:"}},
    max_cost=0.05,
    dataset=DATASET,
)
def test_mended(datapoint):
    messages = [{"role": "user", "content": f"Solve this: {datapoint['question']}"}]
    fields = {"max_tokens": 9000, "temperature": 0}
    reply = client().chat.completions.create(model="large", messages=messages, **fields)
    assert reply.choices[0].message.content == datapoint["answer"]
