"""Marks a prompt's prefixes, so that it can be told later which of them other prompts share."""

import re
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate
from zlib import crc32

from pytest_agentopt.core.calls import Prefixes

CACHEABLE_TOKENS = 1024  # Most providers cache no shorter prompt.
CACHEABLE_CHARS = 4 * CACHEABLE_TOKENS  # A token is taken to be four characters.

# A mark is a checksum of the prompt up to one of these offsets. They grow ever further apart, so
# that a prompt has few marks and a long prefix is known to within 4%.
OFFSETS = tuple(accumulate(range(260), lambda at, _: at + max(256, at // 25), initial=256))

# These fields make up a prompt, in the order in which providers read them.
_FIELDS = (
    *("tools", "toolConfig", "system", "instructions", "systemInstruction", "system_instruction"),
    *("messages", "input", "contents", "prompt"),
)
_HELD_BY_THE_PROVIDER = ("previous_response_id", "conversation", "cachedContent")
_BREAKPOINT = re.compile(r"(, )?('cache_control': \{[^{}]*\}|\{'cachePoint': \{[^{}]*\}\})")
_FILE = re.compile(r"(base64,|'(?:data|bytes|signature|encrypted_content)': ')([\w+/=-]{256,})")
_TELLING_KEY = re.compile(  # Of a breakpoint, or of something that is not text.
    r"'(cache|file|encrypted_|(?:data|bytes|images|url|\w+_url|(?:thought_?)?[sS]ignature)')"
)
# After a change, the search for fixed text skips each of these many characters in turn, and looks
# for the next `_PROBE_CHARS` in the other prompt.
_LONGEST_CHANGING_VALUES = (64, 512, 2048)
_PROBE_CHARS = 128
_MOST_KEPT = 64

Parts = Mapping[str, Mapping[str, str]]
"""A request's body as text: by field, and within a list of messages by a name such as input[2]."""


class Prompts:
    """Keeps a few prompts in memory, to see where the next datapoint's differ from them."""

    def __init__(self) -> None:
        self._latest: OrderedDict[object, dict[str, str]] = OrderedDict()

    def mark(self, parts: Parts, served_by: str, step: object, datapoint: str) -> Prefixes:
        """Return a prompt's marks, and where a changing value comes before long, fixed text.

        Such a value keeps the provider from caching the text after it. It is found by comparison
        with another datapoint's prompt at the same `step`, which should differ only in its subject.
        """
        named: dict[str, str] = {}
        for field in filter(parts.__contains__, _FIELDS):
            named.update(parts[field])
        text = "".join(named.values())
        is_long = len(text) > CACHEABLE_CHARS
        keys = set(_TELLING_KEY.findall(text) if is_long else ())
        if "cache" in keys:  # Agents move these along a conversation.
            text = _BREAKPOINT.sub("", text)
        if has_files := keys - {"cache"}:
            text = _FILE.sub(lambda found: f"{found[1]}{crc32(found[2].encode())}", text)
        held = [parts[field] for field in _HELD_BY_THE_PROVIDER if field in parts]
        marks = _marks(text, f"{served_by}{held}" if held else served_by)
        prefixes = Prefixes(marks, len(text), not (has_files or held))
        if is_long and (other := self._another(step, datapoint, text)):
            at, stranded = _fixed_text_after_a_change(text, other)
            if stranded >= CACHEABLE_CHARS:
                ends = zip(named, accumulate(map(len, named.values())), strict=True)
                part = next(name for name, end in ends if end > at)
                return prefixes._replace(changes_in=part, changes_at=at, stranded=stranded)
        return prefixes

    def _another(self, step: object, datapoint: str, text: str) -> str:
        """Remember this prompt, and return another datapoint's at the same step, or ""."""
        before = self._latest.pop(step, {})
        others = [pair for pair in before.items() if pair[0] != datapoint][-1:]
        self._latest[step] = dict([*others, (datapoint, text)])
        if len(self._latest) > _MOST_KEPT:
            with suppress(KeyError):
                self._latest.popitem(last=False)
        return others[0][1] if others else ""


def chars_within(prefixes: Prefixes, marks: int) -> int:
    """Return the length of the prefix that the first `marks` marks cover."""
    if marks >= len(prefixes.marks):
        return prefixes.size
    return OFFSETS[marks - 1] if marks else 0


def _marks(text: str, seed: str) -> tuple[int, ...]:
    """Return the running CRC-32 of the text at each of `OFFSETS`, and at its end."""
    data, mark, start = text.encode(), crc32(seed.encode(errors="replace")), 0
    marks = []
    for end in OFFSETS:
        if end >= len(data):
            break
        marks.append(mark := crc32(data[start:end], mark))
        start = end
    return (*marks, crc32(data[start:], mark))


def _fixed_text_after_a_change(text: str, other: str) -> tuple[int, int]:
    """Return where two prompts first differ, and the length of what they share soon after."""
    at, longest = _common_length(text, other), 0
    for skip in _LONGEST_CHANGING_VALUES:
        start = at + skip
        probe = text[start : start + _PROBE_CHARS]
        if (found := other.find(probe, at, start + 2 * skip + _PROBE_CHARS)) >= 0:
            longest = max(longest, _common_length(text[start:], other[found:]))
    return at, longest


def _common_length(one: str, other: str) -> int:
    """Return the length of the common prefix. Bisection keeps the comparing in C."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low
