"""The score is agreement with production's answers. It is not truth."""

import pytest
from agent import answer
from judge import agrees
from provider import PRICES, simulated_provider

CURRENT = "simulated-large"  # A candidate too: its agreement with its old answers is the ceiling.


@pytest.fixture(scope="module", autouse=True)
def _provider():
    with simulated_provider():
        yield


@pytest.mark.agentopt(
    models={"agent": [CURRENT, "simulated-medium", "simulated-small"]},
    swap=True,
    dataset="dataset.jsonl",
    tolerance=0.05,
    prices=PRICES,
)
def test_agreement(datapoint, trial):
    question, old = datapoint["input"], datapoint["output"]
    if old is None:
        pytest.skip("production's answer was not recorded")
    new = answer(question)
    trial.output(new)
    with trial.judge():
        verdicts = [agrees(question, old, new), agrees(question, new, old)]
    trial.score(sum(verdicts) / 2)
