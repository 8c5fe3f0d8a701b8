"""Breaks into code that hangs on the main thread, with a timer signal."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_RING_AGAIN_S = 0.5


class Alarm:
    """An alarm does nothing where there is no SIGALRM: on Windows, or off the main thread."""

    def __init__(self) -> None:
        self._installed = False
        self._ring: Callable[[], None] | None = None

    @contextmanager
    def installed(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread() or not hasattr(
            signal, "setitimer"
        ):
            yield
            return
        previous = signal.signal(signal.SIGALRM, self._handle)
        self._installed = True
        try:
            yield
        finally:
            self._installed = False
            signal.signal(signal.SIGALRM, previous or signal.SIG_DFL)

    @contextmanager
    def set(self, seconds: float | None, ring: Callable[[], None]) -> Iterator[None]:
        """Call `ring` inside the running code after `seconds`, and again until that code ends."""
        if seconds is None or not self._installed:
            yield
            return
        self._ring = ring
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001), _RING_AGAIN_S)
        try:
            yield
        finally:
            self._ring = None
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _handle(self, number: int, frame: object) -> None:
        __tracebackhide__ = True
        if self._ring:
            self._ring()
