"""A call's messages and its reply as people read them, in one shape whatever its format."""

import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from pytest_agentopt.wire.formats import conversation
from pytest_agentopt.wire.formats.base import Json
from pytest_agentopt.wire.formats.conversation import ToolCall, standard_role, texts_in
from pytest_agentopt.wire.formats.fields import dig

LONGEST_TEXT = 100_000
TURN_FIELDS = ("messages", "contents", "input", "prompt", "inputText", "texts", "requests")
_FILE_WORDS = re.compile(r"image|file|audio|video|document|inline_?data", re.IGNORECASE)
_ENCODED = re.compile(r"[A-Za-z0-9+/_-]{400,}={0,2}")


class ToolUse(NamedTuple):
    name: str
    arguments: str  # JSON with sorted keys, or the text that it was.


class Message(NamedTuple):
    role: str  # "system", "user", "assistant" or "tool".
    text: str  # A file is a word in brackets, with a checksum: [image 3fa9c1].
    tool_calls: tuple[ToolUse, ...] = ()


class Conversation(NamedTuple):
    messages: tuple[Message, ...]
    reply: Message | None  # None if nothing was answered.

    def cleaned(self, clean: Callable[[str], str]) -> "Conversation":
        def of(message: Message) -> Message:
            uses = tuple(ToolUse(*map(clean, each)) for each in message.tool_calls)
            return Message(message.role, clean(message.text), uses)

        return Conversation(tuple(map(of, self.messages)), self.reply and of(self.reply))


def messages_in(body: Json) -> tuple[Message, ...]:
    system = _text([body[name] for name in conversation.SYSTEM_FIELDS if name in body])
    messages = [Message("system", system)] if system else []
    turns = next((body[name] for name in TURN_FIELDS if body.get(name)), body.get("content"))
    for turn in turns if isinstance(turns, list) else [turns] if turns else ():
        messages += _messages(turn)
    return tuple(messages)


def reply_in(events: list[Json]) -> Message | None:
    """Takes the events of a stream, or a whole reply as its only event."""
    last = events[-1].get("response") if events else None
    if isinstance(last, dict) and last.get("output"):  # It ends with the whole of itself.
        events = [last]
    text = "".join(piece for event in events for piece in _pieces(event))
    uses = _uses(conversation.streamed_tool_calls(events))
    if events and not (text or uses):
        text = f"[{_in_place_of_text(events[-1])}]"
    return Message("assistant", _tidy(text), uses) if events else None


def _messages(turn: Any) -> Iterator[Message]:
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
        return _stand_in("file" if "inline" in kind.lower() else word[0].lower(), part)
    return None


def _pieces(event: Json) -> Iterator[str]:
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
    """Without a file that was pasted in as base64."""
    # Far quicker than the search: any such run covers one of these stretches, with no space in it.
    if any(" " not in text[at : at + 200] for at in range(0, len(text) - 199, 200)):
        text = _ENCODED.sub(lambda found: _stand_in("encoded data", found[0]), text)
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + _stand_in("shortened", text)


def _stand_in(what: str, value: object) -> str:
    """With a checksum, so that two different ones do not read as the same."""
    return f"[{what} {zlib.crc32(ascii(value).encode()) >> 8:06x}]"
