"""Tells when two spellings name one model, as in `openai/gpt-4o` and `gpt-4o`."""

import re
from collections.abc import Mapping
from functools import lru_cache

_VARIANT = re.compile(r":(free|online|nitro|floor|thinking|exacto)$")
_SNAPSHOT = re.compile(r"([-@]\d{4}-?\d\d-?\d\d|-latest)$")
_PREFIXES = re.compile(r"^(.*/)?([a-z-]+\.)*")
_VERSION_WORD = re.compile(r"\d{2,}|v\d+|0|latest|preview")


def words_in(text: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", text.lower()))


def words_of_model(model: str) -> set[str]:
    """Return the words of a model's name, without the provider or the region in front."""
    return words_in(_PREFIXES.sub("", model.lower()))


def is_a_version(word: str) -> bool:
    return bool(_VERSION_WORD.fullmatch(word))


def spell_one_model(asked: str, reported: str) -> bool:
    """Return whether two names differ only by a date, a version or a variant."""
    one, other = (words_of_model(_VARIANT.sub("", each)) for each in (asked, reported))
    return all(map(is_a_version, one ^ other))


def undated(model: str) -> str:
    """Return a model's name without the date or the `-latest` at its end."""
    return _SNAPSHOT.sub("", model)


def naming(model: str, names: Mapping[str, str]) -> tuple[str, ...]:
    """Return the keys of the `names` that spell `model` most closely, if any do."""
    closeness = {key: _closeness(name, model) for key, name in names.items()}
    best = max(closeness.values(), default=0)
    return tuple(key for key, value in closeness.items() if best and value == best)


@lru_cache(maxsize=4096)
def _closeness(one: str, other: str) -> int:
    """Rank how closely two names match.

    It is 3 if they are equal, 2 if they differ only in case or by `:latest`, 1 if one has a
    provider in front, and otherwise 0.
    """
    if one == other:
        return 3
    short, long = sorted((each.lower().removesuffix(":latest") for each in (one, other)), key=len)
    if short == long:
        return 2
    # Frameworks put the provider in front, and take it off before sending.
    return int(bool(short) and long.endswith((f"/{short}", f":{short}")))
