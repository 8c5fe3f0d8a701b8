"""Measures a trial's latency as production would see it.

Our own waits are left out, and a replay counts at its recorded length. The clock runs in real time,
and at the end of each call it is set to when that call would have ended.
"""

import math
import threading
from collections.abc import Callable, Iterator

from pytest_agentopt.core.real_time import perf_counter

_POLL_S = 0.005
# A replay waits this long for the trial to start a parallel call. The first applies if another
# task or thread could start one, and the second if a thread is known to be at work.
_QUIET_S = 0.03
_BUSY_QUIET_S = 0.25
_RETRY_SLACK_S = 1.0  # An SDK adds a pause of its own.


class _While:
    """Adds one to a count for the length of a `with` block, more cheaply than `contextmanager`."""

    __slots__ = ("_count",)

    def __init__(self, count: Callable[[int], None]) -> None:
        self._count = count

    def __enter__(self) -> None:
        self._count(1)

    def __exit__(self, *exception: object) -> None:
        self._count(-1)


class TrialClock:
    """One trial's clock, in seconds. Reading it takes no lock, so a signal handler may do so."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        # This is a reading, and the real time of that reading if the clock is running.
        self._shown: tuple[float, float | None] = 0.0, None
        self._reached = 0.0  # The clock is never set back past this, as something happened then.
        self._timers = 0
        self._pauses = 0
        self._calls = 0
        self._queued = 0
        self._excused_until = 0.0
        # This is the sum of past waits, and the start of the present one.
        self._waits: tuple[float, float | None] = 0.0, None
        # For each call that had to queue, this is its own time minus real time.
        self._leads: dict[object, float] = {}
        self._due: list[float] = []  # These are the times at which the waiting replays end.
        self._branches = 0
        self._held_branches = 0  # These branches are waiting for a replay.
        self._last_activity_at = 0.0  # A call or a branch last began or ended at this real time.

    @property
    def is_timing(self) -> bool:
        return self._timers > 0

    @property
    def elapsed_s(self) -> float:
        """Return the time as `now` does, but without the waits of calls that are still open."""
        excused = self._timers and perf_counter() < self._excused_until
        if self._queued or excused:
            return self._reached
        # A call that has left its queue has not yet set the clock back.
        leads = tuple(self._leads.values())
        due = max(self._reached, perf_counter() + max(leads)) if leads else math.inf
        return min(self.now(), due)

    @property
    def waited_s(self) -> float:
        past, since = self._waits
        return past if since is None else past + perf_counter() - since

    def now(self) -> float:
        moment, since = self._shown
        return moment if since is None else moment + perf_counter() - since

    def timing(self) -> _While:
        """Run the clock inside the block."""
        return _While(self._time)

    def paused(self) -> _While:
        """Stop the clock inside the block."""
        return _While(self._pause)

    def waiting(self) -> _While:
        """Count the block as time spent in one of our queues."""
        return _While(self._queue)

    def branching(self) -> _While:
        """Count the block as a branch. See `branch`."""
        return _While(self.branch)

    def excuse(self, seconds: float) -> None:
        """Note that the provider told the agent to wait. The retry will set the clock back."""
        with self._lock:
            self._waits = self._waits[0] + seconds, self._waits[1]
            until = perf_counter() + seconds + _RETRY_SLACK_S
            self._excused_until = max(self._excused_until, until)

    def begin_call(self, retry_of: float | None) -> float:
        """Return the call's start. A retry starts when its last try ended, not after the pause."""
        with self._lock:
            self._calls += 1
            self._last_activity_at = perf_counter()
            if retry_of is not None:
                self._excused_until = 0.0
                self.set(retry_of)
                return retry_of
            start = self.now()
            self._reached = max(self._reached, start)
            return start

    def send_call(self, call: object, start: float) -> None:
        """Note that a call has left our queues, so that `elapsed_s` can leave its wait out."""
        if self.now() - start > _POLL_S:
            self._leads[call] = start - perf_counter()

    def end_call(self, call: object, end: float | None) -> None:
        with self._lock:
            self._calls -= 1
            self._last_activity_at = perf_counter()
            if end is not None:
                self.set(end)
            self._leads.pop(call, None)

    def set(self, moment: float) -> None:
        """Set the clock to `moment`, or to the latest thing that has happened if that is later."""
        with self._lock:
            self._reached = max(moment, self._reached)
            self._show(self._reached)

    def rewind(self, moment: float) -> None:
        """Set the clock as `set` does, but leave an open call free to set it further back."""
        with self._lock:
            self._show(max(moment, self._reached))

    def branch(self, change: int) -> None:
        """Count the threads, pool jobs and child processes that may yet make a call."""
        with self._lock:
            self._branches += change
            self._last_activity_at = perf_counter()

    def hold_replay(self, due: float, *, in_branch: bool, has_siblings: bool) -> Iterator[float]:
        """Yield the seconds to sleep until the clock may jump to `due`, when a replay ends.

        Waiting the whole time would be exact but slow, and returning at once would make parallel
        calls look serial. So the clock jumps when nothing else in the trial seems to be going on.
        """
        with self._lock:
            self._due.append(due)
            self._held_branches += in_branch
        try:
            while (left := self._left_to_hold(due, has_siblings)) > 0:
                yield min(left, _POLL_S)
        finally:
            with self._lock:
                self._due.remove(due)
                self._held_branches -= in_branch

    def _left_to_hold(self, due: float, has_siblings: bool) -> float:
        with self._lock:
            left = due - self.now() if self._timers else 0.0
            if self._calls > len(self._due) or due > min(self._due):
                return left
            if self._branches > self._held_branches:
                quiet_s = _BUSY_QUIET_S
            else:
                quiet_s = _QUIET_S if self._branches or has_siblings else 0.0
            return min(left, self._last_activity_at + quiet_s - perf_counter())

    def _time(self, change: int) -> None:
        with self._lock:
            self._timers += change
            self._show(self.now())

    def _pause(self, change: int) -> None:
        with self._lock:
            self._pauses += change
            self._show(self.now())

    def _queue(self, change: int) -> None:
        with self._lock:
            self._queued += change
            self._waits = self.waited_s, perf_counter() if self._queued else None

    def _show(self, moment: float) -> None:
        self._shown = moment, perf_counter() if self._timers and not self._pauses else None
