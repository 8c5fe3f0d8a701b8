"""Reads Langfuse's traces and observations, from its API, its web app or its exports."""

from pytest_agentopt.traces.readers import otel
from pytest_agentopt.traces.readers.messages import data_in, input_in, output_in
from pytest_agentopt.traces.readers.token_counts import UNITEMISED, usage_in
from pytest_agentopt.traces.readers.values import (
    Fields,
    amount,
    first,
    flattened,
    folded,
    mapping,
    seconds,
    text,
)
from pytest_agentopt.traces.span import Kind, Span
from pytest_agentopt.wire.formats.base import Usage

_KINDS = {
    "GENERATION": Kind.CALL,
    "EMBEDDING": Kind.EMBEDDING,
    "TOOL": Kind.TOOL,
    "GUARDRAIL": Kind.CHECK,
    "EVALUATOR": Kind.CHECK,
}


def read_trace(record: Fields) -> Span | None:
    """Return Langfuse's record of a whole trace as a span, or None if this is not one."""
    fields = folded(record)
    if "traceid" in fields or not (fields.get("id") and fields.keys() & {"timestamp", "input"}):
        return None
    return Span(
        text(fields["id"]),
        "",
        Kind.TRACE,
        start=seconds(fields.get("timestamp")),
        input=input_in(fields.get("input")),
        output=output_in(fields.get("output")),
        trace_name=text(fields.get("name")),
    )


def read_observation(record: Fields) -> Span | None:
    """Return a Langfuse observation as a span, or None if this is not one."""
    fields = folded(record)
    if not all(map(fields.get, ("id", "traceid", "type"))):
        return None
    # Langfuse keeps here the attributes of a span that came to it through OpenTelemetry.
    flat = dict(flattened(mapping(mapping(fields.get("metadata")).get("attributes"))))
    kind, usage = _KINDS.get(text(fields["type"]).upper()) or _older_kind(flat), _usage(fields)
    asked = (data_in if kind is Kind.TOOL else input_in)(fields.get("input"))
    answered = otel.agents_result_in(flat) or output_in(fields.get("output"))
    # Langfuse calls any span that names a model a generation, even one that marks an event.
    is_a_marker = kind is Kind.CALL and "input" in fields and not (usage or asked or answered)
    return Span(
        text(fields["traceid"]),
        text(fields["id"]),
        Kind.STEP if is_a_marker else kind,
        parent=text(fields.get("parentobservationid")),
        name=(kind is Kind.TOOL and otel.tool_in(flat)) or text(fields.get("name")),
        start=seconds(fields.get("starttime")),
        end=seconds(fields.get("endtime")),
        input=asked,
        output=answered,
        model=text(first(fields, "model", "providedmodelname")),
        provider=otel.provider_in(flat),
        usage=usage,
        cost_usd=_cost(fields, usage if kind is Kind.CALL else None),
        failed=text(fields.get("level")).upper() == "ERROR",
        trace_name=text(fields.get("tracename")),
    )


def _older_kind(flat: Fields) -> Kind:
    """Return the kind of a plain span. Tools and guardrails once had no type of their own."""
    kind = otel.kind_in(flat)
    return kind if kind is Kind.CHECK or (kind is Kind.TOOL and otel.tool_in(flat)) else Kind.STEP


def _usage(fields: Fields) -> Usage | None:
    """Return the usage from whichever fields this export has, or None if it is not in tokens."""
    older = mapping(fields.get("usage"))
    if text(older.get("unit") or fields.get("unit")).upper() not in ("", "TOKENS"):
        return None
    columns = {
        "input": first(fields, "inputusage", "prompttokens"),
        "output": first(fields, "outputusage", "completiontokens"),
    }
    details = dict(flattened(mapping(fields.get("usagedetails"))))
    return usage_in(details, parts_are_apart=True) or usage_in(older) or usage_in(columns)


def _cost(fields: Fields, usage: Usage | None) -> float | None:
    """Return the cost that was given to Langfuse, or else the one that Langfuse worked out.

    Langfuse works one out even when some counts are missing, and such a cost is not used.
    """
    if provided := amount(mapping(fields.get("providedcostdetails")).get("total")):
        return provided
    counts = usage.counts if usage else {}
    if counts and (UNITEMISED in counts or not {"input_tokens", "output_tokens"} <= counts.keys()):
        return None
    total = mapping(fields.get("costdetails")).get("total")
    return amount(total or first(fields, "calculatedtotalcost", "totalcost")) or None
