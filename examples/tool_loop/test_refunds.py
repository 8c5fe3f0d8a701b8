import pytest
from agent import handle
from provider import PRICES, simulated_provider
from shop import Shop

from pytest_agentopt import Draft, Escalate

SMALL, LARGE = "simulated-small", "simulated-large"


@pytest.fixture(scope="module", autouse=True)
def _provider():
    with simulated_provider():
        yield


@pytest.mark.agentopt(
    models={
        "agent": {
            SMALL: SMALL,
            LARGE: LARGE,
            "late": Escalate(SMALL, LARGE, after=3),
            "checked": Draft(SMALL, LARGE, risky=["refund"]),
        }
    },
    swap=True,
    dataset=[{"id": f"order-{order}", "order": order} for order in range(1000, 1040)],
    tolerance=0.02,
    prices=PRICES,
)
def test_refunds(datapoint):
    order, shop = datapoint["order"], Shop()
    handle(order, shop)
    assert shop.refunds == [(order, shop.owed(order))]
