"""Reads a span's token counts into the meter's form.

In that form, the input includes the cache and the output includes reasoning.
"""

import re
from functools import lru_cache

from pytest_agentopt.traces.readers.values import Fields, amount
from pytest_agentopt.wire.formats.base import Usage

UNITEMISED = "unitemised_tokens"
"""Tokens that are in the total but in no other count. They were paid for at an unknown rate."""

ABSURD = 10**12  # A count this large is taken to be corrupt.
_MEDIA = ("text", "audio", "image")
# The first pattern that a count's name matches gives its unit. "" means that it is ignored.
_UNITS = {
    "input_tokens": r"^(input|prompt)(tokens?(count)?)?$",
    "output_tokens": r"^(output|completion|candidates)(tokens?(count)?)?$",
    "total": r"^total(tokens?(count)?)?$",
    "": r"cost|miss|uncached",
    "cache_write_tokens": r"cache.*(creat|writ)",
    **{f"cache_{kind}_read_tokens": f"cache.*{kind}|{kind}.*cache" for kind in _MEDIA},
    "cache_read_tokens": r"cache",
    "output_reasoning_tokens": r"reasoning|thought",
    **{
        f"{side}_{kind}_tokens": f"({words}).*{kind}|{kind}.*({words})"
        for side, words in (("input", "input|prompt"), ("output", "output|completion"))
        for kind in ("audio", "image")
    },
}
_PARTS = {
    "input": ("cache_read_tokens", "cache_write_tokens"),
    "output": ("output_reasoning_tokens",),
}


def usage_in(named: Fields, parts_are_apart: bool = False) -> Usage | None:
    """Return the usage in a span's named counts, or None if it has none.

    A zero is left out, as that is how exporters say that they do not know. OpenTelemetry counts the
    cache within the input. Langfuse counts apart whatever has "input" in its name, and
    `parts_are_apart` says so. Not every library obeys its convention, so a part is also added if it
    is larger than its whole, or if the total shows that it was left out.
    """
    numbers = {name: int(x) for name in named if 1 <= (x := amount(named[name]) or 0) < ABSURD}
    counts: dict[str, int] = {}
    for name, number in numbers.items():
        if unit := _unit(name):
            counts[unit] = max(number, counts.get(unit, 0))
    if cached := sum(counts.get(f"cache_{kind}_read_tokens", 0) for kind in _MEDIA):
        counts["cache_read_tokens"] = max(cached, counts.get("cache_read_tokens", 0))
    counts.pop("cache_text_read_tokens", None)  # Text is whatever is left over.
    total = counts.pop("total", 0)
    rest = total - counts.get("input_tokens", 0) - counts.get("output_tokens", 0)
    parts = {side: sum(counts.get(unit, 0) for unit in units) for side, units in _PARTS.items()}
    for side, part in parts.items():
        whole = f"{side}_tokens"
        apart = sum(n for name, n in numbers.items() if side in name and _unit(name) != whole)
        if parts_are_apart and apart and (rest or not total):
            counts[whole] = counts.get(whole, 0) + apart
        elif whole in counts and (
            part > counts[whole] or (not parts_are_apart and rest in (part, sum(parts.values())))
        ):
            counts[whole] += part
    # The sum includes the total itself, so this is the total less every other count.
    if (rest := 2 * total - sum(numbers.values())) > 0:
        counts[UNITEMISED] = rest
    return Usage(counts) if counts else None


@lru_cache(maxsize=1024)
def _unit(name: str) -> str:
    """Return our name for an exporter's count, or "" if the count is not one that we use."""
    letters = re.sub("[^a-z]", "", name.lower())
    return next((unit for unit, pattern in _UNITS.items() if re.search(pattern, letters)), "")
