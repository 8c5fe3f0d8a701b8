"""Tells the processes of one machine which requests are being paid for right now."""

import os
import sys
import tempfile
import threading
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

if sys.platform != "win32":
    import fcntl


class RequestLocks:
    """Locks one byte of an empty file for each request. The kernel frees a dead process's locks.

    Where file locks are not available, every claim succeeds, and two processes may both pay.
    """

    def __init__(self, directory: Path | None) -> None:
        # All stores share one lock file, so the directory is part of each lock's offset.
        self._salt = os.fsencode(Path(directory).resolve()) if directory else b""
        self._usable = directory is not None
        self._descriptor: int | None = None
        self._lock = threading.RLock()

    def claim(self, key: bytes) -> bool:
        """Try to lock this request. Return False only if another process holds it."""
        if sys.platform == "win32" or not self._usable:
            return True
        with self._lock:
            try:
                if self._descriptor is None:
                    # The file is not in the store's directory, because a run that stores nothing
                    # must not make that directory.
                    path = Path(tempfile.gettempdir(), f"agentopt-{os.getuid()}.lock")
                    self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self._offset(key))
            except OSError as error:
                held_elsewhere = isinstance(error, BlockingIOError | PermissionError)
                self._usable = held_elsewhere and self._descriptor is not None
                return not self._usable
        return True

    def release(self, key: bytes) -> None:
        with self._lock, suppress(OSError):
            if sys.platform != "win32" and self._descriptor is not None:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, self._offset(key))

    def close(self) -> None:
        with self._lock:
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None

    def _offset(self, key: bytes) -> int:
        return int.from_bytes(blake2b(self._salt + key, digest_size=7).digest())
