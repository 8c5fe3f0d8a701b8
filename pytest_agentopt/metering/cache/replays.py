"""Finds the stored reply that may stand for a call, or explains why there is none."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from pytest_agentopt.metering.cache.prefixes import Parts
from pytest_agentopt.metering.cache.request_key import Fingerprint
from pytest_agentopt.metering.cache.responses import Cache
from pytest_agentopt.wire.formats.registry import Recognised
from pytest_agentopt.wire.outcome import Recording, outcome_of
from pytest_agentopt.wire.reply import Reply

# A provider says this when a request refers to something that it no longer holds.
_GONE = re.compile(
    r"not[_ ](be )?found|no such|not exist|expired|no longer|not be (verified|decrypted)"
    r"|invalid .?(thought.)?signature",
    re.I,
)
# These fields of a request may quote an id from an earlier reply.
_ID = re.compile(
    rb'"(?:previous_response_id|\w*file_id|container(?:_id)?|id|\w*ignature|encrypted_content)"'
    rb':\s*("[^"]{4,}")'
)
_MOST_CHANGES_NAMED = 5
# These parts of an outline say where a request goes.
_ADDRESS = ("model", "the base URL", "the endpoint")
# These values often change from run to run, and so cause misses.
_USUAL_SUSPECTS = {
    "a UUID": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "a time": r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*",
    "a made-up id": r"\b[0-9a-f]{16,}\b",
    "a Unix time": r"\b1\d{9,18}(\.\d+)?\b",
    "a date": r"\d{4}-\d\d-\d\d",
}
Outline = Mapping[str, str]


@dataclass
class Replays:
    """The stored replies that one trial has made or used."""

    cache: Cache
    sample: str
    seconds: float | None  # This is the trial's time limit.
    # This has each replayed body by its key.
    _replayed: dict[bytes, bytes] = field(default_factory=dict)
    _slowest: tuple[float, bytes] | None = None

    @cached_property
    def were_stored(self) -> bool:
        """Return whether earlier runs stored any reply for this trial's sample."""
        return self.cache.had(self.sample)

    def find(
        self, key: bytes, found: Recognised, parts: Parts, occurrence: int
    ) -> Recording | None:
        """Return the reply to replay for this call, or None. This may raise `StoreError`.

        A reply is passed over if its model is retired, or if it took longer than the trial's limit.
        Rows that release 0.1 stored lack `hit_token_limit`, and may be under another key.
        """
        if self.cache.is_retired(found.request.host, found.model):
            return None
        recording = self.cache.get(key)
        if recording is None and self.were_stored:
            former = Fingerprint.as_first_stored(found.request, found.model, parts)
            if former and (former_key := former.key(self.sample, occurrence)) != key:
                key = former_key
                recording = self.cache.get(key)
                if recording and recording.hit_token_limit is not None:
                    return None
        if recording and recording.hit_token_limit is None:
            recording = _read_again(recording, found)
        if recording is None or (self.seconds and recording.awaited_s > self.seconds):
            return None
        self._replayed[key] = recording.body
        self.note(key, recording.awaited_s)
        return recording

    def note(self, key: bytes, seconds: float) -> None:
        """Note how long a reply took, for `forget_slowest`."""
        self._slowest = max(self._slowest or (seconds, key), (seconds, key))

    def forget_slowest(self) -> None:
        """Remove the trial's slowest reply from the store, after the trial has timed out.

        Otherwise one slow spell at the provider would put this trial past its limit in every run.
        """
        if self._slowest:
            self.cache.forget(self._slowest[1])

    def forget_if_stale(self, request: bytes, rejection: str) -> bool:
        """Forget the trial's replays if one gave the request an expired id, and return whether so.

        Each reply of a conversation may rest on the one before, so all of them go.
        """
        if not self._replayed or not _GONE.search(rejection):
            return False
        bodies = b"".join(self._replayed.values())
        ids = {found[1] for found in _ID.finditer(request)}
        named = [each for each in ids if each[1:-1].decode(errors="replace") in rejection]
        if not any(each in bodies for each in named or ids):
            return False
        for key in list(self._replayed):
            self.cache.forget(key)
        return True

    def why_none(self, fingerprint: Fingerprint, parts: Parts) -> str:
        """Return why the store has no reply for this request."""
        if self.cache.is_empty():
            return f"the store in {self.cache.directory} is empty or missing"
        stored = self.cache.earlier_outlines(self.sample)
        changes = _changes_from_nearest(fingerprint.outline, stored)
        if changes is None:
            return "nothing is stored for this datapoint and repeat"
        if not changes:
            return "its reply was not fit to replay, or the agent made this request more often"
        return f"it differs from the nearest stored request in {_describe(changes, parts)}"

    def what_changed(self, fingerprint: Fingerprint, parts: Parts) -> str:
        """Return how this request differs from an earlier run's to the same model, or ""."""
        new = fingerprint.outline
        earlier = self.cache.earlier_outlines(self.sample)
        stored = [old for old in earlier if all(old.get(name) == new[name] for name in _ADDRESS)]
        changes = _changes_from_nearest(new, stored)
        return _describe(changes, parts) if changes else ""


def _changes_from_nearest(new: Outline, stored: Iterable[Outline]) -> list[str] | None:
    """Return the parts that differ from the nearest stored request, or None if there is none."""
    changes = (
        [name for name in {**new, **old} if new.get(name) != old.get(name)] for old in stored
    )
    return min(changes, key=lambda names: (len(names), "model" in names), default=None)


def _describe(changes: list[str], parts: Parts) -> str:
    """Name the parts that changed, without quoting the request, which may be private."""
    more = ", ..." if len(changes) > _MOST_CHANGES_NAMED else ""
    named = ", ".join(changes[:_MOST_CHANGES_NAMED]) + more
    text = "".join(
        text for each in parts.values() for name, text in each.items() if name in changes
    )
    for what, pattern in _USUAL_SUSPECTS.items():
        if re.search(pattern, text):
            return f'{named}, which holds {what} (to ignore it: cache_ignore=[r"{pattern}"])'
    return named


def _read_again(recording: Recording, found: Recognised) -> Recording | None:
    """Complete a row that release 0.1 stored, or return None if it is not fit to replay.

    Those rows include empty replies, and some have only a part of what was billed.
    """
    reply = Reply(found.format, recording.status, recording.headers)
    reply.feed(recording.body)
    reply.end()
    outcome = outcome_of(reply, None, exhausted=True)
    if reply.reading.error or reply.is_empty:
        return None
    # A stream is stored without the usage that we asked for.
    usage = outcome.usage or recording.usage
    return recording._replace(
        usage=usage, hit_token_limit=outcome.hit_token_limit, is_blank=outcome.is_blank
    )
