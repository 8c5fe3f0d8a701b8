"""Stores the replies that were paid for, each under the key of its request."""

import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pytest_agentopt.core import real_time
from pytest_agentopt.store.database import Database, StoreError

_USE_NOTED_EVERY_S = 3600  # Pruning goes by days, so most replays need not write.
_MOST_OUTLINES = 2000
# This table is made on first use, so that every release can share one store.
_RETIRED_TABLE = "CREATE TABLE IF NOT EXISTS retired (model TEXT PRIMARY KEY)"


class ResponseStore(Database):
    """The table of replies, and the table of models that their providers have retired."""

    def get(self, key: bytes, since: float = 0.0) -> tuple[dict[str, Any], bytes] | None:
        """Return a reply's facts and body, if it was stored at or after `since`.

        A row whose checksum is wrong counts as missing.
        """
        rows = self.read(
            "SELECT used_at, checksum, CAST(facts AS BLOB), CAST(body AS BLOB) FROM responses"
            " WHERE key = ? AND stored_at >= ?",
            (key, since),
        )
        if not rows:
            return None
        used_at, checksum, facts, body = rows[0]
        if checksum != _checksum(facts, body):
            return None
        now = real_time.timestamp()
        if now - used_at > _USE_NOTED_EVERY_S:
            with suppress(StoreError):  # A full disk is no reason to refuse a replay.
                self.write("UPDATE responses SET used_at = ? WHERE key = ?", (now, key))
        return json.loads(facts), body

    def put(
        self,
        key: bytes,
        sample: str,
        outline: Mapping[str, str],
        facts: Mapping[str, Any],
        body: bytes,
    ) -> None:
        text = json.dumps(facts)
        now = real_time.timestamp()
        row = key, sample, now, now, _checksum(text.encode(), body), json.dumps(outline), text, body
        self.write("INSERT OR REPLACE INTO responses VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def delete(self, key: bytes) -> None:
        self.write("DELETE FROM responses WHERE key = ?", (key,))

    def rows_by_sample(self) -> dict[str, str]:
        """Return each sample's row ids, joined by commas as `outlines` takes them.

        This reads the whole table, because the samples have no index.
        """
        sql = "SELECT sample, group_concat(rowid) FROM responses GROUP BY sample"
        return dict(self.read(sql))

    def outlines(self, rows: str) -> list[dict[str, str]]:
        """Return the outlines of the requests in these rows, newest first."""
        found = self.read(
            "SELECT outline FROM responses WHERE rowid IN (SELECT value FROM json_each(?))"
            " ORDER BY rowid DESC LIMIT ?",
            (f"[{rows}]", _MOST_OUTLINES),
        )
        return [json.loads(outline) for (outline,) in found]

    def retired(self) -> set[str]:
        if not self.has_table("retired"):
            return set()
        return {model for (model,) in self.read("SELECT model FROM retired")}

    def set_retired(self, model: str, is_retired: bool) -> None:
        self.write(_RETIRED_TABLE)
        add, remove = "REPLACE INTO retired VALUES (?)", "DELETE FROM retired WHERE model = ?"
        self.write(add if is_retired else remove, (model,))

    def is_empty(self) -> bool:
        return not self.read("SELECT 1 FROM responses LIMIT 1")


def _checksum(facts: bytes, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(facts))
