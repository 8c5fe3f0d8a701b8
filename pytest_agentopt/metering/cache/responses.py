"""Reads and writes the replies that this run may replay, by the key of their request."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pytest_agentopt.core import real_time
from pytest_agentopt.metering.cache.request_key import Fingerprint, digest
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.store.database import StoreError
from pytest_agentopt.store.request_locks import RequestLocks
from pytest_agentopt.store.responses import ResponseStore
from pytest_agentopt.wire.formats.base import Usage
from pytest_agentopt.wire.outcome import Recording

CACHE_MODES = ("on", "off", "refresh", "only")


class Cache:
    """The stored replies, as one of `CACHE_MODES` shows them. Methods may raise `StoreError`."""

    def __init__(self, directory: Path | None, mode: str) -> None:
        if mode not in CACHE_MODES:
            raise AgentoptError(unknown_name("cache mode", mode, CACHE_MODES))
        self.mode = mode
        self.directory = directory
        # A refresh replays only what this run has stored.
        self._since = real_time.timestamp() if mode == "refresh" else 0.0
        self._responses = ResponseStore(directory, only_reads=mode == "only")
        self.locks = RequestLocks(directory)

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
            with suppress(StoreError):  # The next write will say what is wrong with the store.
                self._responses.delete(key)

    def is_retired(self, host: str, model: str) -> bool:
        """Return whether the host has said that it has no such model.

        The model's stored replies are then no evidence that it works.
        """
        return bool(self._retired) and digest([host, model]) in self._retired

    def set_retired(self, host: str, model: str, is_retired: bool) -> None:
        with suppress(StoreError):  # The next reply to be kept will say what is wrong.
            if self.mode != "off" and is_retired != self.is_retired(host, model):
                self._retired ^= {name := digest([host, model])}
                self._responses.set_retired(name, is_retired)

    @cached_property
    def _retired(self) -> set[str]:
        return self._responses.retired()

    def is_empty(self) -> bool:
        return self._responses.is_empty()

    def had(self, sample: str) -> bool:
        """Return whether earlier runs stored replies for this sample that this run may replay."""
        rows = self._earlier_rows
        return bool(rows) and digest(sample) in rows

    def earlier_outlines(self, sample: str) -> list[dict[str, str]]:
        return self._responses.outlines(self._earlier_rows.get(digest(sample), ""))

    def close(self) -> None:
        self._responses.close()
        self.locks.close()

    @cached_property
    def _earlier_rows(self) -> dict[str, str]:
        """Return each sample's rows. This is read at the first miss, before the run stores any."""
        return {} if self._since else self._responses.rows_by_sample()
