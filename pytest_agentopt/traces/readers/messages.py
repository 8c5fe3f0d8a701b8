"""Finds what was asked and what was answered, in whatever a span recorded.

Frameworks wrap and serialise messages in ways of their own. This module only undoes that, and
leaves the parsing of the messages to `wire.formats`.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from pytest_agentopt.traces.readers.values import decoded, first, flattened, mapping, text
from pytest_agentopt.traces.span import Said
from pytest_agentopt.wire.formats.conversation import standard_role
from pytest_agentopt.wire.formats.transcript import (
    LONGEST_TEXT,
    Message,
    ToolUse,
    messages_in,
    reply_in,
)

_SPEAKERS = ("system", "user", "assistant", "tool")
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool")
_WRAPPERS = ("message", "message_content", "tool_call")
_REPLY_LISTS = ("choices", "candidates", "output", "content")
_SPEAKER = re.compile(r"^(system|developer|user|assistant|tool): ", re.MULTILINE)
# Tracers write these in place of text that they were told not to keep, or could not keep.
_MASK = re.compile(
    r"redacted[- ]by[- ]litellm|\b_*REDACTED_*\b|\*{3,}"
    r"|[\[<](?i:(fully |content )?(redacted|masked|scrubbed|filtered|hidden|elided|omitted"
    r"|truncated due to))[^\]>\n]{0,80}[\]>]"
)
_FILE = re.compile(r"\[\w+ [\da-f]{6}\]")  # A transcript writes this in place of a file.
_UNPARSED_MESSAGES = re.compile(r'\s*(\[\s*\{\s*"(role|parts)"|\{\s*"messages")\s*:')
_RESULT_TOOL = "final_result"  # Pydantic AI has the model call this tool to give its result.


def input_in(recorded: Any) -> Said | None:
    """Return the user's input, from a recorded request, list of messages or other value."""
    if (value := _parsed(recorded)) is None:
        return None
    if isinstance(value, str) and _SPEAKER.match(value):  # Some libraries log a chat as a script.
        _, *pieces = _SPEAKER.split(value)
        turns = zip(pieces[::2], pieces[1::2], strict=True)
        value = [{"role": role, "content": said.removesuffix("\n")} for role, said in turns]
    request = value if isinstance(value, dict) and not _is_turn(value) else {"messages": value}
    given = _turns(request.get("messages"))
    if (messages := messages_in(request | {"messages": given})) or given:
        return question_in(messages)
    match list(value.values()) if isinstance(value, dict) else None:
        case [str(only)]:  # A lone text field is the input, as in {"question": ...}.
            return Said(only) if _is_text(only) else None
    return _as_it_is(recorded)


def output_in(recorded: Any) -> Said | None:
    """Return the answer, from a recorded reply, list of messages or other value."""
    if (value := _parsed(recorded)) is None:
        return None
    if isinstance(value, dict) and not _is_turn(value):
        if result := result_in(value.get("structured_response")):  # LangChain's agents have this.
            return result
        reply = reply_in([value]) if any(_is_nested(value.get(x)) for x in _REPLY_LISTS) else None
        if reply and not _has_no_text(reply):
            return answer_in(reply)
        if reply and value.keys() & {"usage", "choices"}:  # It is a reply, and not a result.
            return None
        value = first(value, "messages", "generations") or value
    if not (turns := _turns(value)):
        return _as_it_is(recorded)
    messages = messages_in({"messages": turns})
    # A reply may be recorded as several messages, such as one for each tool call.
    replies = [list(x) for role, x in groupby(messages, lambda x: x.role) if role == "assistant"]
    if not replies:
        return None
    uses = tuple(use for each in replies[-1] for use in each.tool_calls)
    return answer_in(replies[-1][-1]._replace(tool_calls=uses))


def result_in(recorded: Any) -> Said | None:
    """Return what a framework records as its agent's result, which is the answer in any shape."""
    said = data_in(recorded)
    return said and said._replace(is_message=True)


def data_in(recorded: Any) -> Said | None:
    """Return a value that is known not to be messages, such as a tool's arguments."""
    return _as_it_is(_parsed(recorded))


def turn_in(recorded: Any) -> Said:
    """Return one recorded message as a conversation of one turn, to be joined to others later."""
    messages = messages_in({"messages": _turns(recorded)})
    return Said([{"role": each.role, "content": each.text} for each in messages])


def calls_in(listed: Any) -> tuple[ToolUse, ...]:
    """Return the tool calls in a list as Vercel's SDK or any-agent records it."""
    listed = decoded(listed)
    uses = []
    for each in map(mapping, listed if isinstance(listed, list) else ()):
        if name := text(first(each, "toolName", "tool.name")):
            given = decoded(first(each, "input", "args", "tool.args")) or {}
            uses.append(ToolUse(name, json.dumps(given, ensure_ascii=False)))
    return tuple(uses)


def question_in(messages: Sequence[Message]) -> Said | None:
    """Return the user's message, or the conversation up to the last one if there are several."""
    said = [each for each in messages if each.role in ("user", "assistant") and each.text.strip()]
    asked = [at for at, each in enumerate(said) if each.role == "user"]
    if asked and not _is_text(said[asked[-1]].text):
        return None
    if len(asked) > 1:
        return Said([{"role": x.role, "content": x.text} for x in said[: asked[-1] + 1]])
    return Said(said[asked[0]].text) if asked else None


def answer_in(reply: Message) -> Said | None:
    """Return a reply's structured result, or its text, or else its tool calls as JSON."""
    uses = reply.tool_calls
    if result := next((x.arguments for x in uses if x.name.startswith(_RESULT_TOOL)), None):
        return Said(result, False, uses) if _is_text(result) else None
    if _is_text(reply.text) and not _has_no_text(reply):
        return Said(reply.text, True, uses)
    return (
        Said(json.dumps([*map(as_fields, uses)], ensure_ascii=False), False, uses) if uses else None
    )


def as_fields(use: ToolUse) -> dict[str, Any]:
    """Return a tool call as a dataset has it. Arguments that were not recorded are None."""
    return {
        "name": use.name,
        "arguments": decoded(use.arguments) if _is_text(use.arguments) else None,
    }


def _is_text(said: str) -> bool:
    """Return whether a text is neither blank nor only a tracer's mask."""
    rest, masks = _MASK.subn("", said)
    return bool((_FILE.sub("", rest) if masks else said).strip())


def _has_no_text(reply: Message) -> bool:
    """Return whether a reply is only the words that a transcript shows for an empty one."""
    return reply.text.startswith(("[no text", "[embedding]"))


def _is_nested(value: Any) -> bool:
    return any(isinstance(x, dict) for x in (value if isinstance(value, list) else [value]))


def _as_it_is(recorded: Any) -> Said | None:
    """Return a value that holds no messages as text or JSON, or None if it is empty or masked."""
    value = decoded(recorded)
    if isinstance(value, str):
        is_lost = value.strip() == "null" or _UNPARSED_MESSAGES.match(value)  # They were cut off.
        return Said(value) if _is_text(value) and not is_lost else None
    leaves = [each for _, each in flattened(value)]
    is_masked = leaves and all(isinstance(x, str) and x and not _is_text(x) for x in leaves)
    if value in (None, [], {}) or is_masked:
        return None
    return Said(json.dumps(value, ensure_ascii=False), is_message=False)


def _parsed(recorded: Any) -> Any:
    """Decode JSON, or the `repr` of a message, which some Python libraries log."""
    value = decoded(recorded)
    if isinstance(value, str) and value.startswith(("{'", "[{'")) and len(value) < LONGEST_TEXT:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            return json.loads(json.dumps(ast.literal_eval(value)))
    return value


def _turns(value: Any) -> list[dict[str, Any]]:
    """Return a framework's messages in the shape of a provider's."""
    return [_turn(each) for each in _flat(value) if _is_turn(each)]


def _flat(value: Any) -> Iterator[Any]:
    """Yield the items of nested lists, each without the wrapper that a framework put round it."""
    if isinstance(value, list):
        for each in value:
            yield from _flat(each)
    elif isinstance(value, dict) and "lc" in value:  # LangChain serialises an object so.
        yield value.get("kwargs")
    elif isinstance(value, dict):
        held = (value[name] for name in _WRAPPERS if isinstance(value.get(name), dict))
        yield from _flat(wrapped) if (wrapped := next(held, None)) else [value]
    else:
        yield value


def _is_turn(value: Any) -> bool:
    return isinstance(value, dict) and (
        standard_role(value.get("role")) in _SPEAKERS
        or ("content" in value and value.get("type") in _LANGCHAIN_TYPES)
    )


def _turn(turn: dict[str, Any]) -> dict[str, Any]:
    """Return one message in the shape of a provider's."""
    role = standard_role(first(turn, "role", "type"))
    content = first(turn, "content", "parts", "contents", "text")
    listed = decoded(content)
    if isinstance(listed, list) and listed and all(map(_is_part, listed)):
        content = listed
    parts = [_part(each) for each in _flat(content)]
    listed = turn.get("tool_calls") or mapping(turn.get("additional_kwargs")).get("tool_calls")
    calls = [x if "function" in x else {"function": x} for x in _flat(decoded(listed) or [])]
    return {"role": role, "content": parts, "tool_calls": calls}


def _is_part(value: Any) -> bool:
    """Return whether a decoded value is a part of a message, and not JSON that the user wrote."""
    return isinstance(value, dict) and (
        list(value) in (["text"], ["toolUse"], ["toolResult"])
        or value.get("type") in ("text", "input_text", "image", "image_url", "tool_result")
    )


def _part(part: Any) -> Any:
    """Return a part in OpenTelemetry's `gen_ai` shape as a provider's. Others are unchanged."""
    match part:
        case {"type": "tool_call"}:
            return {"function": part}
        case {"type": "tool_call_response"}:
            return {"type": "tool_result"}
        case {"type": "blob" | "uri"}:
            return {"type": part.get("modality") or "file"}
    return part
