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
from typing import Any

from pytest_agentopt.traces.readers.values import decoded, first
from pytest_agentopt.traces.span import Said
from pytest_agentopt.wire.formats.conversation import standard_role
from pytest_agentopt.wire.formats.transcript import LONGEST_TEXT, Message, messages_in, reply_in

_SPEAKERS = ("system", "user", "assistant", "tool")
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool")
_WRAPPERS = ("message", "message_content", "tool_call")
_REPLY_LISTS = ("choices", "candidates", "output", "content")
_SPEAKER = re.compile(r"^(system|developer|user|assistant|tool): ", re.MULTILINE)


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
            return Said(only) if only.strip() else None
    return _as_it_is(recorded)


def output_in(recorded: Any) -> Said | None:
    """Return the answer, from a recorded reply, list of messages or other value."""
    if (value := _parsed(recorded)) is None:
        return None
    if isinstance(value, dict) and not _is_turn(value):
        is_reply = any(isinstance(value.get(name), list | dict) for name in _REPLY_LISTS)
        if is_reply and (reply := reply_in([value])):
            return answer_in(reply)
        value = first(value, "messages", "generations") or value
    if not (turns := _turns(value)):
        return _as_it_is(recorded)
    replies = [each for each in messages_in({"messages": turns}) if each.role == "assistant"]
    return answer_in(replies[-1]) if replies else None


def question_in(messages: Sequence[Message]) -> Said | None:
    """Return the user's message, or the conversation up to the last one if there are several."""
    said = [each for each in messages if each.role in ("user", "assistant") and each.text.strip()]
    asked = [at for at, each in enumerate(said) if each.role == "user"]
    if len(asked) > 1:
        return Said([{"role": x.role, "content": x.text} for x in said[: asked[-1] + 1]])
    return Said(said[asked[0]].text) if asked else None


def answer_in(reply: Message) -> Said:
    """Return a reply's text, or its tool calls as JSON if it has no text."""
    if reply.text:
        return Said(reply.text)
    uses = [{"name": x.name, "arguments": decoded(x.arguments)} for x in reply.tool_calls]
    return Said(json.dumps(uses, ensure_ascii=False), is_message=False)


def _as_it_is(recorded: Any) -> Said | None:
    """Return a value that holds no messages as text or JSON, or None if it is empty."""
    value = decoded(recorded)
    if isinstance(value, str):
        return Said(value) if value.strip() not in ("", "null") else None
    if value in (None, [], {}):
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
    calls = [x if "function" in x else {"function": x} for x in _flat(turn.get("tool_calls") or [])]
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
