"""Reads OpenTelemetry spans that have the `gen_ai.*` or the OpenInference attributes."""

from base64 import b64decode
from contextlib import suppress
from typing import Any

from pytest_agentopt.traces.readers.messages import input_in, output_in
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
from pytest_agentopt.traces.span import Kind, Span

# Each of these lists names attributes in order of preference.
_MODELS = (
    *("gen_ai.response.model", "llm.model_name", "embedding.model_name"),
    "gen_ai.request.model",
)
_INPUTS = (
    *("gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "ai.prompt.messages"),
    *("events.input", "input.value", "llm.prompts"),
)
_OUTPUTS = (
    *("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion", "ai.response.text"),
    *("events.output", "output.value"),
)
_COSTS = ("gen_ai.usage.cost", "gen_ai.usage.total_cost", "llm.cost.total", "operation.cost")
_KINDS = {
    **dict.fromkeys(("llm", "chat", "text_completion", "generate_content"), Kind.CALL),
    **dict.fromkeys(("embedding", "embeddings"), Kind.EMBEDDING),
    **dict.fromkeys(("tool", "execute_tool"), Kind.TOOL),
    **dict.fromkeys(("agent", "invoke_agent", "create_agent", "invoke_workflow"), Kind.STEP),
    **dict.fromkeys(("chain", "retriever", "retrieval", "guardrail", "evaluator"), Kind.STEP),
}


def read(record: Fields) -> Span | None:
    """Return the record as a span, or None if it is not an OpenTelemetry span."""
    fields = folded(record)
    ids = under(fields, "context.") | folded(mapping(fields.get("context"))) | fields
    if not (ids.get("traceid") and ids.get("spanid")):
        return None
    flat = _attributes(record) | _from_events(fields)
    model = text(first(flat, *_MODELS))
    total = {"total": flat.get("llm.usage.total_tokens")}
    usage = usage_in(total | under(flat, "llm.token_count.") | under(flat, "gen_ai.usage."))
    named = first(flat, "openinference.span.kind", "gen_ai.operation.name", "llm.request.type")
    kind = _KINDS.get(text(named or fields.get("spankind")).lower())
    status = first(folded(mapping(fields.get("status"))) or fields, "code", "statuscode")
    return Span(
        _id(ids["traceid"], 32),
        _id(ids["spanid"], 16),
        kind or (Kind.CALL if model else Kind.STEP),
        parent=_id(_parent(fields), 16),
        name=text(first(fields, "name", "operationname")),
        start=seconds(first(fields, "starttimeunixnano", "starttime")),
        end=seconds(first(fields, "endtimeunixnano", "endtime")),
        input=next(filter(None, (input_in(rebuilt(flat, x)) for x in _INPUTS)), None),
        output=next(filter(None, (output_in(rebuilt(flat, x)) for x in _OUTPUTS)), None)
        or output_in(flat.get("gen_ai.output")),
        model=model,
        usage=usage,
        cost_usd=_cost(flat),
        reply_id=text(flat.get("gen_ai.response.id")),
        failed=status == 2 or "error" in text(status).lower() or "error.type" in flat,
    )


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
    if "values" not in value:
        return _plain(next(iter(value.values()), None))
    if all("key" in each for each in value["values"]):
        return {each["key"]: _plain(each.get("value")) for each in value["values"]}
    return [_plain(each) for each in value["values"]]


def _from_events(fields: Fields) -> Fields:
    """Return the messages in a span's events, where earlier `gen_ai` conventions keep them."""
    found: Fields = {}
    for event in fields.get("events") or ():
        name, flat = text(event.get("name")), _attributes(event)
        body = mapping(flat.get("gen_ai.event.content")) or flat
        if name == "gen_ai.choice":
            message = decoded(rebuilt(body, "message") or body)
            turn = message if isinstance(message, dict) else {"content": message}
            found["events.output"] = {"role": "assistant"} | turn
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            found.setdefault("events.input", []).append({"role": name.split(".")[1]} | body)
        elif name.startswith("gen_ai."):
            found |= flat
    return found


def _cost(flat: Fields) -> float | None:
    """Return the recorded cost, or None. A library writes zero if it has no price for a model."""
    sides = [amount(flat.get(f"gen_ai.usage.{side}_cost")) for side in ("input", "output")]
    summed = None if None in sides else sum(filter(None, sides))
    return amount(first(flat, *_COSTS)) or summed or None
