"""Makes a request's cache key, from all that shapes its reply and nothing that is made up."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from pytest_agentopt.metering.cache.prefixes import Parts
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.wire.credentials import names_a_credential
from pytest_agentopt.wire.formats.base import Json, Request
from pytest_agentopt.wire.formats.fields import dig

Ignored = Sequence[re.Pattern[str]]

_PROMPT_FIELDS = ("messages", "input", "contents", "prompt")
_IGNORED_FIELDS = ("api_key", "prompt_cache_key")  # Some frameworks make the second up each run.
# These headers choose a model or a feature.
_ALWAYS_KEYED_HEADER = re.compile(
    r"beta|model|provider|deployment|anthropic-version|x-amzn-bedrock-"
)
# A gateway may route by these headers.
_ROUTING_HEADER = re.compile(
    r"virtual-key|config|rout|target|upstream|backend|custom-host|base-url"
)
# These headers are known not to change a reply.
_IDLE_HEADER = re.compile(
    r"^(accept|content-|x-stainless-|x-fern-|amz-sdk-|x-amz-|x-goog-api-client|x-b3-|x-datadog-)"
    r"|^(host|connection|keep-alive|te|transfer-encoding|expect|date|baggage|origin|b3|sec-.*)$"
    r"|^(openai-(organization|project)|x-goog-user-project|x-api-client|x-app|newrelic)$"
    r"|user-agent|referer|title|trace|span|idempotency|timeout|retry|timestamp|nonce"
    r"|(request|session|correlation|invocation|call|run|conversation)[-_]?id|affinity"
)
_TOOL_CALL_ID = re.compile(r"('(?:id|tool_call_id|call_id|tool_use_id|toolUseId)': )('[^']*')")
_TOOL_CALL_WRAPPERS = {"toolUse": "toolUseId", "functionCall": "id", "function_call": "id"}


class Fingerprint(NamedTuple):
    """Digests of a request. They say what changed, and keep its text off the disk."""

    outline: dict[str, str]  # This has a digest of each part of the request, by the part's name.
    whole: str
    prompt: str  # This stays equal when another model is asked the same.

    @classmethod
    def of(cls, request: Request, model: str, parts: Parts, ignored: Ignored = ()) -> "Fingerprint":
        """Return a request's fingerprint, without tool calls' ids or what `ignored` matches."""
        if ignored:
            parts = parts_of(_without(request.body, ignored))
        if ids := _tool_call_ids(request.body):
            parts = _numbering(parts, ids)
        headers = {
            name: _without(request.headers[name], ignored)
            for name in filter(_shapes_the_reply, request.headers)
            if not any(each.fullmatch(name) for each in ignored)
        }
        return cls._of(request, model, parts, headers)

    @classmethod
    def as_first_stored(cls, request: Request, model: str, parts: Parts) -> "Fingerprint | None":
        """Return the fingerprint under which a store of release 0.1 has this request's reply.

        That key has fewer headers. Return None if it could hold the reply of another route.
        """
        headers = {name: x for name, x in request.headers.items() if _shapes_the_reply(name)}
        keyed = {
            name: value
            for name, value in headers.items()
            if _ALWAYS_KEYED_HEADER.search(name) and not names_a_credential(name)
        }
        if any(_ROUTING_HEADER.search(name) for name in headers.keys() - keyed.keys()):
            return None
        return cls._of(request, model, parts, keyed)

    @classmethod
    def _of(cls, request: Request, model: str, parts: Parts, headers: Json) -> "Fingerprint":
        outline = _address(request.scheme, request.host, request.path, request.query, model).copy()
        for name, value in headers.items():
            outline[f"the header {name}"] = digest(value)
        prompt = ""
        for field, texts in parts.items():
            for name, text in texts.items():
                outline[name] = blake2b(text.encode(), digest_size=8).hexdigest()
                prompt += outline[name] if field in _PROMPT_FIELDS else ""
        whole = digest(sorted(outline.items()), 16)
        return cls(outline, whole, prompt or whole)

    def key(self, sample: str, occurrence: int) -> bytes:
        """Return the key for one occurrence of this request in one sample."""
        return bytes.fromhex(digest([self.whole, sample, occurrence], 16))


def parts_of(body: Json) -> Parts:
    """Return a request's body as text, field by field and message by message."""
    # Keys are not sorted: the order of a schema's properties changes what a model writes.
    return {
        field: {f"{field}[{at}]": ascii(each) for at, each in enumerate(value)}
        if field in _PROMPT_FIELDS and isinstance(value, list) and value
        else {field: ascii(value)}
        for field, value in body.items()
        if field not in _IGNORED_FIELDS
    }


def digest(value: Any, size: int = 8) -> str:
    return blake2b(ascii(value).encode(), digest_size=size).hexdigest()


def read_ignored(given: object) -> tuple[re.Pattern[str], ...]:
    """Check and compile the patterns of `cache_ignore`."""
    patterns = [given] if isinstance(given, str | re.Pattern) else given
    if not isinstance(patterns, list | tuple):
        raise AgentoptError(f"cache_ignore takes a list of regular expressions, not {given!r}")
    compiled = []
    for pattern in patterns:
        try:
            compiled.append(re.compile(pattern))
            matches_all = compiled[-1].fullmatch("What is 2 + 2?")
        except (re.error, TypeError) as error:
            raise AgentoptError(
                f"cache_ignore: {pattern!r} is no regular expression: {error}"
            ) from None
        if matches_all:
            raise AgentoptError(
                f"cache_ignore: {pattern!r} matches whole prompts, so different questions would "
                "get one reply. Match only the part that changes."
            )
    return tuple(compiled)


def _without(value: Any, ignored: Ignored) -> Any:
    """Return a JSON value with every match of `ignored` blanked out of its strings."""
    if isinstance(value, dict):
        return {key: _without(each, ignored) for key, each in value.items()}
    if isinstance(value, list):
        return [_without(each, ignored) for each in value]
    for pattern in ignored if isinstance(value, str) else ():
        value = pattern.sub("\0", value)
    return value


def _tool_call_ids(body: Json) -> dict[str, str]:
    """Number the request's tool calls by their ids, which matter only within the request."""
    turns = body.get("messages") or body.get("input") or body.get("contents")
    if not isinstance(turns, list) or len(turns) < 2:
        return {}
    ids = (id_ for turn in turns if isinstance(turn, dict) for id_ in _ids_in(turn))
    named = dict.fromkeys(ascii(each) for each in ids if isinstance(each, str))
    return {each: str(number) for number, each in enumerate(named)}


def _ids_in(turn: Json) -> Iterator[Any]:
    """Yield the ids of the tool calls in one of the model's turns, in any provider's format."""
    if turn.get("role") not in ("assistant", "model", None):
        return
    if turn.get("type") in ("function_call", "custom_tool_call"):
        yield from (turn.get("call_id"), turn.get("id"))
    for call in _listed(turn.get("tool_calls")):
        yield dig(call, "id")
    for part in _listed(turn.get("content") or turn.get("parts")):
        if dig(part, "type") == "tool_use":
            yield part.get("id")
        yield from (dig(part, wrapper, key) for wrapper, key in _TOOL_CALL_WRAPPERS.items())


def _listed(value: Any) -> Iterable[Any]:
    return value if isinstance(value, list) else ()


def _numbering(parts: Parts, ids: Json) -> Parts:
    """Return the parts with each tool call's id replaced by its number."""

    def numbered(found: re.Match[str]) -> str:
        return f"{found[1]}{ids.get(found[2], found[2])}"

    return {
        field: {name: _TOOL_CALL_ID.sub(numbered, text) for name, text in texts.items()}
        if field in _PROMPT_FIELDS
        else texts
        for field, texts in parts.items()
    }


@lru_cache(maxsize=256)
def _address(scheme: str, host: str, path: str, query: str, model: str) -> dict[str, str]:
    """Return the digests of where a request goes. The result is shared, so copy it to change it."""
    options = sorted(pair for pair in parse_qsl(query) if not names_a_credential(pair[0]))
    return {
        "the base URL": digest([scheme, host]),
        "the endpoint": digest([path, options]),
        "model": digest(model),
    }


@lru_cache(maxsize=1024)
def _shapes_the_reply(header: str) -> bool:
    """Return whether a header is part of the key.

    A gateway may route by any header, so each one counts unless it is known not to.
    """
    if names_a_credential(header):
        return bool(_ROUTING_HEADER.search(header))
    telling = _ALWAYS_KEYED_HEADER.search(header) or _ROUTING_HEADER.search(header)
    return bool(telling) or not _IDLE_HEADER.search(header)
