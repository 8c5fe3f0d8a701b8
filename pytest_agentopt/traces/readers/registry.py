"""Gives each record of a file to the reader that knows it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pytest_agentopt.traces.keys import Keys
from pytest_agentopt.traces.notes import Notes
from pytest_agentopt.traces.readers import chat_log, langfuse, otel
from pytest_agentopt.traces.readers.export_file import records_in
from pytest_agentopt.traces.span import Skipped, Span, digest

# A reader returns None for a record that is not its own. The one that accepts most is last.
READERS = (otel.read_log, langfuse.read_observation, chat_log.read, otel.read, langfuse.read_trace)
_ODD_SHAPE = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)


def spans_in(path: Path, skipped: Notes) -> Iterator[Span]:
    """Yield the spans of a file with keys taken out, and note each record that is skipped."""
    keys, is_empty = Keys(), True
    seen: Counter[str] = Counter()
    for line, record, held_others in records_in(path, skipped):
        span, is_empty, why = None, False, "not a span, an observation or a chat request"
        try:
            if isinstance(record, dict):
                span = next(filter(None, (read(record) for read in READERS)), None)
        except Skipped as reason:
            why = str(reason)
        except _ODD_SHAPE:
            why, held_others = "a field has a shape that its format does not allow", False
        if span and span.trace == span.id and not (span.label or span.start):
            # With no id and no time, a repeat in one file is taken to be a question asked again.
            if number := seen[span.id]:
                span = replace(span, trace=digest(span.id, number))
            seen[span.id] += 1
        if span:
            yield keys.removed_from(span, record)
        elif not held_others:
            skipped.add(why, f"{path}, line {line}")
    if is_empty:
        skipped.add("the file is empty", str(path))
