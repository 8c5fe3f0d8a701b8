"""Packs an eval's trials for the page, within a size that still opens at once."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_agentopt.core.calls import AGENT, Call
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.text import count, plain, rerun_command
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.wire.outcome import CallStatus

_SHORTENED = " [shortened]"
_BYTES_PER_TRIAL = 160  # Kept for each listed trial, whatever its texts and calls need.
_BARE_TRIAL_BYTES = 70
_BYTES_PER_CALL = 30
_FEATURED_WEIGHT = 8  # How much more room a trial of the chosen or locked combo gets.


@dataclass(frozen=True)
class Packed:
    data: dict[str, Any]
    notes: list[str]


def to_json(value: object) -> str:
    """Safe inside a script element, which only `<` can end."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return text.replace("<", "\\u003c")


def pack_trials(digest: Digest, combos: Sequence[Combo], most_bytes: int) -> Packed:
    """Gives up the ends of the longest texts and call lists first, and says so."""
    featured = {digest.chosen, digest.locked}
    rows = _rows_that_fit(digest, combos, most_bytes // _BYTES_PER_TRIAL)
    trials = [trial for row in rows.values() for trial in row]
    weights = np.array([_FEATURED_WEIGHT if trial.combo in featured else 1 for trial in trials])
    outputs = np.array([len(trial.output) + len(trial.message) for trial in trials])
    outputs = outputs if digest.include_outputs else np.zeros(len(trials))
    calls = np.array([len(trial.calls) for trial in trials]) * _BYTES_PER_CALL
    room = float(most_bytes - _BARE_TRIAL_BYTES * len(trials))
    while True:
        for_calls = min(calls.sum(), max(room * 0.6, room - outputs.sum()))
        packer = _Packer(
            digest,
            most_chars=_fair_share(outputs, weights, room - for_calls),
            most_calls=_fair_share(calls, weights, for_calls) / _BYTES_PER_CALL,
        )
        data = packer.pack([rows.get(combo, []) for combo in combos])
        size = len(to_json(data).encode(errors="replace"))
        if size <= most_bytes or room < most_bytes / 100:
            break
        room = min(room, outputs.sum() + calls.sum()) * min(0.9, (most_bytes / size) ** 1.5)
    notes = packer.notes()
    if left_out := len(digest.report.table) - len(trials):
        notes.append(f"{count(left_out, 'trial')} are not listed; --agentopt-csv has them all.")
    return Packed(data, notes)


def _rows_that_fit(digest: Digest, combos: Sequence[Combo], most: int) -> dict[Combo, list[Trial]]:
    first = {digest.chosen, digest.locked}
    frontier = {each.combo for each in digest.combos if each.pareto}
    rows = {}
    for combo in sorted(combos, key=lambda combo: (combo not in first, combo not in frontier)):
        table = digest.report.table
        cells = (table.by_repeat(combo, key) for key in {**table.row(combo), **table.extras(combo)})
        rows[combo] = [trial for cell in cells for trial in cell.values()][:most]
        most -= len(rows[combo])
    return rows


def _fair_share(sizes: np.ndarray, weights: np.ndarray, room: float) -> float:
    """The largest share such that all fit in `room`, when each is cut to its weight in shares."""
    if sizes.sum() <= room:
        return np.inf
    low, high = 0.0, float(sizes.max())
    while high - low > 0.5:
        middle = (low + high) / 2
        fits = np.minimum(sizes, middle * weights).sum() <= room
        low, high = (middle, high) if fits else (low, middle)
    return low


class _Strings(dict[str, int]):
    """Numbers each distinct string, as most of them repeat."""

    def __init__(self) -> None:
        super().__init__({"": 0})

    def __missing__(self, text: str) -> int:
        self[text] = len(self)
        return self[text]


class _Packer:
    def __init__(self, digest: Digest, most_chars: float, most_calls: float) -> None:
        self._digest = digest
        self._most_chars = most_chars
        self._most_calls = most_calls
        self._names = _Strings()
        self._texts = _Strings()
        self._shortened = 0
        self._summed = 0

    def pack(self, rows: Iterable[Sequence[Trial]]) -> dict[str, Any]:
        trials = [[self._trial(trial) for trial in row] for row in rows]
        prompts = {
            self._names[plain(each.id)]: self._text(each.prompt, _FEATURED_WEIGHT)
            for each in self._digest.report.problem.datapoints
            if each.prompt and plain(each.id) in self._names
        }
        names, texts = list(self._names), list(self._texts)
        return {"trials": trials, "prompts": prompts, "names": names, "texts": texts}

    def notes(self) -> list[str]:
        notes = []
        if self._shortened:
            notes.append(
                f"To keep this page small, {count(self._shortened, 'long text')} had to be "
                "shortened. Rerun a trial to see all of its output."
            )
        if self._summed:
            notes.append(
                f"To keep this page small, the later calls of {count(self._summed, 'trial')} are "
                "summed by role."
            )
        return notes

    def _trial(self, trial: Trial) -> list[object]:
        """The order of fields is that of trials.js."""
        digest, names = self._digest, self._names
        weight = _FEATURED_WEIGHT if trial.combo in (digest.chosen, digest.locked) else 1
        command = plain(rerun_command(trial.rerun_id)) if trial.rerun_id else ""
        # The start is the datapoint's and the end is the combo's, so both are shared.
        roles = digest.report.table.roles
        head, *tail = command.partition(f"-{roles[0]}=" if roles else "]")
        message = trial.error_text
        numbers = [*trial.metrics.items(), *((k, v.value) for k, v in trial.checks.items())]
        return [
            names[plain(trial.datapoint)],
            trial.repeat,
            names[trial.end.replace("_", " ")],
            _short(trial.score),
            _short(trial.cost_usd),
            _short(trial.latency_s),
            names[head],
            names["".join(tail)],
            self._text(trial.output, weight),
            self._text(message, weight) if digest.include_outputs else self._texts[trial.cause],
            names["\n".join(f"{plain(name)} = {value:g}" for name, value in numbers)],
            self._calls(trial.calls, self._most_calls * weight),
        ]

    def _text(self, text: str, weight: int) -> int:
        if not self._digest.include_outputs:
            return 0
        if len(text) > self._most_chars * weight + len(_SHORTENED):
            self._shortened += 1
            text = text[: int(self._most_chars * weight)] + _SHORTENED
        return self._texts[text]

    def _calls(self, calls: Sequence[Call], most: float) -> list[list[object]]:
        whole = int(min(len(calls), most))
        later: dict[str, list[Call]] = defaultdict(list)
        for call in calls[whole:]:
            later[_kind(call)].append(call)
        self._summed += len(later) < len(calls) - whole
        groups = [*([call] for call in calls[:whole]), *later.values()]
        return [self._call(group) for group in groups]

    def _call(self, calls: Sequence[Call]) -> list[object]:
        used = [call.tokens for call in calls if call.tokens]
        costs = [call.cost_usd for call in calls if call.cost_usd is not None]
        row: list[object] = [
            self._names[_kind(calls[0])],
            sum(each.input for each in used) if len(used) == len(calls) else None,
            sum(each.output for each in used) if len(used) == len(calls) else None,
            _short(sum(costs)) if len(costs) == len(calls) else None,
            round(sum(call.latency_s for call in calls), 3),
            sum(each.cache_read for each in used),
            sum(each.reasoning for each in used),
            len(calls) if len(calls) > 1 else 0,
        ]
        while len(row) > 5 and not row[-1]:
            row.pop()
        return row


def _kind(call: Call) -> str:
    role = (call.role or "unknown") if call.purpose == AGENT else call.purpose
    notes = [call.status != CallStatus.OK and call.status, call.replayed and "replayed"]
    return f"{plain(role)}\n{plain(call.model)}\n{', '.join(str(n) for n in notes if n)}"


def _short(value: float | None) -> float | None:
    if value is None or not np.isfinite(value):
        return None
    return int(value) if value in (0, 1) else float(f"{value:.4g}")
