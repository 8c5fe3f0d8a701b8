"""Provides clocks that keep running while an eval freezes or moves its own.

freezegun replaces each module's references to these functions, but does not look inside a partial.
"""

import sys
import time
from datetime import UTC, datetime
from functools import partial

monotonic = partial(time.monotonic)
perf_counter = partial(time.perf_counter)
sleep = partial(time.sleep)
_wall = partial(time.time)


def timestamp() -> float:
    """Return the real time, in seconds since the epoch."""
    # time-machine changes the function itself, for everyone who holds it.
    hatch = getattr(sys.modules.get("time_machine"), "escape_hatch", None)
    return float(hatch.time.time()) if hatch and hatch.is_travelling() else _wall()


def now() -> datetime:
    return datetime.fromtimestamp(timestamp(), UTC)


def is_frozen() -> bool:
    """Return whether the monotonic clock is patched. If so, asyncio's timers may never fire."""
    return time.monotonic is not monotonic.func
