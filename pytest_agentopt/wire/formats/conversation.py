"""Parses chat messages: their roles, texts, tools, tool calls and tool results.

This is the only parser of providers' messages. Swaps, transcripts and trace imports all use it.
Formats borrow each other's shapes, so a shape is known by its fields and not by its format. That
lets it read a plugin's format too.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from pytest_agentopt.wire.formats.base import Json
from pytest_agentopt.wire.formats.fields import dig

SYSTEM_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")
_ROLES = {
    "model": "assistant",
    "ai": "assistant",
    "human": "user",
    "developer": "system",
    "function": "tool",
}
_TEXT_FIELDS = ("text", "refusal", "transcript", "generation", "outputText", "completion")
# A text may be nested under any of these fields.
_TEXT_HOLDERS = (
    "choices",
    "candidates",
    "results",
    "output",
    "outputs",
    "message",
    "content",
    "parts",
)
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning", "reasoning_text")
# A tool call is under one of these fields, or else it has one of the types that follow.
_CALL_WRAPPERS = ("function", "custom", "functionCall", "function_call", "toolUse")
_NAMED_CALLS = ("function_call", "custom_tool_call", "tool_use", "mcp_approval_request")
_UNNAMED_CALLS = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")
_TOOL_GROUPS = (
    *("function", "custom", "toolSpec", "tools"),
    *("functionDeclarations", "function_declarations"),
)
_SCHEMA_FIELDS = (
    *("parameters", "input_schema", "inputSchema"),
    *("parametersJsonSchema", "parameters_json_schema"),
)
# A tool call may be nested under any of these fields.
_CALL_HOLDERS = ("choices", "candidates", "output", "message", "content", "parts", "tool_calls")
ABOUT_TOOLS = re.compile(rb'tool|unction|_call|partial_json|rror|xception|"bytes"')
"""An event of a stream that lacks this has no part of a tool call, and no error."""
# Frameworks word a tool's failure in these ways when they pass it to the model as plain text.
_ERROR_TEXT = re.compile(
    r"""^\W{0,3}(\w*(error|exception)\b["']?\s*[:(](?!\s*(null|none|false|""|0\b))"""
    r"|error (executing|invoking|calling|running)|an error occurred|traceback \(most recent)"
    r"|fix the errors and try again|(unknown|no such|not a valid) (tool|function)",
    re.IGNORECASE,
)


class ToolCall(NamedTuple):
    """A model's request to run a tool."""

    name: str
    arguments: Any  # The parsed JSON, or the text if it does not parse.
    is_json: bool = True  # It is False for a tool that takes free text.


class ToolResult(NamedTuple):
    """What a tool gave back to the model."""

    text: str
    is_error: bool


class RawResult(NamedTuple):
    """A tool's result as a request holds it, before its content is read as text."""

    content: Any
    is_flagged: bool = False  # The request itself marks it as an error.


def standard_role(name: object) -> str:
    """Return "system", "user", "assistant" or "tool" for any known name of one of those."""
    role = str(name or "").strip().lower()
    return _ROLES.get(role, role)


def texts_in(value: Any, describe: Callable[[Json], str | None] | None = None) -> Iterator[str]:
    """Yield each text in a message or a reply, leaving out the model's thoughts.

    `describe` may give words for a part that has no text, such as an image.
    """
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from texts_in(each, describe)
    elif isinstance(value, dict) and not (value.get("type") in _THOUGHTS or value.get("thought")):
        if text := next((value[x] for x in _TEXT_FIELDS if isinstance(value.get(x), str)), ""):
            yield text
        elif describe and (words := describe(value)) is not None:
            yield words
        else:
            for name in _TEXT_HOLDERS:
                yield from texts_in(value.get(name), describe)


def turns_of(body: Json) -> list[Any]:
    """Return the request's list of messages, under whichever name its format gives it."""
    turns = body.get("messages") or body.get("input") or body.get("contents")
    return turns if isinstance(turns, list) else []


def system_of(body: Json) -> str:
    """Return the system prompt, from the request's own fields and from its system messages."""
    own = (turn for turn in turns_of(body) if dig(turn, "role") in ("system", "developer"))
    return "\n".join(texts_in([*map(body.get, SYSTEM_FIELDS), *own]))


def first_user_text(body: Json) -> str:
    """Return the first user message. A request that is one bare text is that message."""
    turns = turns_of(body) or [body.get("input") or body.get("prompt") or body.get("contents")]
    own = (x for x in turns if isinstance(x, str) or dig(x, "role") == "user" or _has_no_role(x))
    return "\n".join(texts_in([next(own, None)]))


def _has_no_role(turn: Any) -> bool:
    """Return whether a turn has parts and no role, which Gemini takes as the user's."""
    return bool(dig(turn, "parts")) and not dig(turn, "role")


def tools_of(body: Json) -> dict[str, Json]:
    """Return the schema of each tool on offer, by name. A hosted tool's name is its type."""
    offered = [body.get("tools"), body.get("functions"), dig(body, "toolConfig", "tools")]
    later = (turn.get("tools") for turn in turns_of(body) if isinstance(turn, dict))
    return dict(_tools([*offered, *filter(None, later)]))


def tool_calls_in(value: Any) -> Iterator[ToolCall]:
    """Yield the tool calls in a whole reply, in a turn, or in a list of turns."""
    for each in value if isinstance(value, list) else (value,):
        if not isinstance(each, dict):
            continue
        kind = each.get("type")
        wrapper = next((x for x in each if x in _CALL_WRAPPERS and dig(each[x], "name")), None)
        if wrapper or kind in _NAMED_CALLS:
            call = each[wrapper] if wrapper else each
            given = next((call[key] for key in ("arguments", "args", "input") if key in call), None)
            is_json = not str(wrapper or kind).startswith("custom")
            if call.get("type") != "server_tool_use":  # The provider has run that already.
                yield ToolCall(str(call.get("name")), _parsed(given) if is_json else given, is_json)
        elif kind in _UNNAMED_CALLS:
            action = each.get("action") or each.get("operation")
            yield ToolCall(str(kind).removesuffix("_call"), action, is_json=False)
        for name, held in each.items() if kind not in _NAMED_CALLS else ():
            if name in _CALL_HOLDERS and isinstance(held, list | dict):
                yield from tool_calls_in(held)


def streamed_tool_calls(events: Iterable[Json]) -> list[ToolCall]:
    """Return the tool calls in a stream's events. A whole reply may be given as one event."""
    whole: list[ToolCall] = []
    drafts: list[list[str]] = []  # Each is a call's name and its arguments so far.
    latest: dict[object, list[str]] = {}  # This finds a draft by its place, or by place and id.
    for event in events:
        whole += tool_calls_in(event["item"] if _is_finished_item(event) else event)
        if not whole:
            whole += tool_calls_in(event.get("response"))
        for place, call_id, name, more in _tool_call_deltas(event):
            name = name if isinstance(name, str) else ""
            more = more if isinstance(more, str) else json.dumps(more) if more else ""
            is_by_id = call_id and (name or (place, call_id) in latest)
            draft = latest.get((place, call_id) if is_by_id else place)
            # Some servers give every call the same index, and some of those give no id either.
            if draft is None or (name and more and _is_whole(draft[1])):
                drafts.append(draft := ["", ""])
            latest[place] = latest[place, call_id] = draft
            draft[0] += name if name != draft[0] else ""
            draft[1] += more
    return whole + [ToolCall(name, _parsed(text)) for name, text in drafts if name]


def tool_results_in(turn: Any) -> Iterator[ToolResult]:
    """Yield the results that a turn holds, each with whether it is marked or worded as an error."""
    parts = _listed(dig(turn, "content") or dig(turn, "parts"))
    for result in filter(None, [result_of_turn(turn), *map(result_of_part, parts)]):
        text = "\n".join(texts_in(result.content, _json_text))
        ends = text[:200] + text[200:][-100:]
        yield ToolResult(text, result.is_flagged or bool(_ERROR_TEXT.search(ends)))


def result_of_turn(turn: Any) -> RawResult | None:
    """Return the tool's result, if the whole turn is one, as in OpenAI's formats."""
    if dig(turn, "role") in ("tool", "function") and "parts" not in turn:
        return RawResult(turn.get("content"))
    if str(dig(turn, "type")).endswith("_call_output"):
        return RawResult(turn.get("output"), turn.get("status") == "failed")
    return None


def result_of_part(part: Any) -> RawResult | None:
    """Return the tool's result, if this part of an Anthropic, Bedrock or Gemini turn is one."""
    if dig(part, "type") == "tool_result":
        return RawResult(part.get("content"), bool(part.get("is_error")))
    if result := dig(part, "toolResult"):
        return RawResult(result.get("content"), result.get("status") == "error")
    if result := dig(part, "functionResponse") or dig(part, "function_response"):
        data = result.get("response")
        return RawResult([{"json": data}, result.get("parts")], bool(dig(data, "error")))
    return None


def is_malformed(call: ToolCall, tools: Mapping[str, Json]) -> bool:
    """Return whether a call names no tool on offer, or lacks the tool's required arguments."""
    if not call.is_json:
        return False
    if not isinstance(call.arguments, dict) or (tools and call.name not in tools):
        return True
    required = _listed(dig(tools.get(call.name), "required"))
    return any(name not in call.arguments for name in required if isinstance(name, str))


def _json_text(part: Json) -> str | None:
    """Return the JSON of a tool's result that is data, as Bedrock's and Gemini's can be."""
    return json.dumps(part["json"]) if "json" in part else None


def _tools(value: Any) -> Iterator[tuple[str, Json]]:
    """Yield the name and schema of each tool in a list, however its format groups them."""
    for each in value if isinstance(value, list) else ():
        if not isinstance(each, dict):
            yield from _tools(each)
        elif group := next(filter(None, map(each.get, _TOOL_GROUPS)), None):
            yield from _tools(group if isinstance(group, list) else [group])
        elif isinstance(name := each.get("name") or each.get("type"), str):
            schema: Json = next(filter(None, map(each.get, _SCHEMA_FIELDS)), {})
            yield name, dig(schema, "json") or schema


def _is_finished_item(event: Json) -> bool:
    return event.get("type") == "response.output_item.done" and "item" in event


def _tool_call_deltas(event: Json) -> Iterator[tuple[object, str, Any, Any]]:
    """Yield the fragments of tool calls in one event of a stream.

    Each is the call's place in the reply, its id or "", and more of its name and its arguments.
    """
    for choice in _listed(event.get("choices")):
        for at, call in enumerate(_listed(dig(choice, "delta", "tool_calls"))):
            # A server that sends each call whole may leave out its index.
            place = (choice.get("index"), at if call.get("index") is None else call["index"])
            function, call_id = call.get("function") or call.get("custom"), call.get("id") or ""
            yield place, str(call_id), dig(function, "name"), dig(function, "arguments")
        if old := dig(choice, "delta", "function_call"):
            yield choice.get("index"), "", old.get("name"), old.get("arguments")
    if dig(event, "content_block", "type") == "tool_use":
        block = event["content_block"]
        yield event.get("index"), "", block.get("name"), block.get("input")
    elif text := dig(event, "delta", "partial_json"):
        yield event.get("index"), "", None, text
    elif function := dig(event, "delta", "message", "tool_calls", "function"):
        yield event.get("index"), "", function.get("name"), function.get("arguments")
    for frame, part in (("contentBlockStart", "start"), ("contentBlockDelta", "delta")):
        if (use := dig(event, frame, part, "toolUse")) and use.get("type") != "server_tool_use":
            yield dig(event, frame, "contentBlockIndex"), "", use.get("name"), use.get("input")


def _parsed(arguments: Any) -> Any:
    """Return a call's arguments as an object, or as they were written if they are not JSON."""
    if not isinstance(arguments, str):
        return arguments or {}
    try:
        return json.loads(arguments) if arguments.strip() else {}
    except (ValueError, RecursionError):
        return arguments


def _is_whole(arguments: str) -> bool:
    return arguments.rstrip().endswith("}") and isinstance(_parsed(arguments), dict)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
