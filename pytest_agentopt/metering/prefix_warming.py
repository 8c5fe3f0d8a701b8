"""Lets one call put a long prefix in the provider's prompt cache before others send it too."""

import threading
from bisect import bisect_left
from dataclasses import dataclass

from pytest_agentopt.core import real_time
from pytest_agentopt.core.calls import Prefixes
from pytest_agentopt.metering.cache.prompt_prefixes import CACHEABLE_CHARS, chars_within

# A provider has cached a prompt by the time it begins to answer, which only a stream shows.
_LONGEST_WAIT_S = 3.0
_MOST_MARKS = 50_000


@dataclass(slots=True, eq=False)
class FirstSend:
    trial: object
    new_from: int  # Where the part that no call had sent begins.
    warm_at: float

    def answered(self) -> None:
        self.warm_at, self.trial = 0.0, None


class Warming:
    def __init__(self) -> None:
        self._first: dict[int, FirstSend] = {}
        self._lock = threading.RLock()

    def claim(self, prefixes: Prefixes, trial: object) -> FirstSend | None:
        """None while another trial's call is the first to send much of this prompt."""
        marks, now = prefixes.marks, real_time.monotonic()
        with self._lock:
            sent = bisect_left(marks, True, key=lambda mark: mark not in self._first)
            firsts = dict.fromkeys(map(self._first.get, marks[:sent]))
            cold = next((each for each in firsts if each and each.warm_at > now), None)
            shared = chars_within(prefixes, sent)
            if cold and cold.trial is not trial and shared - cold.new_from >= CACHEABLE_CHARS:
                return None
            if len(self._first) > _MOST_MARKS:
                self._first.clear()
            own = FirstSend(trial, shared, now + _LONGEST_WAIT_S)
            self._first.update(dict.fromkeys(marks[sent:], own))
            return own
