"""A trace's spans, and which of them are its calls, each counted once."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from pytest_agentopt.traces.span import Kind, Span

_DEEPEST = 200  # Also ends a walk among spans that name each other as parents.
_CALLS = (Kind.CALL, Kind.EMBEDDING)


class CountedSpan(NamedTuple):
    span: Span
    calls: int | None  # None for an agent's total, with no record of the calls that make it.


class Tree:
    def __init__(self, spans: Iterable[Span]) -> None:
        self._by_id: dict[str, Span] = {}
        for span in spans:  # A later record of a span may be an update.
            earlier = self._by_id.get(span.id)
            if earlier and span.kind is Kind.STEP:
                span = replace(span, kind=earlier.kind)
            self._by_id[span.id] = span.filled_from(earlier) if earlier else span
        self.record = self._by_id.pop("", None)
        self.spans = sorted(self._by_id.values(), key=lambda each: each.start or math.inf)

    @property
    def has_gaps(self) -> bool:
        return any(each.parent and each.parent not in self._by_id for each in self.spans)

    def ancestors(self, span: Span) -> Iterator[Span]:
        """The nearest first."""
        for _ in range(_DEEPEST):
            if not (parent := self._by_id.get(span.parent)):
                return
            yield (span := parent)

    def calls(self) -> list[CountedSpan]:
        """In order. The innermost usage counts: that is the nearest to the provider."""
        measured = self._innermost([each for each in self.spans if each.usage])
        made = [x for x in self.spans if x.kind is Kind.CALL and (x.usage or not x.failed)]
        covered: Counter[str] = Counter()
        for span in self._innermost(made).values():
            if not span.usage:
                total = next((x for x in self._wrappers(span) if x.id in measured), span)
                covered[total.id] += 1
        counted = [
            CountedSpan(self._completed(x), covered[x.id] or (1 if x.kind in _CALLS else None))
            for x in self.spans
            if x.id in measured or x.id in covered
        ]
        return _without_twins(counted)

    def _innermost(self, spans: list[Span]) -> dict[str, Span]:
        outer = {wrapper.id for each in spans for wrapper in self._wrappers(each)}
        return {each.id: each for each in spans if each.id not in outer}

    def _wrappers(self, span: Span) -> Iterator[Span]:
        """Those whose usage would include this one's. A call's does not include its tools'."""
        is_in_a_tool = False
        for each in self.ancestors(span):
            is_in_a_tool |= each.kind is Kind.TOOL
            is_alike = (each.kind is Kind.EMBEDDING) == (span.kind is Kind.EMBEDDING)
            is_own_call = each.kind in _CALLS and is_in_a_tool
            is_same = each.tokens[0] == span.tokens[0] and not is_own_call
            if each.id != span.id and (is_same or (is_alike and not is_own_call)):
                yield each

    def _completed(self, span: Span) -> Span:
        for wrapper in self._wrappers(span):
            if span.usage and wrapper.tokens == span.tokens:
                span = span.filled_from(wrapper)
            elif not span.model and wrapper.kind is Kind.CALL:
                span = replace(span, model=wrapper.model)
        return span


def _without_twins(counted: list[CountedSpan]) -> list[CountedSpan]:
    """Two libraries may each record a call, with neither span inside the other."""
    kept: list[CountedSpan] = []
    places: dict[object, int] = {}
    for each in counted:
        span = each.span
        at = places.get((span.reply_id, span.tokens), places.get(span.tokens))
        if span.usage and at is not None and _are_one_call(kept[at].span, span):
            kept[at] = kept[at]._replace(span=kept[at].span.filled_from(span))
            continue
        places[span.tokens] = len(kept)
        if span.reply_id:
            places[span.reply_id, span.tokens] = len(kept)
        kept.append(each)
    return kept


def _are_one_call(earlier: Span, later: Span) -> bool:
    """For spans with the same counts. Parallel calls have those too, but also the same name."""
    if earlier.reply_id and later.reply_id:
        return earlier.reply_id == later.reply_id
    short, long = sorted((earlier.model, later.model), key=len)
    is_within = bool(earlier.end and later.end and later.end <= earlier.end)
    return is_within and earlier.name != later.name and short in long
