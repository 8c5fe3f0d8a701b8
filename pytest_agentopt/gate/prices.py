"""Works out costs at the baseline's prices, so that a new price list fails no pull request."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pytest_agentopt.core.calls import AGENT, Bounds, Call, Rates
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.gate.verdict import PriceChange
from pytest_agentopt.wire.formats.base import Tokens

Prices = Mapping[str, Sequence[Rates]]
"""The rates of each model, which may have several: on two providers, or at two times of day."""


def prices_used(trials: Iterable[Trial]) -> dict[str, tuple[Rates, ...]]:
    used: dict[str, set[Rates]] = {}
    for call in (call for trial in trials for call in trial.calls):
        if call.purpose == AGENT and call.rates:
            used.setdefault(call.model, set()).add(call.rates)
    return {model: tuple(sorted(used[model], key=repr)) for model in sorted(used)}


def price_changes(before: Prices, trials: Iterable[Trial]) -> list[PriceChange]:
    """Return each price that the trials paid which has replaced one of the baseline's."""
    return [
        PriceChange(model, old, rates)
        for model, every in prices_used(trials).items()
        for rates in every
        if (old := _replaced(before.get(model, ()), rates))
    ]


def cost_range_at(prices: Prices, trial: Trial) -> Bounds | None:
    """Return the bounds of what the trial would have cost at these prices, if any are known."""
    if (today := trial.cost_range) is None:
        return None
    correction = sum(_correction(prices, call) for call in trial.calls)
    return Bounds(*(max(0.0, end + correction) for end in today))


def usd_at(prices: Prices, call: Call, rates: Rates | None = None, fewer: int = 0) -> float:
    """Return the call's cost at these prices, or at other `rates`, and with `fewer` input tokens.

    The tokens that are left out are a prompt's fixed part, so cached tokens are taken first.
    """
    if not (call.rates and (tokens := call.tokens) and (now := _base_cost(call.rates, tokens))):
        return call.known_usd
    fewer = min(fewer, tokens.input - tokens.cache_write)
    cached = max(tokens.cache_read - fewer, 0) if tokens.cache_read else 0
    tokens = replace(tokens, input=tokens.input - fewer, cache_read=cached)
    rates = rates or _replaced(prices.get(call.model, ()), call.rates) or call.rates
    return call.known_usd * _base_cost(rates, tokens) / now


def _correction(prices: Prices, call: Call) -> float:
    """Return the dollars to add to the call's cost to put it at these prices."""
    if call.purpose != AGENT or not call.rates or not call.tokens:
        return 0.0
    old = _replaced(prices.get(call.model, ()), call.rates)
    if old is None:
        return 0.0
    then, now = _base_cost(old, call.tokens), _base_cost(call.rates, call.tokens)
    # A ratio carries over what base rates leave out: long-context tiers, batch discounts.
    return call.known_usd * (then / now - 1) if now else then


def _replaced(before: Sequence[Rates], now: Rates) -> Rates | None:
    """Return the earlier rates that `now` took the place of, or None if nothing changed."""
    if not before or any(_numbers(each) == _numbers(now) for each in before):
        return None
    return next((each for each in before if each.entry == now.entry), before[0])


def _numbers(rates: Rates) -> tuple[float, float, float, float]:
    """Return the rates for input, output, cache reads and cache writes, with no gaps."""
    return (
        rates.input,
        rates.output,
        rates.input if rates.cache_read is None else rates.cache_read,
        rates.input if rates.cache_write is None else rates.cache_write,
    )


def _base_cost(rates: Rates, tokens: Tokens) -> float:
    fresh = tokens.input - tokens.cache_read - tokens.cache_write
    counts = (fresh, tokens.output, tokens.cache_read, tokens.cache_write)
    return sum(rate * count for rate, count in zip(_numbers(rates), counts, strict=True)) / 1e6
