"""Decides whether a request has been paid for already, or is being paid for right now."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pytest_agentopt.core import real_time
from pytest_agentopt.metering.cache.request_key import Fingerprint, digest
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.store.database import StoreError
from pytest_agentopt.store.request_locks import Flights
from pytest_agentopt.store.responses import ResponseStore
from pytest_agentopt.wire.formats.base import Usage

if TYPE_CHECKING:
    from pytest_agentopt.metering.exchange.exchange import Exchange

MODES = ("on", "off", "refresh", "only")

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


class Cache:
    """Raises `StoreError`."""

    def __init__(self, directory: Path | None, mode: str) -> None:
        if mode not in MODES:
            raise AgentoptError(unknown_name("cache mode", mode, MODES))
        self.mode = mode
        self.directory = directory
        self._since = real_time.timestamp() if mode == "refresh" else 0.0
        self._responses = ResponseStore(directory, only_reads=mode == "only")
        self._flights = Flights(directory)
        self._leaders: dict[bytes, Exchange] = {}
        self._lock = threading.RLock()

    def get(self, key: bytes) -> Recording | None:
        found = self._responses.get(key, self._since)
        if found is None:
            return None
        facts, body = found
        others = tuple((model, Usage(*usage)) for model, *usage in facts.get("others", ()))
        if facts["usage"]:
            counts, context, cost_usd = facts["usage"]
            facts["usage"] = Usage(counts, context, cost_usd, others)
        # A later release may store more facts than this one knows.
        return Recording(body=body, **{k: v for k, v in facts.items() if k in Recording._fields})

    def put(self, key: bytes, sample: str, fingerprint: Fingerprint, recording: Recording) -> None:
        facts = recording._asdict()
        del facts["body"]
        usage = recording.usage
        facts["usage"] = usage and [usage.counts, usage.context, usage.cost_usd]
        if usage and usage.others:
            facts["others"] = [[model, each.counts, each.context] for model, each in usage.others]
        self._responses.put(key, digest(sample), fingerprint.outline, facts, recording.body)

    def forget(self, key: bytes) -> None:
        if self.mode != "only":
            self._responses.delete(key)

    def is_retired(self, host: str, model: str) -> bool:
        """Its stored replies are then no evidence that it works."""
        return bool(self._retired) and digest([host, model]) in self._retired

    def set_retired(self, host: str, model: str, is_retired: bool) -> None:
        with suppress(StoreError):  # The next reply to be kept will say what is wrong.
            if self.mode != "off" and is_retired != self.is_retired(host, model):
                self._retired ^= {name := digest([host, model])}
                self._responses.set_retired(name, is_retired)

    @cached_property
    def _retired(self) -> set[str]:
        return self._responses.retired()

    def claim(self, key: bytes, exchange: Exchange) -> bool:
        """Makes `exchange` the one to pay for this request, unless another already is."""
        with self._lock:
            if key in self._leaders or not self._flights.claim(key):
                return False
            self._leaders[key] = exchange
            return True

    def leader(self, key: bytes) -> Exchange | None:
        return self._leaders.get(key)

    def release(self, key: bytes, exchange: Exchange) -> None:
        with self._lock:
            if self._leaders.get(key) is exchange:
                del self._leaders[key]
                self._flights.release(key)

    def is_empty(self) -> bool:
        return self._responses.is_empty()

    def had(self, sample: str) -> bool:
        """Whether earlier runs stored replies for this sample, that this one may replay."""
        rows = self._earlier_rows
        return bool(rows) and digest(sample) in rows

    def earlier_outlines(self, sample: str) -> list[dict[str, str]]:
        return self._responses.outlines(self._earlier_rows.get(digest(sample), ""))

    def close(self) -> None:
        self._responses.close()
        self._flights.close()

    @cached_property
    def _earlier_rows(self) -> dict[str, str]:
        """Read at the first miss, so before this run has stored any."""
        return {} if self._since else self._responses.rows_by_sample()


def replayed_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if _is_replayed(name)}
