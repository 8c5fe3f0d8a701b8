"""A reply that can be played to an agent in place of the network."""

import re
from functools import lru_cache
from typing import NamedTuple

from pytest_agentopt.wire.formats.base import Usage
from pytest_agentopt.wire.outcome import CallStatus, Outcome
from pytest_agentopt.wire.reply import Reply

_REPLAYED_HEADER = re.compile(r"content-type|x-amzn-bedrock-.*|(x-|x-amzn-)?request-?id")
_is_replayed = lru_cache(maxsize=1024)(_REPLAYED_HEADER.fullmatch)


class Recording(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes
    model: str
    usage: Usage | None
    sent_at: float
    latency_s: float
    awaited_s: float  # The part of `latency_s` that the agent did not spend on chunks it had.
    first_token_s: float | None
    hit_token_limit: bool | None = None  # None in one of version 0.1, which is read again.
    is_blank: bool = False

    @classmethod
    def of(cls, reply: Reply, outcome: Outcome, awaited_s: float) -> "Recording":
        headers = {name: value for name, value in reply.headers.items() if _is_replayed(name)}
        return cls(
            reply.status,
            headers,
            reply.body,
            outcome.model,
            outcome.usage,
            outcome.sent_at,
            outcome.latency_s,
            awaited_s,
            outcome.first_token_s,
            outcome.hit_token_limit,
            outcome.is_blank,
        )

    def outcome(self) -> Outcome:
        return Outcome(
            CallStatus.OK,
            model=self.model,
            usage=self.usage,
            usage_is_final=True,
            hit_token_limit=bool(self.hit_token_limit),
            is_blank=self.is_blank,
            sent_at=self.sent_at,
            latency_s=self.latency_s,
            first_token_s=self.first_token_s,
            replayed=True,
        )
