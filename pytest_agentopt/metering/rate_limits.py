"""What makes a call wait: a limit on calls in flight, a back-off, or a cold prompt cache."""

import re
import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from pytest_agentopt.core import real_time
from pytest_agentopt.core.calls import Prefixes
from pytest_agentopt.metering.cache.prefixes import CACHEABLE_CHARS, chars_within
from pytest_agentopt.runtime.errors import AgentoptError

THROTTLING = (429, 503, 529)

# Short, because the SDK and the round both pause too, and one model's 429s hold up its neighbours.
_FIRST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 0.25
_LONGEST_RETRY_AFTER_S = 120.0
_GEMINI_DELAY = re.compile(rb'"retryDelay":\s*"([\d.]+)s"')
# A provider has cached a prompt by the time it begins to answer, which only a stream shows.
_LONGEST_WAIT_S = 3.0
_MOST_MARKS = 50_000


class InFlight:
    """Counts open calls under each limited name: a provider, a host or a model."""

    def __init__(self, limits: Mapping[str, int]) -> None:
        for name, limit in limits.items():
            if not isinstance(limit, int) or limit < 1:
                raise AgentoptError(
                    f"the limit on calls in flight for {name!r} must be a whole number, "
                    f"1 or more, not {limit!r}"
                )
        self.limits = dict(limits)
        self._open: Counter[str] = Counter()
        self._lock = threading.RLock()

    def acquire(self, names: Sequence[str]) -> bool:
        """Takes a place under all of these keys of `limits`, or under none. Does not wait."""
        with self._lock:
            if any(self._open[name] >= self.limits[name] for name in names):
                return False
            self._open.update(names)
            return True

    def release(self, names: Sequence[str]) -> None:
        with self._lock:
            self._open.subtract(names)


class Backoff:
    """Holds back every call to a host that has asked for less."""

    def __init__(self) -> None:
        self._until: dict[str, float] = {}
        self._pause: dict[str, float] = {}
        self._lock = threading.RLock()

    def remaining_s(self, host: str) -> float:
        return self._until.get(host, 0.0) - real_time.monotonic()

    def throttled(self, host: str, retry_after_s: float | None) -> float:
        """Returns the pause."""
        with self._lock:
            pause = self._pause.get(host, _FIRST_PAUSE_S)
            self._pause[host] = min(2 * pause, _LONGEST_PAUSE_S)
            if retry_after_s is not None:
                pause = min(retry_after_s, _LONGEST_RETRY_AFTER_S)
            self._until[host] = max(self._until.get(host, 0.0), real_time.monotonic() + pause)
            return pause

    def served(self, host: str) -> None:
        self._pause.pop(host, None)


def retry_after_s(headers: Mapping[str, str], body: bytes) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(
            0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - real_time.timestamp()
        )
    delay = _GEMINI_DELAY.search(body)
    return float(delay[1]) if delay else None


@dataclass(slots=True, eq=False)
class FirstSend:
    trial: object
    new_from: int  # Where the part that no call had sent begins.
    warm_at: float

    def answered(self) -> None:
        self.warm_at, self.trial = 0.0, None


class Warming:
    """Lets one call put a long prefix in the provider's cache before others send it too."""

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
