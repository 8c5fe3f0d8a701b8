"""Opens the store's SQLite file, which is not made until there is something to keep."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pytest_agentopt.core import real_time
from pytest_agentopt.runtime.errors import AgentoptError

FILE_NAME = "store.sqlite3"
SCHEMA_VERSION = 1
_BUSY_TIMEOUT_S = 30.0

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS responses (
    key BLOB NOT NULL UNIQUE,
    sample TEXT NOT NULL,
    stored_at REAL NOT NULL,
    used_at REAL NOT NULL,
    checksum INTEGER NOT NULL,
    outline TEXT NOT NULL,
    facts TEXT NOT NULL,
    body BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS trials (
    eval TEXT NOT NULL,
    space_key TEXT NOT NULL,
    combo TEXT NOT NULL,
    datapoint TEXT NOT NULL,
    repeat INTEGER NOT NULL,
    score REAL,
    cost_usd REAL,
    latency_s REAL,
    stored_at REAL NOT NULL,
    PRIMARY KEY (eval, space_key, combo, datapoint, repeat)
) WITHOUT ROWID;
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""


class StoreError(AgentoptError):
    """The store cannot be read or written."""


class Database:
    """A thread-safe connection to the store, whose methods raise `StoreError` on failure.

    Outside `transaction`, each write is committed at once, so a killed process loses none. Without
    a directory, the store is a temporary file that goes when it is closed. With `only_reads`, it
    can be opened in a directory that is not writable.
    """

    def __init__(self, directory: Path | None, *, only_reads: bool = False) -> None:
        self._only_reads = only_reads
        # The path is absolute, because an agent may change the working directory.
        self.path = None if directory is None else Path(directory).absolute() / FILE_NAME
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.RLock()

    def read(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        """Return the rows of a query, or no rows if the store has not been made yet."""
        with self._using():
            if self._connection is None and not (self.path and self.path.exists()):
                return []
            return self._connect().execute(sql, values).fetchall()

    def has_table(self, name: str) -> bool:
        return bool(self.read("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)))

    def write(self, sql: str, values: Sequence[object] = ()) -> int:
        """Run a statement, and return the number of rows that it changed."""
        with self._using():
            return self._connect().execute(sql, values).rowcount

    def write_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        """Run a statement for each row. Call this inside `transaction`, to commit only once."""
        with self._using():
            self._connect().executemany(sql, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the block's writes together, or roll them back if it raises."""
        with self._using(), self._connect() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    __del__ = close

    @contextmanager
    def _using(self) -> Iterator[None]:
        """Hold the lock, and turn any error of SQLite or the disk into a `StoreError`."""
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            address = str(self.path or "")
            is_frozen = self._only_reads and self.path and not os.access(self.path.parent, os.W_OK)
            if self.path and is_frozen:
                # Even a reader makes an index file (-shm) for the write-ahead log. If there is
                # none, nobody is writing, and `immutable` tells SQLite not to make one.
                has_log = Path(f"{self.path}-shm").exists()
                address = f"{self.path.as_uri()}?{'mode=ro' if has_log else 'immutable=1'}"
            elif self.path:
                _make_directory(self.path.parent)
                # It holds users' prompts. SQLite gives its log files the same permissions.
                if not self.path.exists():
                    self.path.touch(mode=0o600)
            connection = sqlite3.connect(
                address,
                timeout=_BUSY_TIMEOUT_S,
                isolation_level=None,
                check_same_thread=False,
                uri=bool(is_frozen),
            )
            try:
                self._prepare(connection)
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        """Refuse a store of a newer format, and make the tables of a new one."""
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION:
            raise StoreError(
                f"the store {self.path} has format {version}, and this pytest-agentopt reads up to "
                f"{SCHEMA_VERSION}. Upgrade it, or choose another --agentopt-dir."
            )
        if version == 0:
            _use_write_ahead_log(connection)
            connection.executescript(_SCHEMA)
        connection.execute("PRAGMA synchronous = NORMAL")

    def _explain(self, error: sqlite3.Error | OSError) -> StoreError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
            fix = "It is corrupt. Delete it to start afresh; its calls will be paid for again."
        elif name.startswith("SQLITE_BUSY"):
            fix = "Another process holds it. End that, or choose another --agentopt-dir."
        else:
            fix = (
                "Check that the disk is not full and the directory is writable, or choose another "
                "--agentopt-dir. The same command then resumes."
            )
        return StoreError(f"cannot use the store {self.path}: {error}. {fix}")


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Switch a new store to write-ahead logging, and retry while it is busy.

    SQLite does not wait for a lock here, and two runs may be making the file at once.
    """
    deadline = real_time.monotonic() + _BUSY_TIMEOUT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if (
                not error.sqlite_errorname.startswith("SQLITE_BUSY")
                or real_time.monotonic() > deadline
            ):
                raise
            real_time.sleep(0.01)


def _make_directory(directory: Path) -> None:
    """Make the store's directory, with a `.gitignore` that keeps the store out of git."""
    directory.mkdir(0o700, parents=True, exist_ok=True)
    # A directory that holds the user's files must not vanish from git.
    shared = any(not each.name.startswith(FILE_NAME) for each in directory.iterdir())
    with suppress(FileExistsError), (directory / ".gitignore").open("x", encoding="utf-8") as file:
        file.write(f"{FILE_NAME}*\n" if shared else "*\n")
