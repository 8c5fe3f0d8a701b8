"""Works out what a traced call cost: as recorded, or else at the list price on its day."""

from datetime import UTC, datetime
from typing import NamedTuple

from pytest_agentopt.core import real_time
from pytest_agentopt.metering.pricing import price_list
from pytest_agentopt.metering.pricing.price_book import PriceBook, Route
from pytest_agentopt.traces.readers.token_counts import UNITEMISED
from pytest_agentopt.traces.span import Kind, Span

_PRICES = PriceBook()
# Times are rounded down to this many seconds, because rates are cached by their time.
# No price changes more often.
_PRICE_PERIOD = 1800
# The price list knows the conventions' other names for providers, but misses or mistakes these.
_SELLERS = {
    **dict.fromkeys(
        ("azure.ai.openai", "azure.ai.inference", "az.ai.openai", "az.ai.inference"), "azure"
    ),
    "gcp.gen_ai": "google",
    "x_ai": "x-ai",
}


class Cost(NamedTuple):
    """A call's cost in dollars, which is None if it is unknown."""

    usd: float | None
    note: str = ""  # Why it is unknown, or else why it is doubtful.


def tokens_of(call: Span) -> tuple[int | None, int | None]:
    """Return a call's input and output tokens, with those of other steps billed in its reply."""
    read, written = call.tokens
    if call.kind is Kind.EMBEDDING:
        return read or (call.usage.counts.get(UNITEMISED) if call.usage else None), 0
    others = [step.tokens for _, step in call.usage.others] if call.usage else []
    if read is None or written is None:
        return read, written
    return read + sum(x.input for x in others), written + sum(x.output for x in others)


def cost_of(call: Span) -> Cost:
    """Return the recorded cost of a call, or else price its tokens if they are all known."""
    if call.cost_usd is not None:
        return Cost(call.cost_usd)
    if not call.usage or None in tokens_of(call):
        return Cost(None, "a call lacks a token count")
    if UNITEMISED in call.usage.counts:
        return Cost(None, "a call's total has tokens that are neither input nor output")
    model = call.model.rpartition("/models/")[2]  # Vertex AI names a model by its path.
    time = call.start or real_time.timestamp()
    when = datetime.fromtimestamp(time - time % _PRICE_PERIOD, UTC)
    named = _SELLERS.get(call.provider.lower(), call.provider.lower())
    # A span may name its SDK or its framework instead, which has no price for the model.
    seller = named if price_list.find(model, named) else None
    route = Route("its provider", False, seller or None, model)
    quote = _PRICES.quote(route, model, call.usage, when)
    if quote.usd is None and not model:
        return Cost(None, "a call names no model")
    # The rest is advice about `prices`, which only an eval has.
    return Cost(quote.usd, quote.note.partition(". ")[0].removesuffix(" at its provider"))
