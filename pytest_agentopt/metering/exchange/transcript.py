"""Makes the transcript of a call, with no secret and no file in it."""

from functools import lru_cache
from typing import TypeVar, cast

from pytest_agentopt.core.secrets import masked
from pytest_agentopt.metering.exchange.state import CallState
from pytest_agentopt.wire.formats.conversation import SYSTEM_FIELDS
from pytest_agentopt.wire.formats.transcript import (
    TURN_FIELDS,
    Conversation,
    Message,
    messages_in,
    reply_in,
)
from pytest_agentopt.wire.reply import events_in

T = TypeVar("T")
# These fields are in the transcript already, or only label a request.
_NOT_FIELDS = {*TURN_FIELDS, *SYSTEM_FIELDS, "model", "the base URL", "user", "metadata"}


def fields_of(exchange: CallState) -> tuple[tuple[str, str], ...]:
    """Return digests of the request's other fields, by which a diff can name one that changed."""
    outline = exchange.fingerprint.outline.items()
    return _shared(tuple(x for x in outline if x[0].partition("[")[0] not in _NOT_FIELDS))


def conversation_of(exchange: CallState) -> Conversation | None:
    """Return the call's messages and reply, or None if they are not kept or cannot be read."""
    if not exchange.ledger.scope.transcribed:
        return None
    answer = exchange.reply or exchange.recording
    body = answer.body if answer and answer.status < 300 else b""
    try:
        reply = reply_in(events_in(answer.headers, body)) if answer and body else None
        said = Conversation(messages_in(exchange.request.body), reply)
    except Exception:  # An odd reply must not look like the agent's bug.
        return None
    # A stream may have had a key in pieces.
    whole = exchange.content + (repr(reply).encode(errors="replace") if reply else b"")
    if exchange.run.credentials.found_in(whole):
        said = said.cleaned(exchange.run.credentials.redact)
    return Conversation(tuple(map(_masked, said.messages)), said.reply and _masked(said.reply))


@lru_cache(maxsize=8192)
def _masked(message: Message) -> Message:
    """Mask a message once and share the result, as each step of a loop repeats the earlier ones."""
    return Conversation((message,), None).cleaned(masked).messages[0]


def _shared(value: T) -> T:
    """Return an earlier equal value if there is one, since most calls have the same fields."""
    return cast("T", _first_equal(value))


@lru_cache(maxsize=8192)
def _first_equal(value: object) -> object:
    return value
