"""Stores past runs, with the transcript of each trial. Each message is kept only once."""

import json
import secrets
import zlib
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentopt.core import real_time
from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.store.database import Database
from pytest_agentopt.wire.formats.transcript import Conversation, Message, ToolUse
from pytest_agentopt.wire.outcome import CallStatus

MAX_BYTES = 200 * 10**6  # Past this size, the oldest runs are removed.
_WORTH_COMPRESSING = 1000  # JSON of fewer bytes than this is stored as it is.
_ROW_BYTES = 200  # This is a rough allowance for a row's other columns and its index entry.
# These are made on first use, so that every release can share one store.
_TABLES = (
    "TABLE IF NOT EXISTS runs (id TEXT PRIMARY KEY, time REAL, bytes INTEGER, facts TEXT)",
    "TABLE IF NOT EXISTS run_trials (run TEXT, name TEXT, id TEXT, score REAL, facts BLOB)",
    "INDEX IF NOT EXISTS run_trials_by_name ON run_trials (name)",
    "TABLE IF NOT EXISTS to_label (run TEXT, pairs BLOB)",
    "TABLE IF NOT EXISTS messages (digest TEXT PRIMARY KEY, used_at REAL, body BLOB)",
)


class Run(NamedTuple):
    """One past run of a command."""

    id: str
    time: float
    facts: Mapping[str, Any]  # It has `mode`, `commit`, `spent_usd` and `evals`.


class Sighting(NamedTuple):
    """One appearance of a trial in a past run. `RunStore.load` reads the whole trial."""

    run: Run
    id: str
    score: float | None
    row: int


class RunStore(Database):
    """The tables of past runs, their trials and their messages."""

    def add(
        self, facts: Mapping[str, Any], trials: Iterable[Trial], to_label: Sequence[object] = ()
    ) -> int:
        """Store a run, and return how many of its trials there was no room for.

        The trials with the lowest scores are stored first. `to_label` is any JSON data.
        """
        run, now = secrets.token_hex(4), real_time.timestamp()
        packer, rows = _RunPacker(), []
        outputs = [(run, _written([each])) for each in to_label]
        packer.bytes += sum(len(each) for _, each in outputs)
        ordered = sorted(trials, key=lambda trial: trial.score or 0.0)
        for trial in ordered:
            if packer.bytes < MAX_BYTES:
                id_ = json.dumps(trial.rerun_id)  # It may hold surrogates, which SQLite refuses.
                rows.append((run, _name(trial.rerun_id), id_, trial.score, packer.pack(trial)))
        with self.transaction():
            for each in _TABLES:
                self.write(f"CREATE {each}")
            self.write(
                "INSERT INTO runs VALUES (?, ?, ?, ?)", (run, now, packer.bytes, json.dumps(facts))
            )
            self.write_many("INSERT INTO run_trials VALUES (?, ?, ?, ?, ?)", rows)
            self.write_many(
                "INSERT INTO messages VALUES (?, ?, ?) ON CONFLICT (digest) DO UPDATE"
                " SET used_at = max(used_at, excluded.used_at)",
                [(digest, now, body) for digest, body in packer.bodies.items()],
            )
            self.write_many("INSERT INTO to_label VALUES (?, ?)", outputs)
            keep_newest_runs(self, max(MAX_BYTES, packer.bytes))
        return len(ordered) - len(rows)

    def runs(self) -> list[Run]:
        """Return every stored run, newest first."""
        sql = "SELECT id, time, facts FROM runs ORDER BY time DESC"
        rows = self.read(sql) if self.has_table("runs") else []
        return [Run(id_, time, json.loads(facts)) for id_, time, facts in rows]

    def to_label(self) -> list[Any]:
        """Return what searches have left for people to label, newest first."""
        sql = "SELECT pairs FROM to_label JOIN runs ON run = id ORDER BY time DESC"
        return [
            _read(each)[0] for (each,) in (self.read(sql) if self.has_table("to_label") else ())
        ]

    def sightings(self, trial_id: str, *, any_ending: bool = False) -> list[Sighting]:
        """Return each appearance of this trial, newest first.

        The file in `trial_id` is compared by its name alone, and may be left out. With
        `any_ending`, every trial whose id starts with `trial_id` matches.
        """
        runs = {run.id: run for run in self.runs()}
        name = _name(trial_id)
        last = f"{name[:-1]}\x7f" if any_ending else name
        sql = "SELECT run, id, score, rowid FROM run_trials WHERE name BETWEEN ? AND ?"
        rows = self.read(sql, (name[:-1] if any_ending else name, last)) if runs else []
        found = [
            Sighting(runs[run], json.loads(id_), *rest) for run, id_, *rest in rows if run in runs
        ]
        file = _file(trial_id)
        found = [each for each in found if not file or _file(each.id) == file]
        found = [each for each in found if each.id == trial_id and not any_ending] or found
        return sorted(found, key=lambda each: -each.run.time)

    def load(self, sighting: Sighting) -> Trial:
        [(facts,)] = self.read("SELECT facts FROM run_trials WHERE rowid = ?", (sighting.row,))
        combo, datapoint, end, cost, latency, repeat, output, message, calls = _read(facts)
        digests = json.dumps(list({x for call in calls for x in call[-1] or () if x}))
        sql = "SELECT digest, body FROM messages WHERE digest IN (SELECT value FROM json_each(?))"
        said = {digest: _message(body) for digest, body in self.read(sql, (digests,))}
        return Trial(
            *(tuple(combo), datapoint, End(end), sighting.score, cost, latency),
            repeat=repeat,
            rerun_id=sighting.id,
            output=output,
            message=message,
            calls=tuple(_call(each, said) for each in calls),
        )


def keep_newest_runs(database: Database, most_bytes: float, since: float = 0.0) -> int:
    """Remove the runs past `most_bytes` or not newer than `since`, and return how many.

    A message that several runs share counts towards the size of each.
    """
    if not database.has_table("runs"):
        return 0
    sizes = "SELECT id, time, sum(bytes) OVER (ORDER BY time DESC) AS newer FROM runs"
    removed = database.write(
        f"DELETE FROM runs WHERE id IN (SELECT id FROM ({sizes}) WHERE newer > ? OR time <= ?)",
        (most_bytes, since),
    )
    if removed:
        for table in filter(database.has_table, ("run_trials", "to_label")):
            database.write(f"DELETE FROM {table} WHERE run NOT IN (SELECT id FROM runs)")
        database.write(
            "DELETE FROM messages WHERE used_at < (SELECT ifnull(min(time), 9e99) FROM runs)"
        )
    return removed


class _RunPacker:
    """Encodes a run's trials, and collects their distinct messages by digest."""

    def __init__(self) -> None:
        self.bytes = _ROW_BYTES
        self.bodies: dict[str, bytes] = {}
        self._digests: dict[Message | None, str] = {None: ""}

    def pack(self, trial: Trial) -> bytes:
        figures = trial.end, trial.cost_usd, trial.latency_s, trial.repeat
        calls = list(map(self._call, trial.calls))
        packed = _written(
            [trial.combo, trial.datapoint, *figures, trial.output, trial.message, calls]
        )
        self.bytes += len(packed) + _ROW_BYTES
        return packed

    def _call(self, call: Call) -> list[object]:
        said = call.conversation
        return [
            *(call.provider, call.model, call.status, call.role, call.purpose, call.cost_usd),
            *(call.latency_s, call.replayed, call.message, call.key.hex(), call.fields),
            said and [self._digest(each) for each in (*said.messages, said.reply)],
        ]

    def _digest(self, message: Message | None) -> str:
        if message not in self._digests:
            body = _written(message)
            self._digests[message] = digest = blake2b(body, digest_size=10).hexdigest()
            self.bodies[digest] = body
            self.bytes += len(body) + _ROW_BYTES // 2
        return self._digests[message]


def _call(packed: Sequence[Any], said: Mapping[str, Message]) -> Call:
    """Rebuild a call from the list that `_RunPacker._call` made."""
    provider, model, status, role, purpose, cost, latency, replayed, message, key, fields = packed[
        :11
    ]
    *messages, reply = [said.get(digest) for digest in packed[-1] or [""]]
    return Call(
        *(provider, model, CallStatus(status), role, purpose),
        cost_usd=cost,
        latency_s=latency,
        replayed=replayed,
        message=message,
        key=bytes.fromhex(key),
        fields=tuple(map(tuple, fields)),
        conversation=packed[-1] and Conversation(tuple(filter(None, messages)), reply),
    )


def _message(body: bytes) -> Message:
    role, text, uses = _read(body)
    return Message(role, text, tuple(ToolUse(*each) for each in uses))


def _written(value: object) -> bytes:
    """Encode a list as JSON, compressed if it is long. `_read` is the inverse."""
    data = json.dumps(value, separators=(",", ":")).encode()
    return data if len(data) < _WORTH_COMPRESSING else zlib.compress(data, 1)


def _read(data: bytes) -> Any:
    return json.loads(data if data.startswith(b"[") else zlib.decompress(data))


def _name(trial_id: str) -> str:
    """Return a trial's id from the function's name on, as JSON, which is how it is indexed."""
    function, bracket, rest = trial_id.partition("[")
    return json.dumps(function.rpartition("::")[2] + bracket + rest)


def _file(trial_id: str) -> str:
    """Return the name of the file in a trial's id, or "" if the id names none."""
    file, has_one, _ = trial_id.partition("[")[0].partition("::")
    return Path(file).name if has_one and file.endswith(".py") else ""
