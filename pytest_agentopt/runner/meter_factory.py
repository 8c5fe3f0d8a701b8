"""Makes this process's meter from the run's settings and the plugins' hooks."""

from collections.abc import Callable
from typing import Any

import pytest

from pytest_agentopt.core.calls import Call
from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.metering.rate_limits import InFlight
from pytest_agentopt.runner.settings import settings_of


def make_meter(
    config: pytest.Config,
    budget: Budget | None = None,
    on_unowned: Callable[[Call], None] | None = None,
    in_flight: InFlight | None = None,
) -> Meter:
    settings, hook = settings_of(config), config.hook

    def price(provider: str, model: str) -> Any:
        return hook.pytest_agentopt_price(provider=provider, model=model)

    return Meter(
        settings.store_dir,
        cache=settings.cache,
        budget=budget or Budget(settings.budget_usd),
        max_in_flight=in_flight or settings.max_in_flight,
        formats=[each for added in hook.pytest_agentopt_formats() for each in added],
        price_hooks=[price],
        on_unowned=on_unowned,
    )
