"""Counts what an import left out or does not know, by reason."""

from collections import Counter, defaultdict

from pytest_agentopt.core.text import count, excerpt, plain

_EXAMPLES = 3
_MOST_REASONS = 40  # A reason may name a model, and there may be any number of those.


class Notes:
    """A count for each reason, with the first few places where it applied."""

    def __init__(self, heading: str, noun: str) -> None:
        self._heading, self._noun = heading, noun
        self._counts: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, reason: str, where: str) -> None:
        if reason not in self._counts and len(self._counts) >= _MOST_REASONS:
            reason = "other reasons"
        self._counts[reason] += 1
        if self._counts[reason] <= _EXAMPLES:
            self._examples[reason].append(where)

    def lines(self) -> list[str]:
        lines = []
        for reason, number in self._counts.most_common():
            more = f"; and {number - _EXAMPLES:,} more" if number > _EXAMPLES else ""
            examples = "; ".join(map(excerpt, self._examples[reason])) + more
            what = f"{self._heading} {count(number, self._noun)}"
            lines.append(plain(f"{what}: {excerpt(reason)} ({examples})"))
        return lines
