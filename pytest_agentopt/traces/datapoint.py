"""Turns the spans of one trace into one datapoint."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pytest_agentopt.traces.costs import cost_of, tokens_of
from pytest_agentopt.traces.readers.messages import as_fields
from pytest_agentopt.traces.span import Kind, Said, Skipped, Span
from pytest_agentopt.traces.tree import Tree
from pytest_agentopt.wire.credentials import REDACTED
from pytest_agentopt.wire.formats.transcript import ToolUse

# Frameworks word a tool's result or a retry in these ways, when they send it as the user's turn.
_FROM_THE_AGENT = re.compile(
    r"\W*(call id|observation|(tool|function)[ _](result|output|response)|validation feedback)\b",
    re.IGNORECASE,
)


class ImportedRow(NamedTuple):
    """A datapoint as it will be written, with the notes that the summary gives about it."""

    fields: dict[str, Any]
    notes: list[str]  # What is unknown or doubtful in it, and why.


def datapoint_of(tree: Tree, label: str) -> ImportedRow:
    """Return a trace's input, answer, calls, tokens and cost. Raise `Skipped` if it has none."""
    counted = tree.calls()
    calls = [each.span for each in counted]
    chats = [each for each in calls if each.kind is not Kind.EMBEDDING]
    if not chats and (tree.spans or not (tree.record and tree.record.output)):
        failed = any(each.failed and each.kind is Kind.CALL for each in tree.spans)
        raise Skipped("every call failed" if failed else "no call to a model that writes text")
    # A guardrail's calls are paid for, but what they were asked and said is not the agent's.
    chats = [each for each in chats if not tree.is_within(each, Kind.CHECK)]
    made = [x for x in tree.spans if x.kind is Kind.CALL and not tree.is_within(x, Kind.CHECK)]
    opening = _clearest(x.input for x in _sources(tree, made, chats[:1], is_first=True))
    asked = _continued(tree, made, opening)
    # If the task ended in a failure, an earlier call's reply is not its answer.
    last = made[-1:] if made and made[-1].failed else chats[-1:]
    answered = _clearest(x.output for x in _sources(tree, made, last, is_first=False))
    if asked is None and calls and not chats:
        raise Skipped("only a guardrail or an evaluator called a model")
    if asked is None:
        raise Skipped("no input is recorded, or it is masked. Have the tracer keep whole messages")
    if asked.is_cut:
        raise Skipped("the tracer cut its chat short. Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT")

    tokens, costs = [*map(tokens_of, calls)], [*map(cost_of, calls)]
    usd = _total([each.usd for each in costs])
    fields = {
        "id": label,
        "input": asked.value,
        "output": answered.value if answered else None,
        "tool_calls": _tool_calls(tree, chats),
        "models": sorted({each.model for each in calls} - {""}),
        "calls": _total([each.calls for each in counted]),
        "input_tokens": _total([read for read, _ in tokens]),
        "output_tokens": _total([written for _, written in tokens]),
        "cost_usd": None if usd is None else round(usd, 12),
    }
    notes = _notes(fields, tree)
    if asked != opening:
        notes.append("calls, tokens and cost cover several turns of one chat")
    for each in costs:
        if each.note and (each.usd is None or usd is not None):
            notes.append(f"cost_usd is {'null' if usd is None else 'doubtful'}, as {each.note}")
    return ImportedRow(fields, list(dict.fromkeys(notes)))


def _sources(tree: Tree, made: list[Span], calls: list[Span], is_first: bool) -> list[Span]:
    """Return the spans that may hold the agent's own input or output, the best first.

    The trace's record and its root come before the call, whose prompt may be a filled-in template.
    """
    sources = [tree.record] if tree.record else []
    if not calls:  # A guardrail may have stopped the agent before it called a model.
        sources += [each for each in tree.spans if each.kind is Kind.STEP and not each.parent]
    for call in calls:
        around = list(tree.ancestors(call))
        root = [each for each in around[-1:] if each.kind is Kind.STEP]
        # Another library's span of the same call may be the one that has its messages.
        others = [each for each in made if is_first or _is_as_late(each, call)]
        sources += [*root, call, *around, *others]
    return sources


def _continued(tree: Tree, made: list[Span], opening: Said | None) -> Said | None:
    """Return the whole chat if the user wrote again within the trace, and otherwise `opening`.

    The answer is the last call's, so the input must reach the turn that it answers.
    """
    earlier = [each for each in made if each.input]
    last = earlier.pop() if earlier else None
    if not (last and last.input and isinstance(turns := last.input.value, list)):
        return opening
    around = [each.input for each in (tree.record, *tree.ancestors(last)) if each]
    if opening in around and opening and opening.is_message:  # It is the agent's own input.
        return opening
    said = [x.value for call in earlier for x in (call.input, call.output) if x]
    endings = {each if isinstance(each, str) else each[-1]["content"] for each in said}
    goes_on = any(each["content"] in endings for each in turns[:-1])
    return last.input if goes_on and not _FROM_THE_AGENT.match(turns[-1]["content"]) else opening


def _tool_calls(tree: Tree, chats: list[Span]) -> list[dict[str, Any]] | None:
    """Return the tools that the models called, in order, or None if that is not recorded.

    Where the replies do not show them all, the spans of the tools that ran are used.
    """
    replies = tree.replies(chats)
    is_known = bool(tree.spans) and all(replies)
    uses = [use for reply in replies if reply for use in reply.tool_calls]
    if not (uses and is_known):
        tools = [x for x in tree.spans if x.kind is Kind.TOOL and not tree.is_within(x, Kind.CHECK)]
        wrapped = {(each.parent, each.name) for each in tools}  # Two libraries may record one.
        ran = [x for x in tools if (x.id, x.name) not in wrapped]
        uses = [ToolUse(x.name, str(x.input.value) if x.input else "") for x in ran] or uses
    return [*map(as_fields, uses)] if uses or is_known else None


def _is_as_late(span: Span, call: Span) -> bool:
    """Return whether `span` is directly inside `call`, or started after it."""
    return span.parent == call.id or bool(span.start and call.start and span.start > call.start)


def _clearest(found: Iterable[Said | None]) -> Said | None:
    """Return the first content that is a message, or else the first that is other data."""
    return max(filter(None, found), key=lambda each: each.is_message, default=None)


def _total(amounts: Sequence[float | None]) -> float | None:
    """Return the sum, or None if any amount is unknown or there are none."""
    return sum(filter(None, amounts)) if amounts and None not in amounts else None


def _notes(fields: dict[str, Any], tree: Tree) -> list[str]:
    """Return a sentence for each thing in the datapoint that is unknown or was changed."""
    said = f"{fields['input']} {fields['output']} {fields['tool_calls']}"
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
        "tool_calls is null, as a reply is not recorded": has_calls
        and fields["tool_calls"] is None,
        "input is a list of messages, as the user wrote several": isinstance(fields["input"], list),
        "calls may be missing, as a span's parent is in no file": tree.has_gaps,
        "an embedding with no token count is not counted": unmeasured,
        f"a key is replaced by {REDACTED}": REDACTED in said,
        "a long text is shortened": " [shortened]" in said,
    }
    return [note for note, holds in notes.items() if holds]
