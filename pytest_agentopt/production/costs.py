"""Prices a logged call as the meter would have."""

from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from pytest_agentopt.metering.pricing.price_book import PriceBook, Route
from pytest_agentopt.runtime.swap.usage_fields import FORMATS
from pytest_agentopt.wire.formats.base import Request, Usage
from pytest_agentopt.wire.reply import Reply


def cost_of(call: Mapping[str, Any], prices: PriceBook, when: datetime) -> float | str:
    """Return the call's cost in USD, or why it is unknown."""
    if not call.get("billed", True):
        return 0.0
    reported, usage = _usage_of(call)
    if usage is None:
        return f"a call to {call['model']!r} failed, was not read to its end or reported no usage."
    if call.get("uncounted_tool") and usage.cost_usd is None:
        return f"a call to {call['model']!r} used a hosted tool that the log cannot count."
    route = _route(call["endpoint"], call["model"], call.get("seller"))
    quote = prices.quote(route, reported, usage, when)
    return quote.note if quote.usd is None else quote.usd


def _usage_of(call: Mapping[str, Any]) -> tuple[str, Usage | None]:
    """Return the model that answered and its usage, read from the fields that the log kept."""
    if counted := call.get("counted"):
        return "", Usage(**counted)
    if (wire_format := FORMATS.get(call.get("format", ""))) is None:
        return "", None
    reply = Reply(wire_format, 200, call.get("headers", {}))
    try:
        for event in call["usage"]:
            wire_format.read(event, reply.reading)
    except (AttributeError, KeyError, TypeError, ValueError):  # The provider sent something odd.
        return "", None
    model = reply.reading.model
    return model if isinstance(model, str) else "", reply.usage


@lru_cache(maxsize=1024)
def _route(endpoint: str, model: str, seller: str | None) -> Route:
    url = urlsplit(endpoint)
    request = Request(endpoint, url.scheme, url.netloc, url.hostname or "", url.path, "", {}, {})
    return Route.of(request, model, seller)
