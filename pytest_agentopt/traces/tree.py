"""Finds the calls among a trace's spans, and counts each of them once.

Tracing libraries record one call in several spans, and repeat its usage in the spans round it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from pytest_agentopt.traces.readers.messages import question_in
from pytest_agentopt.traces.span import Kind, Said, Span
from pytest_agentopt.wire.formats.transcript import Message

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
        logs: defaultdict[str, list[Span]] = defaultdict(list)
        for span in spans:  # A later record of a span may be an update.
            if span.kind is Kind.LOG:
                logs[span.parent].append(span)
                continue
            earlier = self._by_id.get(span.id)
            if earlier and span.kind is Kind.STEP:
                span = replace(span, kind=earlier.kind)
            self._by_id[span.id] = span.filled_from(earlier) if earlier else span
        for parent in logs.keys() & self._by_id.keys():
            self._by_id[parent] = _with_logged_messages(self._by_id[parent], logs[parent])
        self.record = self._by_id.pop("", None)
        self.spans = sorted(self._by_id.values(), key=lambda each: each.start or math.inf)

    @property
    def name(self) -> str:
        """Return the name that the export gives the trace, or else that of its root."""
        given = (each.trace_name for each in (self.record, *self.spans) if each)
        tops = [each for each in self.spans if each.parent not in self._by_id]
        root = min(tops, key=lambda each: bool(each.parent), default=None)
        return next(filter(None, given), root.name if root else "")

    @property
    def start(self) -> float | None:
        return min((x.start for x in (self.record, *self.spans) if x and x.start), default=None)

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

    def is_within(self, span: Span, kind: Kind) -> bool:
        """Return whether the span, or any span round it, is of this kind."""
        return any(each.kind is kind for each in (span, *self.ancestors(span)))

    def replies(self, calls: list[Span]) -> list[Said | None]:
        """Return the calls' replies. A call that records none may wrap spans that do."""
        inner: defaultdict[str, list[Said | None]] = defaultdict(list)
        for each in self.spans:
            if each.kind is Kind.CALL and each.output:
                inner[each.parent].append(each.output)
        own = ([x.output] if x.output and x.kind is Kind.CALL else inner[x.id] for x in calls)
        return [reply for replies in own for reply in replies or [None]]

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


def _with_logged_messages(call: Span, logs: list[Span]) -> Span:
    """Return the call with the messages that were logged one by one."""
    # A chat may repeat a message, so only a repeat of every record is taken for a second export.
    left = Counter(each.id for each in logs)
    copies, kept = min(left.values()), []
    for each in logs:
        if left[each.id] > 0:
            left[each.id] -= copies
            kept.append(each)
    logs = sorted(kept, key=lambda each: each.start or 0)
    turns = [
        x
        for log in logs
        if log.input and isinstance(log.input.value, list)
        for x in log.input.value
    ]
    return replace(
        call,
        input=call.input or question_in([Message(x["role"], x["content"]) for x in turns]),
        output=call.output or next((each.output for each in logs if each.output), None),
    )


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
