"""Keeps one trial's requests and replies in memory, so that it can be run again for nothing."""

import threading
from typing import NamedTuple

from pytest_agentopt.core.parting import MADE_UP
from pytest_agentopt.metering.cache.prefixes import Parts
from pytest_agentopt.metering.cache.request_key import digest
from pytest_agentopt.wire.outcome import Recording


class Taped(NamedTuple):
    """One request, named by its digest, and the reply that it got."""

    request: str
    model: str
    parts: Parts
    recording: Recording


class Playback:
    """Answers a trial's calls from a tape, using each reply once."""

    def __init__(self, tape: list[Taped]) -> None:
        # This is a digest of the first request that the tape lacks.
        self.first_miss: str | None = None
        # This turns false if a reply quotes a made-up value that has since changed.
        self.is_faithful = True
        self._tape = tape
        self._left = list(tape)
        self._lock = threading.Lock()

    def find(self, request: str, model: str, parts: Parts) -> Recording | None:
        with self._lock:
            found = next((each for each in self._left if each.request == request), None)
            found = found or self._find_alike(model, parts)
            if found:
                self._left.remove(found)
            return found.recording if found else None

    def _find_alike(self, model: str, parts: Parts) -> Taped | None:
        """Return a taped call that differs from this one only in made-up values, such as ids."""
        text = ascii(parts)
        shape = MADE_UP.sub("", text)
        for each in self._left:
            if each.model == model and MADE_UP.sub("", old := ascii(each.parts)) == shape:
                changed = set(MADE_UP.findall(old)).difference(MADE_UP.findall(text))
                replies = b"".join(taped.recording.body for taped in self._tape)
                self.is_faithful &= not any(value.encode() in replies for value in changed)
                return each
        self.first_miss = self.first_miss or digest([model, shape])
        return None
