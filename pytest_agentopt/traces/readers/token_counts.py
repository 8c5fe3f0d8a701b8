"""A span's token counts as the meter has them: input with the cache, output with reasoning."""

import re
from functools import lru_cache

from pytest_agentopt.traces.readers.values import Fields, amount
from pytest_agentopt.wire.formats.base import Usage

UNITEMISED = "unitemised_tokens"
"""In the total, but in no count. They were paid for, at a rate that is not known."""

ABSURD = 10**12
_UNITS = {
    "input_tokens": r"^(input|prompt)(tokens?(count)?)?$",
    "output_tokens": r"^(output|completion|candidates)(tokens?(count)?)?$",
    "total": r"^total(tokens?(count)?)?$",
    "": r"cost|miss|uncached",
    "cache_write_tokens": r"cache.*(creat|writ)",
    "cache_read_tokens": r"cache",
    "output_reasoning_tokens": r"reasoning|thought",
    "input_audio_tokens": r"(input|prompt).*audio",
    "output_audio_tokens": r"(output|completion).*audio",
}
_PARTS = {
    "input": ("cache_read_tokens", "cache_write_tokens"),
    "output": ("output_reasoning_tokens",),
}


def usage_in(named: Fields, parts_are_apart: bool = False) -> Usage | None:
    """A zero is how exporters say that they do not know.

    OpenTelemetry counts the cache within the input. Langfuse counts apart whatever has "input" in
    its name. Not every library obeys, so the figures themselves have the last word.
    """
    numbers = {name: int(x) for name in named if 1 <= (x := amount(named[name]) or 0) < ABSURD}
    counts: dict[str, int] = {}
    for name, number in numbers.items():
        if unit := _unit(name):
            counts[unit] = max(number, counts.get(unit, 0))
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
    if (rest := 2 * total - sum(numbers.values())) > 0:
        counts[UNITEMISED] = rest
    return Usage(counts) if counts else None


@lru_cache(maxsize=1024)
def _unit(name: str) -> str:
    letters = re.sub("[^a-z]", "", name.lower())
    return next((unit for unit, pattern in _UNITS.items() if re.search(pattern, letters)), "")
