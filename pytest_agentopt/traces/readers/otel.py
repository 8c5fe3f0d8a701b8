"""Reads OpenTelemetry spans and log records that have `gen_ai.*` or OpenInference attributes."""

from base64 import b64decode
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_agentopt.traces.readers.messages import (
    answer_in,
    calls_in,
    data_in,
    input_in,
    output_in,
    result_in,
    turn_in,
)
from pytest_agentopt.traces.readers.token_counts import usage_in
from pytest_agentopt.traces.readers.values import (
    Fields,
    amount,
    decoded,
    first,
    flattened,
    folded,
    mapping,
    rebuilt,
    seconds,
    text,
    under,
)
from pytest_agentopt.traces.span import Kind, Said, Skipped, Span, digest
from pytest_agentopt.wire.formats.transcript import Message

# Each of these lists names attributes in order of preference.
_MODELS = (
    *("gen_ai.response.model", "llm.response.model_name", "llm.model_name"),
    *("embedding.model_name", "gen_ai.request.model", "llm.request.model_name"),
)
_PROVIDERS = ("gen_ai.provider.name", "llm.provider", "gen_ai.system")
_INPUTS = (
    *("gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "ai.prompt.messages"),
    *("events.input", "llm.prompts.0.prompt.text", "input.value", "llm.prompts"),
)
_OUTPUTS = (
    *("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion", "events.output"),
    *("llm.choices.0.completion.text", "ai.response.text", "output.value"),
)
_TIERS = ("openai.response.service_tier", "gen_ai.openai.response.service_tier")
_RESULTS = ("final_result", "ai.response.object")
_TOOL_NAMES = ("gen_ai.tool.name", "tool.name")
_ARGUMENTS = ("gen_ai.tool.call.arguments", "gen_ai.tool.args", "tool_arguments", "input.value")
_COSTS = ("gen_ai.usage.cost", "gen_ai.usage.total_cost", "llm.cost.total", "operation.cost")
_KINDS = {
    **dict.fromkeys(("llm", "chat", "text_completion", "generate_content"), Kind.CALL),
    **dict.fromkeys(("embedding", "embeddings"), Kind.EMBEDDING),
    **dict.fromkeys(("tool", "execute_tool"), Kind.TOOL),
    **dict.fromkeys(("agent", "invoke_agent", "create_agent", "invoke_workflow"), Kind.STEP),
    **dict.fromkeys(("chain", "retriever", "retrieval"), Kind.STEP),
    **dict.fromkeys(("guardrail", "evaluator"), Kind.CHECK),
}
_LOG_FIELDS = {"timeunixnano", "observedtimeunixnano", "severitynumber"}
_MOST_ATTRIBUTES = 128  # An SDK keeps this many on a span, unless it is told otherwise.
_WHOLE_CALL = "gen_ai.client.inference.operation.details"


def read(record: Fields) -> Span | None:
    """Return the record as a span, or None if it is not an OpenTelemetry span."""
    fields = folded(record)
    ids = under(fields, "context.") | folded(mapping(fields.get("context"))) | fields
    if not (ids.get("traceid") and ids.get("spanid")):
        return None
    flat = _attributes(record) | _from_events(fields.get("events") or ())
    status = first(folded(mapping(fields.get("status"))) or fields, "code", "statuscode")
    span = Span(
        _id(ids["traceid"], 32),
        _id(ids["spanid"], 16),
        Kind.STEP,
        parent=_id(_parent(fields), 16),
        name=text(first(fields, "name", "operationname")),
        start=seconds(first(fields, "starttimeunixnano", "starttime")),
        end=seconds(first(fields, "endtimeunixnano", "endtime")),
        failed=status == 2 or "error" in text(status).lower(),
    )
    dropped = first(fields, "droppedattributescount") or flat.get("otel.dropped_attributes_count")
    column = _KINDS.get(text(fields.get("spankind")).lower())  # A table of spans has this.
    # The console exporter does not count what was dropped, but a span that is full shows it.
    is_full = len(mapping(fields.get("attributes"))) == _MOST_ATTRIBUTES
    return _described(span, flat, column, bool(amount(dropped)) or is_full)


def read_log(record: Fields) -> Span | None:
    """Return a log record as a span inside the one that it names, or None if it is no log record.

    The conventions log either a whole call in one record, or each message in a record of its own.
    """
    fields = folded(record)
    if not (fields.keys() & _LOG_FIELDS or text(fields.get("eventname")).startswith("gen_ai.")):
        return None
    flat, body = _attributes(record), fields.get("body")
    is_wrapped = folded(mapping(body)).keys() & {"kvlistvalue", "stringvalue"}
    body = mapping(_plain(body) if is_wrapped else body)
    name = text(fields.get("eventname") or flat.get("event.name"))
    trace, own_id = _id(fields.get("traceid"), 32), digest(record)
    times = map(fields.get, ("timeunixnano", "timestamp", "observedtimeunixnano"))
    start = next(filter(None, map(seconds, times)), None)
    span = Span(trace or own_id, own_id, Kind.LOG, _id(fields.get("spanid"), 16), start=start)
    if name == _WHOLE_CALL:
        return _described(span, dict(flattened(body)) | flat, Kind.CALL, has_dropped=False)
    said = _from_events([{"name": name, "attributes": body or flat}])
    if not (trace and said.keys() & {"events.input", "events.output"}):
        raise Skipped("a log record that is not a message of a traced call")
    return replace(
        span, input=turn_in(said.get("events.input")), output=output_in(said.get("events.output"))
    )


def kind_in(flat: Fields) -> Kind | None:
    """Return the kind of span that the attributes name, if they name one."""
    names = ("openinference.span.kind", "gen_ai.operation.name", "llm.request.type")
    unnamed = Kind.TOOL if "gen_ai.tool.name" in flat else None
    return _KINDS.get(text(first(flat, *names)).lower(), unnamed)


def provider_in(flat: Fields) -> str:
    return text(first(flat, *_PROVIDERS))


def tool_in(flat: Fields) -> str:
    return text(first(flat, *_TOOL_NAMES))


def agents_result_in(flat: Fields) -> Said | None:
    return next(filter(None, (result_in(rebuilt(flat, x)) for x in _RESULTS)), None)


def _described(span: Span, flat: Fields, kind: Kind | None, has_dropped: bool) -> Span:
    """Return the span with all that its attributes say. `kind` is used if they name none."""
    model = text(first(flat, *_MODELS))
    total = {"total": flat.get("llm.usage.total_tokens")}
    usage = usage_in(total | under(flat, "llm.token_count.") | under(flat, "gen_ai.usage."))
    if usage and (tier := text(first(flat, *_TIERS))):
        usage = replace(usage, context={"service_tier": tier})
    span = replace(
        span,
        kind=kind_in(flat) or kind or (Kind.CALL if model else Kind.STEP),
        output=_output(flat),
        model=model,
        provider=provider_in(flat),
        usage=usage,
        cost_usd=_cost(flat),
        reply_id=text(flat.get("gen_ai.response.id")),
        failed=span.failed or "error.type" in flat,
        trace_name=text(flat.get("langfuse.trace.name")),
    )
    if span.kind is not Kind.TOOL:
        return replace(span, input=_input(flat, has_dropped))
    given = next(filter(None, (data_in(rebuilt(flat, x)) for x in _ARGUMENTS)), None)
    return replace(span, name=tool_in(flat) or span.name.removeprefix("execute_tool "), input=given)


def _input(flat: Fields, has_dropped: bool) -> Said | None:
    """Return the fullest record of the input.

    A long chat that takes attributes for each message loses turns to the limit on attributes,
    while a copy in a single attribute stays whole.
    """
    found = []
    for name in _INPUTS:
        if said := input_in(rebuilt(flat, name)):
            is_spread = name in ("llm.input_messages", "gen_ai.prompt") and name not in flat
            found.append(said._replace(is_cut=has_dropped and is_spread and _turns(said) > 1))
    return max(found, key=lambda x: (_turns(x) > 1, not x.is_cut, _turns(x)), default=None)


def _turns(said: Said) -> int:
    return len(said.value) if isinstance(said.value, list) else 1


def _output(flat: Fields) -> Said | None:
    said = next(filter(None, (output_in(rebuilt(flat, x)) for x in _OUTPUTS)), None)
    if uses := calls_in(first(flat, "ai.response.toolCalls", "gen_ai.output")):
        said = answer_in(Message("assistant", text(flat.get("ai.response.text")), uses))
    return agents_result_in(flat) or said or output_in(flat.get("gen_ai.output"))


def _id(given: Any, digits: int) -> str:
    """Return an id in hexadecimal, or "" for none. Exporters also write numbers and base64."""
    if isinstance(given, int):
        return f"{given:0{digits}x}" if given else ""
    if (spelled := text(given)).endswith("="):
        with suppress(ValueError):
            return b64decode(spelled, validate=True).hex()
    spelled = spelled.removeprefix("0x")
    return (spelled.lower() if len(spelled) == digits else spelled) if spelled.strip("0") else ""


def _parent(fields: Fields) -> Any:
    linked = first(fields, "parent", "parentspancontext") or (fields.get("references") or [{}])[0]
    return first(fields, "parentspanid", "parentid") or folded(mapping(linked)).get("spanid")


def _attributes(holder: Fields) -> Fields:
    """Return the attributes by their dotted names. A table of spans has a column for each."""
    given = decoded(first(holder, "attributes", "tags")) or under(holder, "attributes.")
    return dict(flattened(_plain({"values": given}) if isinstance(given, list) else given))


def _plain(value: Any) -> Any:
    """Remove OTLP's wrapping, in which each value is under the name of its type."""
    if not isinstance(value, dict):
        return value
    if isinstance(number := value.get("intValue"), str) and number.lstrip("-").isdecimal():
        return int(number)  # OTLP's JSON writes an integer as text.
    if "values" not in value:
        return _plain(next(iter(value.values()), None))
    if all("key" in each for each in value["values"]):
        return {each["key"]: _plain(each.get("value")) for each in value["values"]}
    return [_plain(each) for each in value["values"]]


def _from_events(events: Any) -> Fields:
    """Return the messages in a span's events, where earlier `gen_ai` conventions keep them."""
    found: Fields = {}
    for event in events:
        name, flat = text(event.get("name")), _attributes(event)
        body = mapping(flat.get("gen_ai.event.content")) or flat
        if name == "gen_ai.choice":
            message = decoded(rebuilt(body, "message") or body)
            turn = message if isinstance(message, dict) else {"content": message}
            if not amount(body.get("index")):  # Only the first choice is read.
                found["events.output"] = {"role": "assistant"} | turn
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            turn = {"role": name.split(".")[1], "content": rebuilt(body, "content")}
            found.setdefault("events.input", []).append(turn | body)
        elif name.startswith("gen_ai."):
            found |= flat
    return found


def _cost(flat: Fields) -> float | None:
    """Return the recorded cost, or None. A library writes zero if it has no price for a model."""
    sides = [amount(flat.get(f"gen_ai.usage.{side}_cost")) for side in ("input", "output")]
    summed = None if None in sides else sum(filter(None, sides))
    return amount(first(flat, *_COSTS)) or summed or None
