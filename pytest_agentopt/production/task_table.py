"""Joins the tasks of some logs with their feedback, in a temporary SQLite file.

Feedback can come before or long after its task, and in another file. SQLite makes that join, and
the sorting after it, in bounded memory.
"""

import json
import sqlite3
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.policies.log_lines import bad_line, fraction, records_in
from pytest_agentopt.production.costs import cost_of
from pytest_agentopt.runtime.canary import CHALLENGER

# `draw` is a fixed number from 0 to 1 for each task, and `unit` is its key, or else its id.
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA temp_store = FILE;
PRAGMA cache_size = -50000;
CREATE TABLE logged (
    id TEXT PRIMARY KEY, eval TEXT, time REAL, combo TEXT, policy TEXT, is_call, seconds REAL,
    cost REAL, why_unpriced TEXT, has_raised, unmatched, roles TEXT, idle_roles TEXT,
    not_served TEXT, pair TEXT, is_challenger, share REAL, unit TEXT, draw REAL,
    calls, error TEXT, text TEXT
);
CREATE TABLE feedback (id TEXT, combo TEXT, is_correction, time REAL, score REAL);
"""
# A person's correction overrides any outcome. Among equals, the last one counts.
_JOIN = """
CREATE INDEX feedback_by_id ON feedback (id);
CREATE TABLE task AS SELECT *, (
    SELECT score FROM feedback
    WHERE feedback.id = logged.id AND feedback.combo IN ('', logged.combo)
    ORDER BY is_correction DESC, feedback.time DESC, feedback.rowid DESC
) AS score FROM logged WHERE time >= {since} ORDER BY eval, time;
CREATE INDEX task_by_eval ON task (eval, time);
"""
_ADD_A_TASK = f"INSERT OR IGNORE INTO logged VALUES ({', '.join('?' * 22)})"
_BAD_VALUE = (AttributeError, KeyError, TypeError, ValueError, sqlite3.ProgrammingError)


class TaskTable:
    """The table `task`, with a row for each task. One that is in two of the logs counts once."""

    def __init__(
        self,
        logs: Iterable[Path],
        prices_of: Callable[[str], PriceBook],
        since: float = 0.0,
        *,
        keeps_text: bool = False,
    ) -> None:
        self._database = sqlite3.connect("")  # SQLite deletes this file when it is closed.
        self._database.row_factory = sqlite3.Row
        self._database.executescript(_SCHEMA)
        self._prices_of, self._keeps_text = prices_of, keeps_text
        self.damaged_lines = Counter[Path]()
        for path in logs:
            for number, record in records_in(path):
                if record is None:
                    self.damaged_lines[path] += 1
                    continue
                try:
                    self._add(record)
                except _BAD_VALUE as error:
                    raise bad_line(path, number, error) from error
        self._database.executescript(_JOIN.format(since=since))

    def rows(self, query: str, *values: object) -> sqlite3.Cursor:
        return self._database.execute(query, values)

    def close(self) -> None:
        self._database.close()

    def _add(self, record: Mapping[str, Any]) -> None:
        event, when = record["event"], datetime.fromisoformat(record["time"])
        when = when if when.tzinfo else when.replace(tzinfo=UTC)
        if event in ("task", "decision", "call"):
            self._database.execute(_ADD_A_TASK, self._task(record, when))
            return
        is_correction = {"outcome": False, "correction": True}[event]
        # An outcome may be of a cascade's earlier stage, and a correction names a better combo.
        combo = "" if is_correction or "combo" not in record else encoded(record["combo"])
        row = record["id"], combo, is_correction, when.timestamp(), fraction(record["score"])
        self._database.execute("INSERT INTO feedback VALUES (?, ?, ?, ?, ?)", row)

    def _task(self, record: Mapping[str, Any], when: datetime) -> tuple[object, ...]:
        name, calls, combo = record["eval"], record.get("calls"), encoded(record["combo"])
        # Some prices change with the time of day. They are slow to look up for every instant.
        quarter = when.replace(minute=when.minute // 15 * 15, second=0, microsecond=0)
        costs = [cost_of(call, self._prices_of(name), quarter) for call in calls or ()]
        why = next((each for each in costs if isinstance(each, str)), None)
        why = "a policy chose, but did not run the agent." if calls is None else why
        roles, called = record.get("roles", ()), {call.get("role") for call in calls or ()}
        canary = record.get("canary", {})
        canary = canary if canary.get("share", 1) < 1 else {}  # It must have had a chance of each.
        is_challenger, rival = canary.get("arm") == CHALLENGER, encoded(canary.get("rival", {}))
        return (
            record["id"],
            name,
            when.timestamp(),
            combo,
            "" if record.get("policy") == "fixed" else record.get("policy", ""),
            record["event"] == "call",
            record.get("seconds"),
            None if why is not None else sum(x for x in costs if not isinstance(x, str)),
            why,
            "error" in record,
            sum("unmatched" in call for call in calls or ()),
            "\n".join(roles),
            "\n".join(role for role in roles if role not in called),
            record.get("challenger_not_served"),
            (pair_of(rival, combo) if is_challenger else pair_of(combo, rival)) if canary else None,
            is_challenger,
            canary.get("share"),
            record.get("key") or record["id"],
            zlib.crc32(record["id"].encode()) / 2**32,
            None if calls is None else len(calls),
            record.get("error"),
            # It is kept as JSON, because SQLite refuses a lone surrogate.
            json.dumps(record.get("text")) if self._keeps_text else None,
        )


def encoded(combo: Mapping[str, str]) -> str:
    """Return a combo as JSON that does not depend on the order of its roles."""
    return _encoded(tuple(combo.items()))


@lru_cache(maxsize=1024)
def _encoded(items: tuple[tuple[str, str], ...]) -> str:
    return json.dumps(dict(sorted(items)))


def pair_of(locked: str, challenger: str) -> str:
    """Return the JSON list that names a canary, from its two encoded combos."""
    return f"[{locked}, {challenger}]"
