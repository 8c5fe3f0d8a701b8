"""Answers a trial that is run again as it was answered before, though it makes up new ids."""

import threading
from collections.abc import Sequence

from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.parting import MADE_UP, shape_of, spoken
from pytest_agentopt.metering.cache.responses import Cache
from pytest_agentopt.wire.formats.transcript import Message
from pytest_agentopt.wire.outcome import Recording


class Reproduction:
    """Matches a rerun's requests to the calls of a past trial, ignoring made-up ids."""

    def __init__(self, earlier: Sequence[Call]) -> None:
        self._left = [call for call in earlier if call.key and call.conversation]
        self._renamed: dict[str, str] = {}  # This maps each old id to the new one.
        self._lock = threading.Lock()

    def find(
        self, cache: Cache, model: str, fields: object, messages: Sequence[Message]
    ) -> Recording | None:
        """Return the reply to the first unused call like this one. This may raise `StoreError`."""
        shape = shape_of(messages)
        with self._lock:
            for at, call in enumerate(self._left):
                assert call.conversation
                before = call.conversation.messages
                if (call.model, call.fields) == (model, fields) and shape_of(before) == shape:
                    del self._left[at]
                    pairs = zip(_made_up(before), _made_up(messages), strict=False)
                    self._renamed |= {old: new for old, new in pairs if old != new}
                    recording = cache.get(call.key)
                    return recording and self._with_new_ids(recording)
        return None

    def _with_new_ids(self, recording: Recording) -> Recording:
        """Put the new ids in a reply, because a model may quote an id back, as in a tool call."""
        if "amazon.eventstream" in recording.headers.get("content-type", ""):
            return recording  # Its frames have checksums.
        body = recording.body
        for old, new in self._renamed.items():
            body = body.replace(old.encode(), new.encode())
        return recording._replace(body=body)


def _made_up(messages: Sequence[Message]) -> list[str]:
    return [found for each in messages for found in MADE_UP.findall(spoken(each))]
