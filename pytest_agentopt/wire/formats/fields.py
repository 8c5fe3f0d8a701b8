"""Reads the fields of a request or a reply: its usage, its charge and its error."""

from functools import cache
from typing import Any

from pytest_agentopt.wire.formats.base import Json

_XAI_TICKS_PER_USD = 1e10


def dig(value: Any, *keys: str) -> Any:
    """Return a nested field, or None. Compatible servers leave out or null whatever they like."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def count(value: Any, *keys: str) -> int:
    """Return a nested field as a count, or 0 if it is not a positive number."""
    found = dig(value, *keys)
    return int(found) if isinstance(found, int | float) and found > 0 else 0


def counts(input_tokens: int, output_tokens: int, **details: int) -> dict[str, int]:
    """Return counts for a `Usage`, leaving out the details that are zero."""
    found = {name: value for name, value in details.items() if value}
    return {"input_tokens": input_tokens, "output_tokens": output_tokens, **found}


def error_in(event: Json) -> Any:
    """Return the error that a 200 holds in place of an answer, in the shapes that servers share."""
    if "error" in (event.get("object"), event.get("type")):
        return event.get("error") or event
    return event.get("error")


def context(source: Any, *names: str) -> dict[str, str]:
    """Return the named fields of `source` that hold text, for `Usage.context`."""
    return {name: value for name in names if isinstance(value := dig(source, name), str)}


def extract(provider: str, flavor: str, usage: Any) -> dict[str, int]:
    """Return the counts in a provider's `usage` object, under the names of genai-prices.

    The result is empty if a required field is missing, or if every count is zero, which is how some
    servers say that they do not know.

    The table of fields is that of genai-prices, but we walk it here and do not call the library's
    `UsageExtractor.extract`. That takes about ten times as long (0.13 ms against 0.01 ms for a chat
    reply), and some servers send usage with every chunk. It also raises for a missing or odd count,
    and most events of a stream have no usage at all.
    """
    required, fields = _table(provider, flavor)
    counts: dict[str, int] = {}
    if isinstance(usage, dict) and all(usage.get(name) is not None for name in required):
        for name in usage.keys() & fields.keys():
            for path, unit in fields[name]:
                value = usage[name]
                for step in path:
                    value = dig(value, step) if isinstance(step, str) else step.extract(value or ())
                if isinstance(value, int | float) and value > 0:
                    counts[unit] = counts.get(unit, 0) + int(value)
    return counts


@cache
def _table(provider: str, flavor: str) -> tuple[list[str], dict[str, list[tuple[list[Any], str]]]]:
    """Return the fields that a usage object must have, and where each field's counts are.

    Each count is given as its path within the field and its name in genai-prices.
    """
    from genai_prices.data_snapshot import get_snapshot

    extractors = get_snapshot().find_provider(None, provider, None).extractors or ()
    required, fields = [], dict[str, list[tuple[list[Any], str]]]()
    for mapping in next(each for each in extractors if each.api_flavor == flavor).mappings:
        name, *path = [mapping.path] if isinstance(mapping.path, str) else mapping.path
        fields.setdefault(str(name), []).append((path, mapping.dest))
        required += [str(name)] if mapping.required else []
    return required, fields


def reported_cost(usage: Any) -> float | None:
    """Return the charge in dollars that a usage object states, or None if it states none."""
    if ticks := _amount(dig(usage, "cost_in_usd_ticks")):
        return ticks / _XAI_TICKS_PER_USD
    # OpenRouter gives the cost as a number, and Perplexity gives it as an object.
    cost = _amount(dig(usage, "cost", "total_cost") or dig(usage, "cost"))
    if cost is None:
        return None
    # With the customer's own key, `cost` is only OpenRouter's fee, a small part of the provider's.
    # If the reply does not say whose key it was, a cost under half of that is taken for a fee.
    upstream = _amount(dig(usage, "cost_details", "upstream_inference_cost")) or 0.0
    own_key = usage.get("is_byok")
    return cost + upstream if (cost < upstream / 2 if own_key is None else own_key) else cost


def _amount(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and value >= 0 else None
