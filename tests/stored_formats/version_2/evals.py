import pytest
from agent import ask

from pytest_agentopt import Draft, Escalate, Model


def plan(question):
    return ask("large", f"plan for {question}")


def solve(question):
    return ask("large", question)


def is_late(step):
    return step.number > 3


DATASET = [{"id": f"q{n}", "question": f"question {n}", "answer": f"answer {n}"} for n in range(10)]


@pytest.mark.agentopt(dataset=DATASET)
def test_as_it_stands(datapoint):
    assert solve(datapoint["question"]) == datapoint["answer"]


@pytest.mark.agentopt(
    models={
        "planner": [Model("small", body={"temperature": None, "seed": 1}), "large"],
        "solver": {
            "checked": Draft("small", "large", risky=["refund"], final=True),
            "late": Escalate("small", "medium", after=2),
            "asked": Escalate("small", "medium", when=is_late),
        },
    },
    swap={"planner": {"caller": "plan", "model": "large"}, "solver": {"caller": "solve"}},
    children=True,
    dataset=DATASET,
)
def test_swapped(datapoint):
    plan(datapoint["question"])
    assert solve(datapoint["question"]) == datapoint["answer"]
