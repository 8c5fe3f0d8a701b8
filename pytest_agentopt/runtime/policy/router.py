"""Applies a fitted router to a query. It is plain Python, because production has no NumPy."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256

from pytest_agentopt.runtime.combo import Combo

# Reading only both ends of a long text bounds the time that a decision takes.
_CHARACTERS_AT_EACH_END = 750
_TOKENS_AT_EACH_END = 160
# Thai, Lao, Japanese and Chinese have no spaces, so each character is a token.
_UNSPACED_SCRIPTS = r"\u0e00-\u0eff\u3040-\u9fff"
_TOKEN = re.compile(rf"[^\W\d{_UNSPACED_SCRIPTS}]{{1,24}}|\d{{1,12}}|\S")
_LONGEST_NUMBER_KEPT = 2  # A number with more digits than this counts only by its length.


@dataclass(frozen=True)
class Router:
    """A linear model of a query's size, and of the score that each cheaper combo would lose on it.

    Its features are the query's distinct tokens, weighted by inverse document frequency ("rarity")
    and scaled to unit length, and the log of the query's length. A prediction has one number for
    size (the log of relative cost), and then one for each of `cheaper`.
    """

    cheaper: tuple[Combo, ...]
    # What each of `cheaper` saves, as a share of the fixed combo's cost.
    savings: tuple[float, ...]
    price: float  # The most score that is given up for saving all of a typical query's cost.
    intercept: tuple[float, ...]
    per_log_length: tuple[float, ...]  # Each prediction's slope on log(1 + characters).
    log_length_range: tuple[float, float]  # The log length is clipped to this range.
    # Each token has its squared rarity, and then its term in each prediction.
    weights: Mapping[str, Sequence[float]] = field(repr=False)
    # A query with a smaller share of known words goes to the fixed combo.
    least_familiar: float = 0.0
    # For a prompt that it was fitted on, this has the choice of a fit without that prompt, if that
    # differs. The keys are from `text_key`.
    unfitted_choices: Mapping[str, int] = field(default_factory=dict, repr=False)

    def choose(self, text: str) -> int:
        """Return 0 for the fixed combo, or else a place in `cheaper`, counted from 1.

        The choice has the largest predicted gain, which is its saving, valued in score, less the
        score that it would lose. The fixed combo's gain is zero.
        """
        found = tokens(text)
        known = [token for token in found if token in self.weights]
        familiar = familiarity(found, known)
        if not familiar or familiar < self.least_familiar:
            return 0
        squared_norm, *sums = map(sum, zip(*map(self.weights.__getitem__, known), strict=True))
        shortest, longest = self.log_length_range
        length = min(max(math.log1p(len(text)), shortest), longest)
        log_size, *losses = (
            base + slope * length + total / math.sqrt(squared_norm)
            for base, slope, total in zip(self.intercept, self.per_log_length, sums, strict=True)
        )
        worth = self.price * math.exp(log_size)
        gains = [
            0.0,
            *(worth * each - loss for each, loss in zip(self.savings, losses, strict=True)),
        ]
        return gains.index(max(gains))

    def choose_as_if_unseen(self, text: str) -> int:
        """Choose as a router would that had not been fitted on this text.

        A router has partly memorised which combo was lucky on the prompts of its fit. A baseline
        that kept that luck would make the next gate run look like a regression.
        """
        choice = self.unfitted_choices.get(text_key(text))
        return self.choose(text) if choice is None else choice


def tokens(text: str) -> list[str]:
    """Return a text's distinct words, signs and short numbers, and then its numbers' lengths."""
    if len(text) > 2 * _CHARACTERS_AT_EACH_END:
        text = f"{text[:_CHARACTERS_AT_EACH_END]} {text[-_CHARACTERS_AT_EACH_END:]}"
    distinct = list(dict.fromkeys(_TOKEN.findall(text.lower())))
    del distinct[_TOKENS_AT_EACH_END:-_TOKENS_AT_EACH_END]
    found = dict.fromkeys(distinct)
    for number in [token for token in found if token.isdecimal()]:
        found[f"<{len(number)}>"] = None
        if len(number) > _LONGEST_NUMBER_KEPT:
            del found[number]
    return list(found)


def familiarity(found: Sequence[str], known: Sequence[str]) -> float:
    """Return the share of a text's words that are known, or of its tokens if it has no words."""
    words = sum(map(str.isalpha, found))
    if words:
        return sum(map(str.isalpha, known)) / words
    return len(known) / len(found) if found else 0.0


def text_key(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:16]
