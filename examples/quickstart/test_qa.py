import pytest
from agent import Agent
from simulated import MODELS, PRICES


@pytest.fixture(scope="session")
def agent():
    return Agent(model=MODELS[-1])  # Today, the largest model does everything.


@pytest.mark.agentopt(
    models={"planner": MODELS, "solver": MODELS},
    swap={"planner": {"system": "Plan how to answer."}, "solver": {"system": "Solve the question"}},
    dataset="questions.jsonl",
    prices=PRICES,
    tolerance=0.02,
    monthly_volume=1_000_000,
)
def test_qa(agent, datapoint):
    assert agent.answer(datapoint["question"]) == datapoint["answer"]
