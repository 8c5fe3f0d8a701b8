"""The eval calls the service as a client does, so its stream and its background task count."""

import httpx
import pytest
from app import app
from simulated import MODELS, PRICES

CHEAPEST, BEST = MODELS[0], MODELS[-1]


@pytest.mark.agentopt(
    models={"planner": [CHEAPEST, BEST], "solver": [BEST], "checker": [CHEAPEST, BEST]},
    swap={
        "planner": {"system": "Plan how to answer."},
        "solver": {"system": "Solve it by following the plan."},
        "checker": {"system": "Check the answer for our records."},
    },
    dataset="questions.jsonl",
    prices=PRICES,
    tolerance=0.02,
    monthly_volume=100_000,
)
async def test_service(datapoint):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        reply = await client.get("http://app/ask", params={"question": datapoint["question"]})
    assert reply.text.endswith(f"Answer: {datapoint['answer']}")
