"""Looks up list prices in genai-prices, which is imported late because that takes half a second."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from pytest_agentopt.core import real_time
from pytest_agentopt.core.calls import Rates
from pytest_agentopt.wire.formats.base import Usage
from pytest_agentopt.wire.model_names import is_a_version, words_in, words_of_model

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, ModelPrice, Provider

_OPEN_WEIGHTS = re.compile(r"gpt-oss|deepseek|[a-z]stral|mixtral|kimi|glm|llama|qwen|gemma|minimax")
_BEDROCK_ID = re.compile(r"arn:aws|([a-z-]+\.)?[a-z]+\.[a-z]")
_RATE_KINDS = ("input", "output", "cache_read", "cache_write")
# A usage with only these counts can be priced by the four rates alone.
_FLAT_COUNTS = {
    f"{kind}_tokens"
    for kind in (
        *(*_RATE_KINDS, "output_reasoning", "cache_write_5m", "input_text", "output_text"),
        *("cache_text_read", "input_tool", "input_text_tool"),
    )
}
_UNKNOWN_TO_THE_LIST = ("image_generations", "hosted_tool_calls")

FREE = Rates("", 0.0, 0.0)


@dataclass(frozen=True, eq=False)
class Entry:
    """One model in one provider's price list."""

    provider: Provider
    model: ModelInfo

    @property
    def name(self) -> str:
        return f"{self.provider.id}/{self.model.id}"

    def rates(self, when: datetime) -> Rates:
        return _rates(self, self.model.get_prices(when))

    def flat_rates(self, usage: Usage, when: datetime) -> Rates | None:
        """Return the rates if they alone give this usage's cost, and otherwise None.

        Pricing by the rates is ten times quicker than `price`.
        """
        if not usage.counts.keys() <= _FLAT_COUNTS:
            return None
        return _flat_rates(self, when, tuple(usage.context.items()))

    def price(self, usage: Usage, when: datetime) -> tuple[float, Rates, Rates]:
        """Return the cost in USD, the base rates, and the rates for an input of this size.

        Raise `ValueError` if the counts contradict each other.
        """
        from genai_prices import Usage as Counts

        result = self.model.calc_price(
            Counts(**{u: n for u, n in usage.counts.items() if u not in _UNKNOWN_TO_THE_LIST}),
            self.provider,
            genai_request_timestamp=when,
            price_context=usage.context,
        )
        price, size = result.model_price, usage.tokens.input
        return float(result.total_price), _rates(self, price), _rates(self, price, size)

    def rate_of(self, unit: str, when: datetime) -> float | None:
        """Return the listed USD per million tokens of this kind, or per use of this tool."""
        listed = vars(self.model.get_prices(when))
        if unit.endswith("_tokens"):
            return _rate(listed.get(unit.removesuffix("tokens") + "mtok"))
        per_thousand = _rate(listed.get(f"{unit}_kcount"))
        return None if per_thousand is None else per_thousand / 1000

    def has_tier(self, kind: str, tier: str, when: datetime) -> bool:
        # A reseller's entry borrows the maker's prices, but not its tiers.
        return any(model is self.model for model in self.provider.models) and any(
            variant.when == {kind: tier}
            and (variant.constraint is None or variant.constraint.active(when))
            for variant in self.model.price_variants or ()
        )

    def is_also(self, other: Entry | None) -> bool:
        return other is not None and other.model is self.model

    def is_loose_for(self, model: str) -> bool:
        """Return whether the name has words that the entry lacks: `claude-haiku-4-5-bogus`."""
        known = words_in(" ".join([self.model.id, *_spellings(self.model.match)]))
        return not all(map(is_a_version, words_of_model(model) - known))


def _rates(entry: Entry, price: ModelPrice, input_tokens: int = 0) -> Rates:
    input_, output, cache_read, cache_write = (
        _rate(vars(price).get(f"{kind}_mtok"), input_tokens) for kind in _RATE_KINDS
    )
    return Rates(entry.name, input_ or 0.0, output or 0.0, cache_read, cache_write)


@lru_cache(maxsize=1024)
def _flat_rates(entry: Entry, when: datetime, context: tuple[tuple[str, str], ...]) -> Rates | None:
    """Return the rates, unless the model has size tiers, a fee per call or a rate for reasoning."""
    from genai_prices import Usage as Counts

    result = entry.model.calc_price(
        Counts(), entry.provider, genai_request_timestamp=when, price_context=dict(context)
    )
    listed = vars(result.model_price)
    has_tiers = any(hasattr(rate, "tiers") for rate in listed.values())
    has_fee_per_call = result.total_price > 0
    if has_tiers or has_fee_per_call or listed.get("output_reasoning_mtok") is not None:
        return None
    return _rates(entry, result.model_price)


@lru_cache(maxsize=1024)
def provider_at(url: str) -> str | None:
    """Return the id of the listed provider that serves this URL, or None."""
    # Every listed provider uses HTTPS, so a local server needs no import.
    if url.startswith("https:"):
        for provider in _snapshot().providers:
            if re.match(provider.api_pattern, url):
                return str(provider.id)
    return None


@lru_cache(maxsize=4096)
def find(model: str, provider: str | None) -> Entry | None:
    """Return the provider's entry for the model or, with no provider, that of whoever makes it."""
    model = model.removeprefix("models/")  # As Gemini's compatible endpoint writes it.
    if provider:
        return _lookup(model, provider)
    if _BEDROCK_ID.match(model) and (entry := _lookup(model, "aws")):
        return entry
    vendor, _, name = model.replace(":", "/", 1).partition("/")
    return (
        (_lookup(name, vendor) if name else None)
        or (_lookup(model, "openrouter") if "/" in model else None)
        or _lookup(model, None)
        or _lookup(model, "openai")  # Its embedding models have no telling prefix.
    )


def has_open_weights(model: str) -> bool:
    return bool(_OPEN_WEIGHTS.search(model.lower()))


def _lookup(model: str, provider: str | None) -> Entry | None:
    try:
        entry = Entry(*_snapshot().find_provider_model(model, None, provider, None))
    except LookupError:
        return None
    # An entry with no figures may be free or merely unlisted.
    has_figures = any(vars(entry.model.get_prices(real_time.now())).values())
    return entry if has_figures or model.endswith(":free") else None


@cache
def _snapshot() -> DataSnapshot:
    from genai_prices import Usage as Counts
    from genai_prices import calc_price
    from genai_prices.data_snapshot import get_snapshot

    calc_price(Counts(input_tokens=1), "gpt-4o")  # The first calculation loads more.
    return get_snapshot()


def _rate(rate: Any, input_tokens: int = 0) -> float | None:
    """Return a listed rate as a number. A tiered rate depends on the size of the input."""
    if not hasattr(rate, "tiers"):
        return None if rate is None else float(rate)
    passed = [tier.price for tier in rate.tiers if input_tokens > tier.start]
    return float(passed[-1] if passed else rate.base)


def _spellings(clause: Any) -> list[str]:
    """Return every piece of text in an entry's rule for matching model names."""
    if parts := getattr(clause, "or_", None) or getattr(clause, "and_", None):
        return [text for part in parts for text in _spellings(part)]
    return [text for text in vars(clause).values() if isinstance(text, str)]
