"""Finds the prices for a call: the user's first, then plugins', then the reply's, then the list."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from pytest_agentopt.core import real_time
from pytest_agentopt.core.calls import Bounds
from pytest_agentopt.metering.pricing import price_list
from pytest_agentopt.metering.pricing.tariff import Quote, Tariff
from pytest_agentopt.metering.pricing.user_prices import EXAMPLE, OwnPrice, read_price
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.wire.formats.base import Request, Usage
from pytest_agentopt.wire.model_names import naming, spell_one_model, undated

PriceHook = Callable[[str, str], Mapping[str, float] | None]
"""Given a provider and a model, returns a mapping like those of `prices`, or None."""


class Route(NamedTuple):
    """The parts of a request that its price depends on."""

    provider: str
    listed: bool  # Whether the host is a provider that the price list knows.
    seller: str | None  # This provider's list applies, if the host or the format names one.
    model: str
    has_fallbacks: bool = False  # The request names other models that may answer it.

    @classmethod
    def of(cls, request: Request, model: str, seller: str | None) -> "Route":
        listed = price_list.provider_at(f"{request.scheme}://{request.host}{request.path}")
        fallbacks = bool(request.body.get("models") or request.body.get("fallbacks"))
        return cls(listed or request.hostname, bool(listed), listed or seller, model, fallbacks)


class PriceBook:
    """An eval's `prices`, in front of the price list."""

    def __init__(self, overrides: Mapping[str, Any] | None = None) -> None:
        overrides = {} if overrides is None else overrides
        if not isinstance(overrides, Mapping):
            raise AgentoptError(
                f'prices must map each model to its rates, as in {{"my-model": {EXAMPLE}}}, '
                f"not {overrides!r}"
            )
        self._overrides = {
            str(model): read_price(f"prices[{model!r}]", rates)
            for model, rates in overrides.items()
        }
        self._names = {model: model for model in self._overrides}
        self.tariff = lru_cache(maxsize=4096)(self._find_tariff)

    def list_price(self, model: str) -> float | None:
        """Return the USD for a million input tokens plus a million output tokens, or None."""
        own = self._override(model)
        rates = own.rates if own else None
        if rates is None and (entry := price_list.find(model, None)):
            rates = entry.rates(real_time.now())
        return None if rates is None else rates.input + rates.output

    def own_list_prices(self) -> dict[str, float]:
        """Return `list_price` for each model whose token rates the user has given."""
        rates = {model: price.rates for model, price in self._overrides.items()}
        return {model: each.input + each.output for model, each in rates.items() if each}

    def quote(
        self,
        route: Route,
        reported_model: str,
        usage: Usage,
        when: datetime,
        hooks: tuple[PriceHook, ...] = (),
    ) -> Quote:
        """Return the cost of a call, with that of any other models that it used.

        A cost that the reply reports comes before the price list, but after the user's own rates.
        """
        tariff = self.tariff(route, reported_model or route.model, hooks)
        quote = tariff.quote(usage, when)
        if usage.others:
            spent_nothing = not usage.tokens.input and not usage.tokens.output
            quotes = [_only_tools(tariff, usage, when) if spent_nothing else quote]
            for model, step in usage.others:
                other = self.tariff(route._replace(model=model), model, hooks) if model else tariff
                quotes.append(other.quote(step, when))
            quote = _total(quotes)
        if usage.cost_usd is None or (tariff.own and quote.usd is not None):
            return quote
        rates = quote.rates and replace(
            quote.rates, entry=f"{quote.rates.entry} (cost as reported)"
        )
        return Quote(usage.cost_usd, rates, miss_usd=quote.miss_usd)

    def _override(self, model: str) -> OwnPrice | None:
        keys = naming(model, self._names)
        return self._overrides[keys[0]] if len(keys) == 1 else None

    def _find_tariff(self, route: Route, reported: str, hooks: Sequence[PriceHook]) -> Tariff:
        """Return the prices for a call that asked for `route.model` and was answered by `reported`.

        The model that answered is what was sold, unless the name asked for is its alias.
        """
        asked = route.model
        asked_entry, entry = _listed(asked, route), _listed(reported, route)
        same = spell_one_model(asked, reported) or bool(entry and entry.is_also(asked_entry))
        replaced = not same and (route.has_fallbacks or bool(asked_entry and entry))
        # Only Bedrock's URL has the region's price.
        by_request = route.seller == "aws" and asked_entry is not None
        if same or by_request:
            names = [asked, reported, undated(reported)]
        else:
            names = [reported, undated(reported), *([] if replaced else [asked])]
        try:
            own = self._own_price(list(dict.fromkeys(names)), route, hooks)
        except AgentoptError as error:
            return Tariff(asked, note=str(error))
        name = reported
        if by_request or (entry is None and same):
            name, entry = asked, asked_entry
        extras = own.extras if own else {}
        if own and own.rates:
            shown = reported if replaced else asked
            note = _per_token(shown, own) if own.looks_per_token else ""
            is_assumed = not (same or by_request or own.rates.input == 0) and (
                own is self._override(asked)
            )
            if is_assumed and not note:
                note = (
                    f"{asked!r} is priced at your rates for it, though the reply names "
                    f"{reported!r}. Give `prices` for that name to say what it costs."
                )
            return Tariff(shown, own.rates, entry, extras, note, own.looks_per_token)
        if entry:
            return Tariff(name, None, entry, extras, _warning_about(route, name, entry))
        lacking = reported if replaced or (asked_entry and not same) else asked
        answered = f", which answered for {asked!r}," if lacking != asked else ""
        return Tariff(
            lacking,
            note=f"no price is known for {lacking!r}{answered} at {route.provider}. Give one in "
            f'USD per million tokens, 0 if it is free: prices={{"{lacking}": {EXAMPLE}}}',
        )

    def _own_price(
        self, names: Sequence[str], route: Route, hooks: Sequence[PriceHook]
    ) -> OwnPrice | None:
        """Return the user's price for the first of these names that has one, or else a plugin's."""
        if found := next(filter(None, map(self._override, names)), None):
            return found
        for hook in hooks:
            for name in names:
                try:
                    if (given := hook(route.provider, name)) is not None:
                        return read_price(f"a plugin's price for {name!r}", given)
                except Exception as error:  # An SDK would take it for a network error, and retry.
                    raise AgentoptError(f"a plugin failed to price {name!r}: {error}") from error
        return None


def _listed(model: str, route: Route) -> price_list.Entry | None:
    """Return the seller's entry for a model. At a host that is not listed, the maker's will do."""
    entry = price_list.find(model, route.seller)
    return entry or (None if route.listed else price_list.find(model, None))


def _only_tools(tariff: Tariff, usage: Usage, when: datetime) -> Quote:
    """Price only the tools, for a system that is billed as the models and tools that it calls."""
    quote = replace(tariff, own=price_list.FREE, note="").quote(usage, when)
    return quote._replace(rates=None, miss_usd=None)


def _total(quotes: Sequence[Quote]) -> Quote:
    """Add up the quotes for the parts of one call. If any is unknown, the sum has only bounds."""
    low, held_usd = sum(each.known_usd for each in quotes), sum(each.held_usd for each in quotes)
    unknown = [each for each in quotes if each.usd is None]
    note = next((each.note for each in unknown or quotes if each.note), "")
    if not unknown:
        return quotes[0]._replace(usd=low, note=note, held_usd=held_usd)
    slack = sum(each.bounds.high - each.bounds.low if each.bounds else math.inf for each in unknown)
    return quotes[0]._replace(
        usd=None, note=note, bounds=Bounds(low, low + slack), held_usd=held_usd
    )


def _per_token(model: str, own: OwnPrice) -> str:
    """Return the warning for rates that seem to be per token."""
    assert own.rates is not None
    return (
        f"the price of {model!r} looks like one per token, but prices are in USD per million "
        f"tokens. Did you mean input={own.rates.input * 1e6:g} output={own.rates.output * 1e6:g}? "
        "A budget counts it as that."
    )


def _warning_about(route: Route, name: str, entry: price_list.Entry) -> str:
    """Return a warning if the entry may not be the price that is charged, and otherwise ""."""
    if not route.listed and route.seller is None and price_list.has_open_weights(name):
        why = f"though {route.provider} may serve its open weights at another price"
    elif entry.is_loose_for(name):
        why = "which is only a loose match"
    else:
        return ""
    return f"{name!r} is priced as {entry.name}, {why}. Set `prices` if that is wrong."
