import pytest
from agent import ask

DATASET = [
    {"id": f"q{n}", "text": f"{'greet a guest' if n % 2 else 'prove a theorem'} question {n}"}
    for n in range(40)
]


def is_right(model, datapoint):
    return ask(model, datapoint["text"]) == f"answer {datapoint['id'][1:]}"


@pytest.mark.agentopt(
    models={"solver": ["small", "medium"]}, swap=True, tolerance=0.02, dataset=DATASET[:10]
)
def test_as_it_stands(datapoint):
    assert is_right("large", datapoint)


@pytest.mark.agentopt(
    models={"solver": ["small", "large"]},
    current={"solver": "large"},
    tolerance=0.02,
    prompt="text",
    dataset=DATASET,
)
def test_routed(combo, datapoint):
    assert is_right(combo["solver"], datapoint)
