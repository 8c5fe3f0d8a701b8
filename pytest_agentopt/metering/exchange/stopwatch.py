"""Times one live call: the time that the agent waits for it, and the time it leaves it unread."""

from collections.abc import Callable

from pytest_agentopt.core import real_time
from pytest_agentopt.core.real_time import perf_counter


class Stopwatch:
    """Splits a call's latency into waiting for the provider and waiting for the agent to read.

    Unread time is measured by `trial_time`, so that a wait in another of our queues is left out.
    """

    def __init__(self, trial_time: Callable[[], float]) -> None:
        self.sent_at = 0.0
        self.awaited_s = 0.0
        self.first_token_s: float | None = None
        self._trial_time = trial_time
        self._unread_s = 0.0
        self._awaited_since: float | None = None
        # This has the real time and the trial's time.
        self._unread_since: tuple[float, float] | None = None

    @property
    def latency_s(self) -> float:
        since = self._awaited_since
        return self.awaited_s + self._unread_s + (0.0 if since is None else perf_counter() - since)

    @property
    def unread_for_s(self) -> float | None:
        """Return how long the agent has left the reply unread, or None if it is not its turn."""
        unread = self._unread_since
        return unread and perf_counter() - unread[0]

    def start(self) -> None:
        self.sent_at, self._awaited_since = real_time.timestamp(), perf_counter()

    def discount(self, seconds: float) -> None:
        """Leave `seconds` of local work, such as an import, out of the present wait."""
        if self._awaited_since:
            self._awaited_since = min(self._awaited_since + seconds, perf_counter())

    def first_token(self) -> None:
        if self.first_token_s is None:
            self.first_token_s = self.latency_s

    def hand_over(self) -> None:
        """Note that the agent has been given a part of the reply."""
        self.stop()
        self._unread_since = perf_counter(), self._trial_time()

    def await_more(self) -> None:
        """Note that the agent has asked for the next part of the reply."""
        if unread := self._unread_since:
            self._unread_s += max(0.0, self._trial_time() - unread[1])
            self._unread_since, self._awaited_since = None, perf_counter()

    def stop(self) -> None:
        if since := self._awaited_since:
            self.awaited_s += perf_counter() - since
        self._awaited_since = self._unread_since = None
