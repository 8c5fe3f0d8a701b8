"""What makes a call wait its turn: limits on calls in flight, and a provider's back-off."""

import re
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime

from pytest_agentopt.core import real_time
from pytest_agentopt.runtime.errors import AgentoptError

THROTTLING = (429, 503, 529)

# Short, because the SDK and the round both pause too, and one model's 429s hold up its neighbours.
_FIRST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 0.25
_LONGEST_RETRY_AFTER_S = 120.0
_GEMINI_DELAY = re.compile(rb'"retryDelay":\s*"([\d.]+)s"')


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
