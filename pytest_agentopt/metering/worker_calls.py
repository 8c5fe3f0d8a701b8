"""Counts the model calls that `multiprocessing` workers make, which the meter cannot price.

A worker adds a byte to a file for each. A trial during which that file grew has an unknown cost.
"""

import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path


class WorkerCalls:
    """The file in which workers count their calls."""

    def __init__(self) -> None:
        self.path_so_far = ""  # There is no file until an agent uses another process.
        self._lock = threading.Lock()

    @property
    def path(self) -> str:
        """Return the file's path, and make the file if there is none yet."""
        with self._lock:
            if not self.path_so_far:
                handle, self.path_so_far = tempfile.mkstemp(prefix="agentopt-worker-calls-")
                os.close(handle)
            return self.path_so_far

    @property
    def count(self) -> int:
        return Path(self.path_so_far).stat().st_size if self.path_so_far else 0

    def close(self) -> None:
        path, self.path_so_far = self.path_so_far, ""
        with suppress(OSError):
            Path(path).unlink()


def count_a_call(path: str) -> None:
    """Count one call, from inside a worker. If the file has gone, the run is over."""
    with suppress(OSError), os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "ab") as file:
        file.write(b".")
