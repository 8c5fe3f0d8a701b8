"""Finds the calls among a trace's spans, and counts each of them once.

Tracing libraries record one call in several spans, and repeat its usage in the spans round it.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from pytest_agentopt.traces.span import Kind, Span

_DEEPEST = 200  # This limit also ends a walk among spans that name each other as parents.
_CALLS = (Kind.CALL, Kind.EMBEDDING)


class CountedSpan(NamedTuple):
    """A span whose usage counts, and how many calls it stands for."""

    span: Span
    calls: int | None  # It is None for an agent's total, if its calls are not recorded.


class Tree:
    """The spans of one trace, in order of their start.

    `record` is Langfuse's record of the whole trace, if there is one.
    """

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
        """Return whether any span's parent is missing from the export."""
        return any(each.parent and each.parent not in self._by_id for each in self.spans)

    def ancestors(self, span: Span) -> Iterator[Span]:
        """Yield the spans round `span`, the nearest first."""
        for _ in range(_DEEPEST):
            if not (parent := self._by_id.get(span.parent)):
                return
            yield (span := parent)

    def calls(self) -> list[CountedSpan]:
        """Return the spans whose usage counts, in order.

        The innermost usage counts, as it is the nearest to the provider. A call with no usage of
        its own is counted under the nearest span round it whose usage counts, if there is one.
        """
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
        return _without_duplicates(counted)

    def _innermost(self, spans: list[Span]) -> dict[str, Span]:
        """Return, by id, those of `spans` that wrap none of the others."""
        outer = {wrapper.id for each in spans for wrapper in self._wrappers(each)}
        return {each.id: each for each in spans if each.id not in outer}

    def _wrappers(self, span: Span) -> Iterator[Span]:
        """Yield the ancestors whose usage would include this span's.

        A call's usage does not include the calls that its tools make.
        """
        is_in_a_tool = False
        for each in self.ancestors(span):
            is_in_a_tool |= each.kind is Kind.TOOL
            is_alike = (each.kind is Kind.EMBEDDING) == (span.kind is Kind.EMBEDDING)
            is_own_call = each.kind in _CALLS and is_in_a_tool
            is_same = each.tokens[0] == span.tokens[0] and not is_own_call
            if each.id != span.id and (is_same or (is_alike and not is_own_call)):
                yield each

    def _completed(self, span: Span) -> Span:
        """Return the span with what only its wrappers record, such as its model."""
        for wrapper in self._wrappers(span):
            if span.usage and wrapper.tokens == span.tokens:
                span = span.filled_from(wrapper)
            elif not span.model and wrapper.kind is Kind.CALL:
                span = replace(span, model=wrapper.model)
        return span


def _without_duplicates(counted: list[CountedSpan]) -> list[CountedSpan]:
    """Merge the spans of a call that two libraries recorded, with neither inside the other."""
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
    """Return whether two spans with the same token counts record the same call.

    Without reply ids, one must lie within the other's time and have another name. Parallel calls
    can have the same counts too, but they also have the same name.
    """
    if earlier.reply_id and later.reply_id:
        return earlier.reply_id == later.reply_id
    short, long = sorted((earlier.model, later.model), key=len)
    is_within = bool(earlier.end and later.end and later.end <= earlier.end)
    return is_within and earlier.name != later.name and short in long
