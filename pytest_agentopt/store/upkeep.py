"""Measures and prunes the store, for the `agentopt store` command."""

import math
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from pytest_agentopt.core import real_time
from pytest_agentopt.store.database import FILE_NAME, Database
from pytest_agentopt.store.runs import keep_newest_runs

_DAY_S = 86400
# This SQL estimates a reply's size, with 100 bytes for its other columns.
_ROW_BYTES = "length(body) + length(outline) + length(facts) + 100"
_PAGE_SLACK = 0.9  # Pruning aims below the limit, because SQLite's pages are never quite full.


class Size(NamedTuple):
    """How many replies and trials the store holds, and its size on disk."""

    responses: int
    trials: int
    bytes: int


def size_of(directory: Path) -> Size:
    with closing(Database(directory)) as database:
        rows = database.read("SELECT (SELECT count(*) FROM responses), count(*) FROM trials")
    responses, trials = rows[0] if rows else (0, 0)
    files = directory.glob(f"{FILE_NAME}*")
    return Size(responses, trials, sum(each.stat().st_size for each in files))


def prune(directory: Path, *, days: float | None = None, max_bytes: int | None = None) -> None:
    """Remove what has not been used for `days`, then the least recently used past `max_bytes`."""
    if not (directory / FILE_NAME).exists():
        return
    with closing(Database(directory)) as database:
        if days is not None:
            cutoff = real_time.timestamp() - days * _DAY_S
            database.write("DELETE FROM responses WHERE used_at <= ?", (cutoff,))
            database.write("DELETE FROM trials WHERE stored_at <= ?", (cutoff,))
            keep_newest_runs(database, math.inf, since=cutoff)
        size = _compact(database)
        while max_bytes is not None and size > max_bytes:
            if not _drop_oldest(database, keep=_PAGE_SLACK * max_bytes / size):
                break
            size = _compact(database)


def _drop_oldest(database: Database, keep: float) -> int:
    """Keep only the newest share `keep` of each table, and return how many rows were removed."""
    responses = database.write(
        f"""DELETE FROM responses WHERE rowid IN (
            SELECT id FROM (
                SELECT rowid AS id,
                    sum({_ROW_BYTES}) OVER (ORDER BY used_at DESC, rowid DESC) AS newer
                FROM responses
            ) WHERE newer > ? * (SELECT sum({_ROW_BYTES}) FROM responses)
        )""",
        (keep,),
    )
    trials = database.write(
        """DELETE FROM trials WHERE stored_at <= (
            SELECT stored_at FROM trials ORDER BY stored_at DESC
            LIMIT 1 OFFSET (SELECT CAST(? * count(*) AS INTEGER) FROM trials)
        )""",
        (keep,),
    )
    has_runs = database.has_table("runs")
    [(history,)] = database.read("SELECT total(bytes) FROM runs") if has_runs else [(0,)]
    return responses + trials + keep_newest_runs(database, keep * history)


def _compact(database: Database) -> int:
    """Give the free pages back to the disk, and return the store's size in bytes."""
    database.write("VACUUM")
    database.read("PRAGMA wal_checkpoint(TRUNCATE)")
    ((size,),) = database.read(
        "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    )
    return int(size)
