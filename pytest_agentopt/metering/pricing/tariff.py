"""Applies one model's prices to a call's usage. A part with no price is never taken as free."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from pytest_agentopt.core import real_time
from pytest_agentopt.core.calls import Bounds, Rates
from pytest_agentopt.metering.pricing.price_list import Entry
from pytest_agentopt.metering.pricing.user_prices import EXTRAS, TIERS
from pytest_agentopt.wire.formats.base import Usage

# A budget counts these for a part that has no price. They are set by hand to be at least as dear as
# any listed price: a use of a tool, a million tokens, and a tier's multiple of the standard price.
HELD_PER_TOOL_USD = 0.25
_DEAREST = Rates("", 150.0, 600.0)
_DEAREST_TIER = 6.0

_FLEX_SHARE = 0.5  # An unlisted flex tier is taken to cost at least this share of the standard.
_HOUR_WRITE_TIMES = 2.0  # Caching a prompt for an hour costs this many times the input rate.
_STANDARD_TIERS = {
    *("default", "standard", "standard_only", "auto", "on_demand", "provisioned"),
    *("global", "not_available", "unspecified", "service_tier_unspecified", ""),
}


class Quote(NamedTuple):
    """What a call costs, or what is known of its cost."""

    usd: float | None
    rates: Rates | None = None
    note: str = ""  # It says why `usd` is None, or else why it may be wrong.
    # These are set where `usd` is None, unless the model has no price at all.
    bounds: Bounds | None = None
    held_usd: float = 0.0  # A budget counts this beyond `known_usd`.
    # An input token costs this much more if the prompt cache lacks it.
    miss_usd: float | None = None

    @property
    def known_usd(self) -> float:
        return self.bounds.low if self.bounds else self.usd or 0.0


class _Gap(NamedTuple):
    """A part of a call that has no price, with the most it can cost and what a budget counts."""

    what: str
    fix: str
    most_usd: float
    held_usd: float


@dataclass(frozen=True)
class Tariff:
    """The prices of one model on one route, from the user, the price list or both."""

    model: str
    own: Rates | None = None  # The user's rates for tokens take the place of the entry's.
    entry: Entry | None = None
    # These are the user's rates for tools, audio, images and tiers.
    extras: Mapping[str, float] = field(default_factory=dict)
    note: str = ""  # It says why there is no price, or else why the price may be wrong.
    looks_per_token: bool = False  # Whether the user's rates seem to be per token, not per million.

    @cached_property
    def rewards_a_warm_cache(self) -> bool:
        rates = self.own or (self.entry and self.entry.rates(real_time.now()))
        return bool(rates and rates.cache_read is not None and rates.cache_read < rates.input)

    def quote(self, usage: Usage, when: datetime) -> Quote:
        """Return the cost of this usage, or bounds on it if a tier or an extra has no price."""
        if not (self.own or self.entry):
            return Quote(None, None, self.note, None, _at(_DEAREST, usage, strict=False))
        try:
            usd, rates, miss_usd = self._for_tokens(usage, when)
        except ValueError as error:
            note = f"the usage of {self.model!r} cannot be priced: {error}"
            return Quote(None, None, note, None, _at(_DEAREST, usage, strict=False))
        gaps: list[_Gap] = []
        for tier in self._tiers_left(usage, when) if usd else ():
            times = self.extras.get(tier)
            if times is None:
                times = _FLEX_SHARE if tier == "flex" else 1.0
                gaps.append(_unlisted_tier(tier, usd))
            usd, miss_usd = usd * times, miss_usd * times
        held_usd = usd * 1e6 if self.looks_per_token else 0.0
        for unit in sorted(usage.counts.keys() & EXTRAS.keys()):
            extra = self._for_extra(unit, usage.counts[unit], rates, when)
            if isinstance(extra, _Gap):
                gaps.append(extra)
            else:
                usd += extra
        if not gaps:
            return Quote(usd, rates, self.note, None, held_usd, miss_usd)
        note = f"a call to {self.model!r} used {gaps[0].what}, which has no price.{gaps[0].fix}"
        bounds = Bounds(usd, usd + sum(gap.most_usd for gap in gaps))
        held_usd += sum(gap.held_usd for gap in gaps)
        return Quote(None, rates, note, bounds, held_usd, miss_usd)

    def _for_tokens(self, usage: Usage, when: datetime) -> tuple[float, Rates, float]:
        """Return the tokens' cost, their rates, and the added cost of a token that is not cached.

        With an entry's rates, the cost includes each extra that it lists and the user does not.
        """
        if self.own:
            return _at(self.own, usage), self.own, _miss_usd(self.own, usage)
        assert self.entry is not None
        if rates := self.entry.flat_rates(usage, when):
            return _at(rates, usage), rates, _miss_usd(rates, usage)
        counts = {u: n for u, n in usage.counts.items() if EXTRAS.get(u) not in self.extras}
        usd, rates, rates_at_size = self.entry.price(Usage(counts, usage.context), when)
        return usd, rates, _miss_usd(rates_at_size, usage)

    def _tiers_left(self, usage: Usage, when: datetime) -> Iterator[str]:
        """Yield each service tier of the call that its tokens' cost does not yet allow for."""
        for kind, tier in usage.context.items():
            if tier.lower() not in _STANDARD_TIERS and (
                self.own or not (self.entry and self.entry.has_tier(kind, tier, when))
            ):
                yield tier.lower()

    def _for_extra(self, unit: str, number: int, rates: Rates, when: datetime) -> float | _Gap:
        """Return what a hosted tool, audio or images add to the cost, or the gap in the prices."""
        name, is_tokens = EXTRAS[unit], unit.endswith("_tokens")
        listed = self.entry.rate_of(unit, when) if self.entry else None
        rate = self.extras.get(name)
        if rate is None and listed is not None:
            if not self.own:
                return 0.0
            rate = listed
        as_text = rates.input if unit.startswith("input") else rates.output
        if rate is not None:
            return number * (rate - as_text) / 1e6 if is_tokens else number * rate
        if not is_tokens:
            fix = f' Give one in USD per use: prices={{"{self.model}": {{"{name}": 0.01}}}}'
            what = f"a hosted tool ({name})"
            return _Gap(what, fix, math.inf, number * HELD_PER_TOOL_USD)
        hears_as_text = name == "input_audio" and self.entry and self.entry.provider.id == "google"
        if hears_as_text or not (rates.input or rates.output):
            return 0.0
        fix = f' Give one in USD per million tokens: prices={{"{self.model}": {{"{name}": 40}}}}'
        return _Gap(name.replace("_", " "), fix, math.inf, number * _DEAREST.input / 1e6)


def _unlisted_tier(tier: str, standard_usd: float) -> _Gap:
    example = _FLEX_SHARE if tier == "flex" else 2
    fix = f' In its `prices`, give the tier as a multiple of the token rates: "{tier}": {example}'
    what, fix = f"the {tier} tier", fix if tier in TIERS else ""
    if tier == "flex":
        rest = standard_usd * (1 - _FLEX_SHARE)
        return _Gap(what, fix, rest, rest)
    return _Gap(what, fix, math.inf, standard_usd * (_DEAREST_TIER - 1))


def _at(rates: Rates, usage: Usage, *, strict: bool = True) -> float:
    """Return the USD that the usage's tokens cost at these rates.

    With `strict`, raise `ValueError` if the counts contradict each other.
    """
    get = usage.counts.get
    read, written = get("cache_read_tokens", 0), get("cache_write_tokens", 0)
    fresh = get("input_tokens", 0) - read - written
    if fresh < 0 and strict:
        raise ValueError("more tokens were cached than sent")
    for_an_hour = min(get("cache_write_1h_tokens", 0), written)
    per_million = (
        fresh * rates.input
        + read * (rates.input if rates.cache_read is None else rates.cache_read)
        + (written - for_an_hour) * _write_rate(rates, False)
        + for_an_hour * _write_rate(rates, True)
        + get("output_tokens", 0) * rates.output
    )
    return per_million / 1e6


def _write_rate(rates: Rates, for_an_hour: bool) -> float:
    if rates.cache_write is None:
        return rates.input
    return max(rates.cache_write, _HOUR_WRITE_TIMES * rates.input if for_an_hour else 0.0)


def _miss_usd(rates: Rates, usage: Usage) -> float:
    """Return how much more an input token costs if the prompt cache lacks it.

    Where writing to the cache has a price, such a token is taken to be written.
    """
    write = max(rates.input, _write_rate(rates, "cache_write_1h_tokens" in usage.counts))
    return (write - (rates.input if rates.cache_read is None else rates.cache_read)) / 1e6
