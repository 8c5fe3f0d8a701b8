"""Finds the entry for `swap` that takes one role's calls and leaves the others."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations

from pytest_agentopt.runtime.swap.matching import KEYS, Asked, Match, names_it
from pytest_agentopt.wire.model_names import naming

# Numbers, paths, addresses and dates may be the same in every datapoint today, and differ tomorrow
# or on another machine.
_CHANGEABLE = re.compile(
    r"\d|[/\\@]|\b((mon|tues|wednes|thurs|fri|satur|sun)day|january|february|march|april|june|july"
    r"|august|september|october|november|december|morning|afternoon|evening"
    r"|(?-i:May|Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun))\b",
    re.IGNORECASE,
)
_MOST_WORDS = 10  # A phrase in a match has at most this many words.
_FEWEST_CHARACTERS = 8  # A part of a sentence needs this many characters to be a phrase.


def is_changeable(word: str) -> bool:
    return bool(_CHANGEABLE.search(word))


def match_for(own: Sequence[Asked], others: Sequence[Asked]) -> Match | None:
    """Return a match with the fewest keys that takes all of `own` and none of `others`.

    Return None if nothing that all of `own` share tells them apart.
    """
    # This keeps the first text for each key and set of other calls that it lets through.
    options: dict[tuple[str, frozenset[int]], str] = {}
    for key, text in _shared(own, has_rivals=bool(others)):
        passed = frozenset(at for at, each in enumerate(others) if _has(each, key, text))
        if not passed:
            return {key: text}
        options.setdefault((key, passed), text)
    for size in range(2, len(KEYS) + 1):
        for some in combinations(list(options)[:40], size):
            keys, passed_by_each = zip(*some, strict=True)
            if len(set(keys)) == size and not frozenset.intersection(*passed_by_each):
                return {each[0]: options[each] for each in some}
    return None


def functions_in(asked: Asked) -> list[str]:
    """Return the call's callers that production will have on its stack too, which tests are not."""
    named = (re.sub(r"(\.<\w+>)+$", "", each) for each in asked.callers)
    return [x for x in named if "." in x and not x.rpartition(".")[2].startswith("test")]


def _shared(own: Sequence[Asked], *, has_rivals: bool) -> Iterator[tuple[str, str]]:
    """Yield each key and text that all of the calls have, the most dependable first.

    Callers come late because a stack is lost in a thread or a task. The model comes last because it
    is the likeliest thing to be edited.
    """
    first = own[0]
    if first.generates_text:
        yield from (("system", text) for text in phrases_in([x.system for x in own]))
        users = phrases_in([x.user for x in own]) if has_rivals else ()
        for key, texts in (("tool", first.tools), ("user", users), ("caller", functions_in(first))):
            yield from ((key, x) for x in texts if all(_has(each, key, x) for each in own))
    if first.model and all(_has(each, "model", first.model) for each in own):
        yield "model", first.model


def phrases_in(prompts: Sequence[str]) -> Iterator[str]:
    """Yield the phrases that all of the prompts share: sentences' starts first, then other parts.

    The first prompt is cut at the ends of its sentences, at words that may change, and wherever
    another prompt differs from it.
    """
    first, systems = prompts[0], set(prompts)
    words: list[str] = []
    scraps = []
    # This says whether the phrase so far began at the start of a sentence.
    is_whole = True
    for word in [*first.split(), ""]:
        longer = " ".join([*words, word])
        fits = bool(word) and not is_changeable(word) and all(longer in each for each in systems)
        words += [word] if fits else []
        ends = word.endswith((".", "!", "?")) or not word
        if ends or not fits or len(words) == _MOST_WORDS:
            phrase = " ".join(words)
            if phrase and is_whole and (fits or not word) and (len(words) > 2 or phrase == first):
                yield phrase
            elif len(phrase) >= _FEWEST_CHARACTERS:
                scraps.append(phrase)
            words, is_whole = [], ends
    yield from sorted(scraps, key=len, reverse=True)


def _has(asked: Asked, key: str, text: str) -> bool:
    if key == "model":
        return bool(naming(asked.model, {text: text}))
    if key == "caller":
        return any(names_it(text, each) for each in asked.callers)
    return text in {"system": asked.system, "user": asked.user, "tool": asked.tools}[key]
