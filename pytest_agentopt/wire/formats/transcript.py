"""Turns a call's messages and its reply into text for people to read, whatever its format.

`conversation` finds the texts, tool calls and results. This module lays them out as messages, and
puts a short placeholder where there was a file.
"""

import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from pytest_agentopt.wire.formats import conversation
from pytest_agentopt.wire.formats.base import Json
from pytest_agentopt.wire.formats.conversation import ToolCall, standard_role, texts_in
from pytest_agentopt.wire.formats.fields import dig

LONGEST_TEXT = 100_000  # A text is cut after this many characters.
TURN_FIELDS = ("messages", "contents", "input", "prompt", "inputText", "texts", "requests")
_FILE_WORDS = re.compile(r"image|file|audio|video|document|inline_?data", re.IGNORECASE)
_ENCODED = re.compile(r"[A-Za-z0-9+/_-]{400,}={0,2}")


class ToolUse(NamedTuple):
    """A tool call as a transcript shows it."""

    name: str
    arguments: str  # JSON with sorted keys, or the text that it was.


class Message(NamedTuple):
    """One message of a transcript."""

    role: str  # "system", "user", "assistant" or "tool".
    text: str  # A file is a word in brackets, with a checksum: [image 3fa9c1].
    tool_calls: tuple[ToolUse, ...] = ()


class Conversation(NamedTuple):
    """The transcript of one call: what was sent, and what came back."""

    messages: tuple[Message, ...]
    reply: Message | None  # It is None if nothing was answered.

    def cleaned(self, clean: Callable[[str], str]) -> "Conversation":
        """Return a copy with `clean` applied to every text, as when keys are taken out."""

        def of(message: Message) -> Message:
            uses = tuple(ToolUse(*map(clean, each)) for each in message.tool_calls)
            return Message(message.role, clean(message.text), uses)

        return Conversation(tuple(map(of, self.messages)), self.reply and of(self.reply))


def messages_in(body: Json) -> tuple[Message, ...]:
    """Return the messages of a request's body, with the system prompt first."""
    system = _text([body[name] for name in conversation.SYSTEM_FIELDS if name in body])
    messages = [Message("system", system)] if system else []
    turns = next((body[name] for name in TURN_FIELDS if body.get(name)), body.get("content"))
    for turn in turns if isinstance(turns, list) else [turns] if turns else ():
        messages += _messages(turn)
    return tuple(messages)


def reply_in(events: list[Json]) -> Message | None:
    """Return the reply in a stream's events. A whole reply may be given as one event."""
    last = events[-1].get("response") if events else None
    if isinstance(last, dict) and last.get("output"):  # A Responses stream ends with all of it.
        events = [last]
    text = "".join(piece for event in events for piece in _text_deltas(event))
    uses = _uses(conversation.streamed_tool_calls(events))
    if events and not (text or uses):
        text = f"[{_in_place_of_text(events[-1])}]"
    return Message("assistant", _tidy(text), uses) if events else None


def _messages(turn: Any) -> Iterator[Message]:
    """Yield one turn as messages. Each tool result in it becomes a message of its own."""
    if not isinstance(turn, dict):
        yield Message("user", _text(turn) or "[tokens]")
        return
    role, content = standard_role(turn.get("role")), turn.get("content")
    if isinstance(content, str) and len(turn) == 2:  # This is by far the most usual shape.
        yield Message(role or "user", _tidy(content))
        return
    if result := conversation.result_of_turn(turn):
        yield Message("tool", _text(result.content))
        return
    parts = content or turn.get("parts") or ([] if role else turn)
    others = []
    for part in parts if isinstance(parts, list) else [parts]:
        if result := conversation.result_of_part(part):
            yield Message("tool", _text(result.content))
        else:
            others.append(part)
    text, uses = _text(others), _uses(conversation.tool_calls_in(turn))
    if text or uses:
        yield Message(role or ("assistant" if uses else "user"), text, uses)


def _text(value: Any) -> str:
    return _tidy("\n".join(filter(None, texts_in(value, _describe))))


def _describe(part: Json) -> str | None:
    """Return what a transcript shows for a part that is data or a file, and None for any other."""
    if "json" in part:
        return _json(part["json"])
    kind = str(part.get("type") or next(filter(_FILE_WORDS.search, part), ""))
    if (word := _FILE_WORDS.search(kind)) and not kind.endswith(("_call", "_result")):
        return _placeholder("file" if "inline" in kind.lower() else word[0].lower(), part)
    return None


def _text_deltas(event: Json) -> Iterator[str]:
    """Yield the text that one event adds to the reply. Only the first choice is shown."""
    kind, delta = str(event.get("type") or ""), event.get("delta")
    if isinstance(delta, str):
        yield delta if kind.endswith(("output_text.delta", "refusal.delta")) else ""
    elif delta or "contentBlockDelta" in event:
        delta = delta or dig(event, "contentBlockDelta", "delta")
        yield str(dig(delta, "text") or dig(delta, "message", "content", "text") or "")
    elif choices := event.get("choices"):
        first = [each for each in choices if not each.get("index")]
        said = [each.get("delta") or each.get("message") or each for each in first]
        yield from texts_in(said, _describe)
    elif isinstance(event.get("response"), str):
        yield event["response"]
    elif not kind.startswith("response."):
        yield "\n".join(texts_in(event, _describe))


def _in_place_of_text(last: Json) -> str:
    """Return a few words for a reply that has neither text nor a tool call."""
    if any("embedding" in name for name in last) or isinstance(last.get("data"), list):
        return "embedding"
    items = last["output"] if isinstance(last.get("output"), list) else ()
    kinds = dict.fromkeys(str(dig(each, "type")).replace("_", " ") for each in items)
    return ", ".join(["no text", *kinds])


def _uses(calls: Iterable[ToolCall]) -> tuple[ToolUse, ...]:
    return tuple(ToolUse(call.name, _tidy(_json(call.arguments))) for call in calls)


def _json(value: Any) -> str:
    return (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
    )


def _tidy(text: str) -> str:
    """Replace any file that was pasted in as base64, and shorten a text that is too long."""
    # This check is far quicker than the search. A run of 400 characters of base64 must cover one
    # of these blocks of 200, and that block then has no space in it.
    if any(" " not in text[at : at + 200] for at in range(0, len(text) - 199, 200)):
        text = _ENCODED.sub(lambda found: _placeholder("encoded data", found[0]), text)
    return (
        text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + _placeholder("shortened", text)
    )


def _placeholder(what: str, value: object) -> str:
    """Return a placeholder with a checksum, so that two different values do not read the same."""
    return f"[{what} {zlib.crc32(ascii(value).encode()) >> 8:06x}]"
