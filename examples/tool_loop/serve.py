"""Production: the same agent, with the locked swap around each task."""

import sys
from pathlib import Path

from agent import handle
from provider import simulated_provider
from shop import Shop

from pytest_agentopt import apply

shop = Shop()
with simulated_provider(), apply("test_refunds", Path(__file__).parent):
    reply = handle(int(sys.argv[1]), shop)
print(shop.refunds)
print(f"{reply.model}: {reply.choices[0].message.content}")
