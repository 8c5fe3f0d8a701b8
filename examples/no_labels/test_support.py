"""There is no answer key, so a judge grades each reply against a rubric."""

import pytest
from agent import answer
from provider import PRICES, simulated_provider

from pytest_agentopt import Judge

helpful = Judge("simulated-judge", "The reply tells the customer when the order will arrive.")


@pytest.fixture(scope="module", autouse=True)
def _provider():
    with simulated_provider():
        yield


@pytest.mark.agentopt(
    models={"agent": ["simulated-large", "simulated-medium", "simulated-small"]},
    swap=True,
    dataset="dataset.jsonl",
    tolerance=0.05,
    prices=PRICES,
)
def test_support(datapoint, trial):
    trial.grade(answer(datapoint["input"]), helpful)
