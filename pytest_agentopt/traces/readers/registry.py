"""Gives each record of a file to the reader that knows it."""

from collections import defaultdict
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
    tasks: defaultdict[str, set[object]] = defaultdict(set)
    for line, record, held_others in records_in(path, skipped):
        span, is_empty, why = None, False, "not a span, an observation or a chat request"
        try:
            if isinstance(record, dict):
                span = next(filter(None, (read(record) for read in READERS)), None)
        except Skipped as reason:
            why = str(reason)
        except _ODD_SHAPE:
            why, held_others = "a field has a shape that its format does not allow", False
        if span:
            yield keys.removed_from(_numbered(span, tasks), record)
        elif not held_others:
            skipped.add(why, f"{path}, line {line}")
    if is_empty:
        skipped.add("the file is empty", str(path))


def _numbered(span: Span, tasks: defaultdict[str, set[object]]) -> Span:
    """Keep apart a chat log's tasks that look alike, by the first calls that `tasks` has seen.

    A question may be asked again, and some servers give every first tool call the same id. A line
    that repeats another is the same call only if it has an id or a time to show that.
    """
    is_named = span.label or span.start
    if span.begins_a_task and not (is_named and span.trace == span.id):
        tasks[span.trace].add(span.id if is_named else object())
    begun = len(tasks.get(span.trace, ()))
    return replace(span, trace=digest(span.trace, begun)) if begun > 1 else span
