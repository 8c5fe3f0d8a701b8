"""Stores finished trials, to plan later searches. Their scores are never reused as results."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pytest_agentopt.core import real_time
from pytest_agentopt.store.database import Database

_BATCH_S = 1.0
# This table is made on first use, so that every release can share one store.
_GRADING_TABLE = "CREATE TABLE IF NOT EXISTS grading (eval TEXT PRIMARY KEY, usd REAL NOT NULL)"


class StoredTrial(NamedTuple):
    """The figures of one finished trial."""

    space_key: str
    combo: Mapping[str, str]  # It maps each role to its candidate's label.
    datapoint: str
    repeat: int
    score: float | None
    cost_usd: float | None
    latency_s: float | None


class TrialStore(Database):
    """Keeps the latest result of each trial in each search space.

    Trials are written in batches. A killed run loses the last batch, but those trials can be run
    again for free on their stored replies.
    """

    def __init__(self, directory: Path, *, only_reads: bool = False) -> None:
        super().__init__(directory, only_reads=only_reads)
        self._unwritten: list[tuple[object, ...]] = []
        self._written_at = real_time.monotonic()

    def record(self, eval_name: str, space_key: str, trial: StoredTrial) -> None:
        _, combo, datapoint, *figures = trial
        # An id may hold surrogates, which SQLite refuses.
        texts = json.dumps(dict(combo), sort_keys=True), json.dumps(datapoint)
        self._unwritten.append((eval_name, space_key, *texts, *figures, real_time.timestamp()))
        if real_time.monotonic() - self._written_at > _BATCH_S:
            self.flush()

    def flush(self) -> None:
        rows, self._unwritten = self._unwritten, []
        if rows:
            sql = "INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
            with self.transaction():
                self.write_many(sql, rows)
        self._written_at = real_time.monotonic()

    def load(self, eval_name: str) -> list[StoredTrial]:
        """Return the eval's stored trials, oldest first."""
        self.flush()
        rows = self.read(
            "SELECT space_key, combo, datapoint, repeat, score, cost_usd, latency_s"
            " FROM trials WHERE eval = ? ORDER BY stored_at",
            (eval_name,),
        )
        return [
            StoredTrial(space_key, json.loads(combo), json.loads(datapoint), *rest)
            for space_key, combo, datapoint, *rest in rows
        ]

    def record_grading(self, eval_name: str, usd: float) -> None:
        """Store the mean cost of a trial's judges and checks in the eval's latest run."""
        self.write(_GRADING_TABLE)
        self.write("INSERT OR REPLACE INTO grading VALUES (?, ?)", (eval_name, usd))

    def grading_usd(self, eval_name: str) -> float | None:
        if not self.has_table("grading"):
            return None
        rows = self.read("SELECT usd FROM grading WHERE eval = ?", (eval_name,))
        return rows[0][0] if rows else None

    def close(self) -> None:
        try:
            self.flush()
        finally:
            super().close()
