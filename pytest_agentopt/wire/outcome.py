"""Works out how a call ended, from its reply, from an error, or from a recording."""

import re
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

from pytest_agentopt.wire.blame import Fault, blame, never_connected, words_of
from pytest_agentopt.wire.formats.base import Usage
from pytest_agentopt.wire.formats.framing import parse
from pytest_agentopt.wire.reply import Reply


class CallStatus(StrEnum):
    """How a call ended, in the terms that decide whether it is tried again."""

    OK = "ok"
    INCOMPLETE = "incomplete"  # The reply was closed early, or cut short.
    FAILED = "failed"  # Another try may work, as after a 429, a 5xx or a network error.
    REFUSED = "refused"  # It will never work, as with a bad key or an unknown model.
    REJECTED = "rejected"  # This request is at fault, as when it is too long or malformed.


_STATUSES = {
    Fault.REQUEST: CallStatus.REJECTED,
    Fault.PROVIDER: CallStatus.FAILED,
    Fault.EVAL: CallStatus.FAILED,
}


@dataclass(slots=True)
class Outcome:
    """All that is known of a call once it has ended."""

    status: CallStatus
    message: str = ""
    fault: Fault | None = None
    may_be_billed: bool = True
    model: str = ""  # The model that the reply names.
    usage: Usage | None = None
    usage_is_final: bool = False
    hit_token_limit: bool = False
    is_blank: bool = False  # There is no answer, as when a filter or a limit kept it back.
    sent_at: float = 0.0
    latency_s: float = 0.0
    first_token_s: float | None = None
    replayed: bool = False


def outcome_of(reply: Reply | None, error: BaseException | None, *, exhausted: bool) -> Outcome:
    """Return how a call ended.

    `error` is what ended it, if anything was raised. `exhausted` says that the body was read to its
    end, so that an unfinished reply was cut short by the provider and not by the agent.
    """
    broke = f"{type(error).__name__}: {error}" if isinstance(error, Exception) else ""
    if reply is None:
        if error is None or not broke:
            return Outcome(CallStatus.INCOMPLETE, "the call was given up before its reply came")
        fault = blame(error) or Fault.PROVIDER
        return _failure(fault, broke, may_be_billed=not never_connected(error))
    if reply.status >= 400:
        sent = parse(reply.body) or reply.body.decode(errors="replace")
        message = f"HTTP {reply.status}: {words_of(sent)}"
        return _failure(blame(sent, reply.status), message, may_be_billed=False)
    reading = reply.reading
    if reading.error:
        message = f"error in the reply: {words_of(reading.error)}"
        began = reading.has_output or reading.usage is not None
        outcome = _failure(blame(reading.error), message, may_be_billed=began)
    elif reading.complete and reading.job:
        outcome = Outcome(CallStatus.OK, "it ran in the background, and no poll saw it end")
    elif reading.complete and reply.is_empty and not reading.stop_reason:
        outcome = Outcome(CallStatus.INCOMPLETE, "the reply holds no answer", Fault.PROVIDER)
    elif reading.complete:
        outcome = Outcome(CallStatus.OK)
    elif broke or exhausted:
        message = f"the reply was cut short ({broke})" if broke else "the reply was cut short"
        outcome = Outcome(CallStatus.INCOMPLETE, message, Fault.PROVIDER)
    else:
        outcome = Outcome(CallStatus.INCOMPLETE, "the agent stopped reading the reply early")
    outcome.model = reading.model if isinstance(reading.model, str) else ""
    outcome.usage_is_final = reading.complete or reading.usage_is_final
    outcome.hit_token_limit, outcome.is_blank = reply.hit_token_limit, reply.is_blank
    if reply.unreadable:
        outcome.message = f"its reply could not be read ({reply.unreadable})"
    else:
        outcome.usage = reply.usage
    return outcome


def _failure(fault: Fault | None, message: str, *, may_be_billed: bool) -> Outcome:
    assert fault is not None
    status = _STATUSES.get(fault, CallStatus.REFUSED)
    return Outcome(status, message.removesuffix(": "), fault, may_be_billed)


_REPLAYED_HEADER = re.compile(r"content-type|x-amzn-bedrock-.*|(x-|x-amzn-)?request-?id")
_is_replayed = lru_cache(maxsize=1024)(_REPLAYED_HEADER.fullmatch)


class Recording(NamedTuple):
    """A reply that can be played to an agent in place of the network."""

    status: int
    headers: dict[str, str]
    body: bytes
    model: str
    usage: Usage | None
    sent_at: float
    latency_s: float
    awaited_s: float  # The part of `latency_s` that the agent did not spend on chunks it had.
    first_token_s: float | None
    # A store written by version 0.1 lacks this field. None tells the cache to read the body again.
    hit_token_limit: bool | None = None
    is_blank: bool = False

    @classmethod
    def of(cls, reply: Reply, outcome: Outcome, awaited_s: float) -> "Recording":
        """Return the recording of a reply, with only the headers that a replay needs."""
        headers = {name: value for name, value in reply.headers.items() if _is_replayed(name)}
        return cls(reply.status, headers, reply.body, awaited_s=awaited_s, **_kept_of(outcome))

    def outcome(self) -> Outcome:
        """Return the outcome of a call that this recording answers."""
        return Outcome(CallStatus.OK, usage_is_final=True, replayed=True, **_kept_of(self))


_KEPT = {each.name for each in fields(Outcome)}.intersection(Recording._fields) - {"status"}


def _kept_of(source: Outcome | Recording) -> dict[str, Any]:
    """Return the fields that an outcome and a recording share."""
    return {name: getattr(source, name) for name in _KEPT}
