"""Reads a logged request to a model and its reply, in any wire format that the meter reads."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_agentopt.metering.pricing.price_list import provider_at
from pytest_agentopt.traces.readers.messages import answer_in, question_in
from pytest_agentopt.traces.readers.token_counts import ABSURD, usage_in
from pytest_agentopt.traces.readers.values import (
    Fields,
    amount,
    decoded,
    first,
    flattened,
    folded,
    mapping,
    seconds,
    text,
)
from pytest_agentopt.traces.span import Kind, Span, digest
from pytest_agentopt.wire.formats.base import Json, Reading, Usage
from pytest_agentopt.wire.formats.registry import BUILT_IN
from pytest_agentopt.wire.formats.transcript import Message, messages_in, reply_in
from pytest_agentopt.wire.reply import events_in

_REQUESTS = ("request", "requestbody", "body")
_BARE_REQUESTS = ({"messages"}, {"contents"}, {"model", "input"}, {"model", "prompt"})
_REPLIES = ("response", "responsebody", "reply", "completion", "output")
_TOOL_CALLS = ("function", "function_call", "tool_use")
_NO_TOKENS = {"input_tokens": 0, "output_tokens": 0}


def read(record: Fields) -> Span | None:
    """Return a logged call as a span, or None if the record holds no request to a model."""
    fields = folded(record)
    request = mapping(_body(first(fields, *_REQUESTS)))
    if not request and any(fields.keys() >= names for names in _BARE_REQUESTS):
        request = record
    if not (messages := messages_in(request)):
        return None
    given = first(fields, *_REPLIES) or (record if "choices" in record else None)
    events = _events(_body(given))
    reading, reply = _reading(events), reply_in(events)
    if given is None and messages[-1].role == "assistant":  # Files for fine-tuning end so.
        messages, reply = messages[:-1], messages[-1]
    head = events[0] if events else {}
    status = first(folded(mapping(given)) | fields, "statuscode", "status")
    listed = fields.get("usage") or (head.get("usage") if len(events) == 1 else None)
    start = seconds(
        first(fields, "starttime", "timestamp", "createdat") or first(head, "created", "created_at")
    )
    own_id = text(first(fields, "id", "customid", "requestid"))
    # A question that is asked again has another id or time, even if its answer is the same.
    call = digest(request, given, own_id, start)
    url = text(fields.get("url") or mapping(fields.get("request")).get("url")).partition("?")[0]
    task = text(fields.get("traceid")) or _tool_loop_id(messages, request, events)
    goes_on = fields.get("traceid") or (task and task == _tool_loop_id(messages, request, []))
    return Span(
        task or call,
        call,
        Kind.EMBEDDING if reply and reply.text == "[embedding]" else Kind.CALL,
        start=start,
        input=question_in(messages),
        output=answer_in(reply) if reply else None,
        model=text(reading.model or request.get("model") or fields.get("model")) or _model_in(url),
        provider=provider_at(url) or text(first(fields, "provider", "customllmprovider")),
        usage=reading.usage or usage_in(dict(flattened(mapping(listed))) or record),
        cost_usd=amount(first(fields, "costusd", "responsecost", "cost")) or None,
        failed=bool(reading.error or fields.get("error")) or (amount(status) or 0) >= 400,
        label=text(fields.get("traceid") or own_id or head.get("id")),
        trace_name=text(first(fields, "tracename", "name")),
        begins_a_task=not goes_on,
    )


def _body(message: Any) -> Any:
    return first(mapping(message), "body", "json") or message


def _model_in(url: str) -> str:
    """Return the model that the logged URL names, or ""."""
    return next(filter(None, (each.model_in(url) for each in BUILT_IN)), "")


def _events(reply: Any) -> list[Json]:
    """Return a logged reply as events, whether it is an object, a list, a stream or bare text."""
    value = decoded(reply)
    if isinstance(value, str):
        is_stream = value.lstrip().startswith(("data:", "event:", ":", "{"))
        events = events_in({}, value.encode(errors="replace")) if is_stream else []
        return events or [{"text": value}]
    return [x for x in (value if isinstance(value, list) else [value]) if isinstance(x, dict)]


def _reading(events: list[Json]) -> Reading:
    """Read the reply in every format, and return the reading that finds the most usage.

    A log need not say which API it was. A count that the reply leaves out is taken as zero, except
    for the output of a reply that has an answer.
    """
    readings = []
    for wire_format in BUILT_IN:
        with suppress(Exception):  # It is of another format.
            reading = Reading()
            for event in events:
                wire_format.read(event, reading)
            readings.append(reading)
    best = max(readings, key=lambda each: _found(each.usage), default=Reading())
    is_cut_short = len(events) > 1 and not best.complete
    usage = best.usage if 0 < _found(best.usage)[0] < ABSURD and not is_cut_short else None
    if usage and best.has_output and not (usage.tokens.output or usage.others):
        return replace(best, usage=usage)  # An answer cannot have had no tokens.
    return replace(best, usage=usage and replace(usage, counts=_NO_TOKENS | usage.counts))


def _found(usage: Usage | None) -> tuple[int, int]:
    """Return how much a usage holds, as a key by which to rank readings."""
    if usage is None:
        return 0, 0
    return usage.tokens.input + usage.tokens.output + len(usage.others), len(usage.counts)


def _tool_loop_id(messages: tuple[Message, ...], request: Fields, events: list[Json]) -> str:
    """Return an id that the steps of one tool loop share, or "" if this call is in no loop.

    It comes from the question, and from the id of the first tool call after the user's message.
    """
    asked = max((at for at, each in enumerate(messages) if each.role == "user"), default=0)
    earlier = sum(len(each.tool_calls) for each in messages[:asked])
    ids = list(dict.fromkeys(_tool_call_ids([first(request, "messages", "input"), events])))
    return digest(question_in(messages), ids[earlier]) if len(ids) > earlier else ""


def _tool_call_ids(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value.get("type") in _TOOL_CALLS:
        yield from filter(None, [text(first(value, "call_id", "id"))])
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tool_call_ids(each)
