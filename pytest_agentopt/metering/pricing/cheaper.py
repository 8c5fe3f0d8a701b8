"""Suggests cheaper models from the same seller, to try in place of one that an agent calls."""

import re

from pytest_agentopt.core import real_time
from pytest_agentopt.core.calls import Call
from pytest_agentopt.metering.pricing import price_list
from pytest_agentopt.metering.pricing.price_book import PriceBook

# A model is worth trying at this share of the price or less. It is a judgement.
_WORTH_TRYING = 0.8
# These names mark special-purpose models, previews and dated snapshots.
_NOT_FOR_ANY_TEXT = re.compile(
    r"audio|tts|transcri|realtime|live|image|vision|embed|search|guard|moderat|ocr|preview|ft[:-]"
    r"|instruct$|codex|cyber|health|law|robot|omni|banana|oss|free|\d{4}-\d\d-\d\d"
)
# These sellers' lists do not give the names that a request takes.
_NAMED_BY_ITS_OWNER = re.compile(r"/deployments/|/model/|rawPredict", re.IGNORECASE)


def cheaper_than(call: Call, prices: PriceBook) -> list[tuple[str, ...]]:
    """Return the versions of each size of model, best first. Some may be retired by now."""
    own = prices.own_list_prices()
    if call.model in own:
        below = [name for name in own if own[name] <= _WORTH_TRYING * own[call.model]]
        return [(name,) for name in sorted(below, key=own.__getitem__, reverse=True)]
    entry = price_list.find(call.model, call.provider) or price_list.find(call.model, None)
    if entry is None or _NAMED_BY_ITS_OWNER.search(call.endpoint):
        return []
    name, limit = entry.model.id, _WORTH_TRYING * _price(entry)
    listed = (price_list.Entry(entry.provider, each) for each in entry.provider.models)
    fitting = {
        each.model.id: _price(each)
        for each in listed
        if 0 < _price(each) <= limit
        and not (each.model.deprecated or _NOT_FOR_ANY_TEXT.search(each.model.id))
        and _family(each.model.id) == _family(name)
        and _version(each.model.id)[:1] >= _version(name)[:1]
    }
    # Its own smaller siblings take the same request fields, so they come first.
    by_size: dict[str, list[str]] = {}
    prefix = "" if "/" in name else "".join(call.model.rpartition("/")[:2])
    for each in sorted(fitting, key=lambda x: (_version(x) == _version(name), _version(x)))[::-1]:
        by_size.setdefault(re.sub(r"[-.]?\d+o?", "", each), []).append(prefix + each)
    return list(map(tuple, by_size.values()))


def _price(entry: price_list.Entry) -> float:
    rates = entry.rates(real_time.now())
    return rates.input + rates.output


def _family(name: str) -> str:
    """Return the first word of a model's name. OpenAI's `o` models count as `gpt`."""
    family = re.split(r"[-\d]", name)[0]
    return f"{family[:-1]}gpt" if family.rpartition("/")[2] == "o" else family


def _version(name: str) -> tuple[int, ...]:
    """Return the version numbers in a model's name, without dates or sizes such as `8b`."""
    return tuple(map(int, re.findall(r"(?<!\d)\d{1,2}(?![\db])", name)))
