"""Turns the spans of one trace into one datapoint."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pytest_agentopt.traces.costs import cost_of, tokens_of
from pytest_agentopt.traces.span import Kind, Said, Skipped, Span
from pytest_agentopt.traces.tree import Tree
from pytest_agentopt.wire.credentials import REDACTED


class ImportedRow(NamedTuple):
    """A datapoint as it will be written, with the notes that the summary gives about it."""

    fields: dict[str, Any]
    notes: list[str]  # What is unknown or doubtful in it, and why.


def datapoint_of(spans: Sequence[Span]) -> ImportedRow:
    """Return a trace's input, answer, calls, tokens and cost. Raise `Skipped` if it has none."""
    tree = Tree(spans)
    counted = tree.calls()
    calls = [each.span for each in counted]
    chats = [each for each in calls if each.kind is not Kind.EMBEDDING]
    if not chats and (tree.spans or not (tree.record and tree.record.output)):
        failed = any(each.failed and each.kind is Kind.CALL for each in tree.spans)
        raise Skipped("every call failed" if failed else "no call to a model that writes text")
    asked = _clearest(x.input for x in _sources(tree, chats[:1], is_first=True))
    # If the task ended in a failure, an earlier call's reply is not its answer.
    last = [each for each in tree.spans if each.kind is Kind.CALL][-1:]
    last = last if last and last[0].failed else chats[-1:]
    answered = _clearest(x.output for x in _sources(tree, last, is_first=False))
    if asked is None:
        raise Skipped("no input is recorded. Have the tracing library capture messages")

    tokens, costs = [*map(tokens_of, calls)], [*map(cost_of, calls)]
    usd = _total([each.usd for each in costs])
    fields = {
        "id": spans[0].label or spans[0].trace,
        "input": asked,
        "output": answered,
        "models": sorted({each.model for each in calls} - {""}),
        "calls": _total([each.calls for each in counted]),
        "input_tokens": _total([read for read, _ in tokens]),
        "output_tokens": _total([written for _, written in tokens]),
        "cost_usd": None if usd is None else round(usd, 12),
    }
    notes = _notes(fields, tree)
    for each in costs:
        if each.note and (each.usd is None or usd is not None):
            notes.append(f"cost_usd is {'null' if usd is None else 'doubtful'}, as {each.note}")
    return ImportedRow(fields, list(dict.fromkeys(notes)))


def _sources(tree: Tree, calls: list[Span], is_first: bool) -> list[Span]:
    """Return the spans that may hold the agent's own input or output, the best first.

    The trace's record and its root come before the call, whose prompt may be a filled-in template.
    """
    sources = [tree.record] if tree.record else []
    for call in calls:
        around = list(tree.ancestors(call))
        root = [each for each in around[-1:] if each.kind is Kind.STEP]
        # Another library's span of the same call may be the one that has its messages.
        others = [
            x for x in tree.spans if x.kind is Kind.CALL and (is_first or _is_as_late(x, call))
        ]
        sources += [*root, call, *around, *others]
    return sources


def _is_as_late(span: Span, call: Span) -> bool:
    """Return whether `span` is directly inside `call`, or started after it."""
    return span.parent == call.id or bool(span.start and call.start and span.start > call.start)


def _clearest(found: Iterable[Said | None]) -> object:
    """Return the first content that is a message, or else the first that is other data."""
    best = max(filter(None, found), key=lambda each: each.is_message, default=None)
    return best.value if best else None


def _total(amounts: Sequence[float | None]) -> float | None:
    """Return the sum, or None if any amount is unknown or there are none."""
    return sum(filter(None, amounts)) if amounts and None not in amounts else None


def _notes(fields: dict[str, Any], tree: Tree) -> list[str]:
    """Return a sentence for each thing in the datapoint that is unknown or was changed."""
    said = f"{fields['input']} {fields['output']}"
    has_calls = bool(tree.spans)
    unmeasured = any(each.kind is Kind.EMBEDDING and not each.usage for each in tree.spans)
    notes = {
        "calls, tokens and cost are null, as no file has its observations": not has_calls,
        "calls is null, as only a total is recorded": has_calls and fields["calls"] is None,
        **{
            f"{name} is null, as a call does not record them": has_calls and fields[name] is None
            for name in ("input_tokens", "output_tokens")
        },
        "output is null, as no answer is recorded": fields["output"] is None,
        "input is a list of messages, as the user wrote several": isinstance(fields["input"], list),
        "calls may be missing, as a span's parent is in no file": tree.has_gaps,
        "an embedding with no token count is not counted": unmeasured,
        f"a key is replaced by {REDACTED}": REDACTED in said,
        "a long text is shortened": " [shortened]" in said,
    }
    return [note for note, holds in notes.items() if holds]
