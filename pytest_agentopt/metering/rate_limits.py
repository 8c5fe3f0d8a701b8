"""Decides when a call must wait: for a limit on calls in flight, a back-off or a prompt cache."""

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

THROTTLING = (429, 503, 529)  # These HTTP statuses ask the client to slow down.

# The pauses are short, because the SDK and the round both pause too, and because one model's 429s
# hold up every model on its host.
_FIRST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 0.25
_LONGEST_RETRY_AFTER_S = 120.0
_GEMINI_DELAY = re.compile(rb'"retryDelay":\s*"([\d.]+)s"')
# A provider has cached a prompt by the time it begins to answer, which only a stream shows.
_LONGEST_WAIT_S = 3.0
_MOST_MARKS = 50_000  # Past this many, `Warming` forgets every prefix, to bound its memory.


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
        """Take a place under all of these names or under none, and return whether it got them."""
        with self._lock:
            if any(self._open[name] >= self.limits[name] for name in names):
                return False
            self._open.update(names)
            return True

    def release(self, names: Sequence[str]) -> None:
        with self._lock:
            self._open.subtract(names)


class Backoff:
    """Holds back every call to a host that has asked the client to slow down."""

    def __init__(self) -> None:
        self._until: dict[str, float] = {}
        self._pause: dict[str, float] = {}
        self._lock = threading.RLock()

    def remaining_s(self, host: str) -> float:
        return self._until.get(host, 0.0) - real_time.monotonic()

    def throttled(self, host: str, retry_after_s: float | None) -> float:
        """Hold this host's calls back, and return for how many seconds.

        The pause is what the provider asked for. Otherwise it doubles until a call is served.
        """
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
    """Return the seconds that a reply asks the client to wait, or None if it does not say."""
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
    """The first call to send a part of a prompt, which puts that part in the provider's cache."""

    trial: object
    new_from: int  # The part that no call had sent begins at this character.
    warm_at: float  # Other calls stop waiting for it at this monotonic time.

    def answered(self) -> None:
        self.warm_at, self.trial = 0.0, None


class Warming:
    """Lets one call put a long prefix in the provider's cache before others send it too."""

    def __init__(self) -> None:
        self._first: dict[int, FirstSend] = {}
        self._lock = threading.RLock()

    def claim(self, prefixes: Prefixes, trial: object) -> FirstSend | None:
        """Note that this prompt is being sent, or return None if it should wait.

        It should wait while another trial's call is the first to send a long part of it.
        """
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
