"""What a call cost: as recorded, or else at the list's price on its day."""

from datetime import UTC, datetime
from typing import NamedTuple

from pytest_agentopt.core import real_time
from pytest_agentopt.metering.pricing.price_book import PriceBook, Route
from pytest_agentopt.traces.readers.token_counts import UNITEMISED
from pytest_agentopt.traces.span import Kind, Span

_PRICES = PriceBook()
_PRICE_PERIOD = 1800  # Seconds. No price changes oftener, and rates are cached by their time.


class Cost(NamedTuple):
    usd: float | None
    note: str = ""  # Why it is unknown, or else why it is doubtful.


def tokens_of(call: Span) -> tuple[int | None, int | None]:
    """With those of further steps that the provider billed in the same reply."""
    read, written = call.tokens
    if call.kind is Kind.EMBEDDING:
        return read or (call.usage.counts.get(UNITEMISED) if call.usage else None), 0
    others = [step.tokens for _, step in call.usage.others] if call.usage else []
    if read is None or written is None:
        return read, written
    return read + sum(x.input for x in others), written + sum(x.output for x in others)


def cost_of(call: Span) -> Cost:
    if call.cost_usd is not None:
        return Cost(call.cost_usd)
    if not call.usage or None in tokens_of(call):
        return Cost(None, "a call lacks a token count")
    if UNITEMISED in call.usage.counts:
        return Cost(None, "a call's total has tokens that are neither input nor output")
    model = call.model.rpartition("/models/")[2]  # Vertex AI names a model by its path.
    time = call.start or real_time.timestamp()
    when = datetime.fromtimestamp(time - time % _PRICE_PERIOD, UTC)
    quote = _PRICES.quote(Route("its provider", False, None, model), model, call.usage, when)
    if quote.usd is None and not model:
        return Cost(None, "a call names no model")
    # The rest is advice about `prices`, which only an eval has.
    return Cost(quote.usd, quote.note.partition(". ")[0].removesuffix(" at its provider"))
