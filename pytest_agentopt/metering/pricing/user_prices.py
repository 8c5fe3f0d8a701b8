"""Reads and checks the prices that a user or a plugin gives."""

import math
from collections.abc import Mapping
from numbers import Number
from typing import NamedTuple

from pytest_agentopt.core.calls import Rates
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name

EXAMPLE = '{"input": 0.15, "output": 0.60}'

EXTRAS = {
    "input_audio_tokens": "input_audio",
    "output_audio_tokens": "output_audio",
    "output_image_tokens": "output_image",
    "web_searches": "web_search",
    "storage_searches": "file_search",
    "code_executions": "code_execution",
    "image_generations": "image_generation",
    "hosted_tool_calls": "hosted_tool",
}
"""What is not billed as text: each count's name, and that of its rate."""

_TOKEN_RATES = ("input", "output", "cache_read", "cache_write")
TIERS = ("flex", "priority", "fast", "ultrafast", "optimized", "reserved", "us", "eu")
_NAMES = (*_TOKEN_RATES, *EXTRAS.values(), *TIERS)
_ALIASES = {"cached_input": "cache_read", "cached": "cache_read"}
_LEAST_LIKELY_RATE = 0.001  # This is above any price per token, and below any per million.


class OwnPrice(NamedTuple):
    """One model's price, as a user or a plugin gave it."""

    rates: Rates | None  # None leaves the tokens to the price list.
    # Each is USD per million tokens, USD per use of a tool, or a tier's multiple.
    extras: Mapping[str, float]

    @property
    def looks_per_token(self) -> bool:
        rates = self.rates
        return rates is not None and 0 < max(rates.input, rates.output) < _LEAST_LIKELY_RATE


def read_price(where: str, given: object) -> OwnPrice:
    """Check one model's rates, and return them. `where` names their source in errors."""
    if not isinstance(given, Mapping):
        raise AgentoptError(f"{where} must be like {EXAMPLE}, in USD per million tokens")
    rates = {}
    for key, value in given.items():
        name = _ALIASES.get(key, key)
        if name not in _NAMES:
            raise AgentoptError(f"{where}: {unknown_name('rate', key, _NAMES)}")
        is_number = isinstance(value, Number) and not isinstance(value, bool | complex)
        rates[name] = float(value) if is_number else math.nan
        if not 0 <= rates[name] < math.inf:
            unit = " of USD per million tokens" if name in _TOKEN_RATES else ""
            raise AgentoptError(f"{where}: {key} must be a number{unit}, 0 or more, not {value!r}")
    tokens = {name: rates.pop(name) for name in _TOKEN_RATES if name in rates}
    if rates and not tokens:
        return OwnPrice(None, rates)
    for name in ("input", "output"):
        if name not in tokens:
            raise AgentoptError(f"{where} has no {name!r} rate. Give 0 if it is free.")
    return OwnPrice(Rates(where, **tokens), rates)
