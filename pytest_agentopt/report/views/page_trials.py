"""Packs an eval's trials for the page, within a size that still opens at once.

assets/data.js unpacks them. The sizes and shares below are set by hand.
"""

from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_agentopt.core.calls import AGENT, Call
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.secrets import masked
from pytest_agentopt.core.text import count, plain, rerun_command
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.report.analysis.group_by import group_by
from pytest_agentopt.report.analysis.role_names import RoleNames
from pytest_agentopt.report.views.page_conversations import Conversations, pack_conversations
from pytest_agentopt.report.views.page_packing import Numbered, short, size_of
from pytest_agentopt.wire.outcome import CallStatus

_SHORTENED = " [shortened]"
_BYTES_PER_TRIAL = 160  # The page lists at most one trial for each this many bytes of room.
_BARE_TRIAL_BYTES = 70  # A trial takes about this much without its texts and calls.
_BYTES_PER_CALL = 30
# The chosen, challenging and locked combos' trials get this many times the room of the others.
_FEATURED_WEIGHT = 8
_FOR_SCORES = 0.15  # The scores may take at most this share of the room.
_FOR_CONVERSATIONS = 0.45  # The messages and replies may take at most this share.


@dataclass(frozen=True)
class PackedTrials:
    """The data for the page's scripts, and the sentences that say what was left out of it."""

    data: dict[str, Any]
    notes: list[str]


def pack_trials(digest: Digest, combos: Sequence[Combo], most_bytes: int) -> PackedTrials:
    """Pack the trials of `combos` into about `most_bytes`.

    The ends of the longest texts and lists of calls are given up first, and the notes say so.
    """
    by_priority = _by_priority(digest, combos)
    names = Numbered({"": 0})  # These are the short strings, such as ids, which are never cut.
    scores = _scores_that_fit(digest, by_priority, names, int(most_bytes * _FOR_SCORES))
    rows = _rows_that_fit(digest, by_priority, most_bytes // _BYTES_PER_TRIAL)
    trials = [trial for row in rows.values() for trial in row]
    room = float(most_bytes - _BARE_TRIAL_BYTES * len(trials))
    said = pack_conversations(digest, trials, int(min(most_bytes * _FOR_CONVERSATIONS, room * 0.6)))
    weights = np.array([_weight(digest, trial) for trial in trials])
    outputs = np.array([len(trial.output) + len(trial.message) for trial in trials])
    outputs = outputs if digest.include_outputs else np.zeros(len(trials))
    calls = np.array([len(trial.calls) for trial in trials]) * _BYTES_PER_CALL
    room -= said.size
    roles = RoleNames(digest.table)
    # The sizes above are estimates, so pack, measure, and try again with less room if need be.
    while True:
        for_calls = min(calls.sum(), max(room * 0.6, room - outputs.sum()))
        most_chars = _fair_share(outputs, weights, room - for_calls)
        most_calls = _fair_share(calls, weights, for_calls) / _BYTES_PER_CALL
        texts = Numbered(said.texts)
        packer = _PagePacker(digest, names, said, roles, texts, most_chars, most_calls)
        data = packer.pack([rows.get(combo, []) for combo in combos])
        data["scores"] = [scores.get(combo) for combo in combos]
        size = size_of(data)
        if size <= most_bytes or room < most_bytes / 100:
            break
        room = min(room, outputs.sum() + calls.sum()) * min(0.9, (most_bytes / size) ** 1.5)
    notes = [*said.notes(), *packer.notes()]
    if left_out := len(digest.table) - len(trials):
        notes.append(f"{count(left_out, 'trial')} are not listed; --agentopt-csv has them all.")
    return PackedTrials(data, notes)


def _weight(digest: Digest, trial: Trial) -> int:
    """Return how many shares of the room the trial gets."""
    featured = digest.chosen, digest.challenger, digest.locked
    return _FEATURED_WEIGHT if trial.combo in featured else 1


def _by_priority(digest: Digest, combos: Sequence[Combo]) -> list[Combo]:
    """Order combos as they get room: the featured, then the frontier, then the rest."""
    frontier = {each.combo for each in digest.combos if each.pareto}
    return sorted(combos, key=lambda combo: (combo not in digest.featured, combo not in frontier))


def _scores_that_fit(
    digest: Digest, combos: Sequence[Combo], names: Numbered[str], room: int
) -> dict[Combo, list[object]]:
    """Pack each combo's scores, so that combos can be compared even where trials are not listed.

    A score's place in its row is its datapoint's number in `names`, and `[n]` jumps to place n.
    """
    packed: dict[Combo, list[object]] = {}
    for combo in combos if digest.report.search and len(digest.all_rows) > 1 else ():
        scores = {plain(key): each.score for key, each in digest.all_rows.get(combo, {}).items()}
        room -= size_of([key for key in scores if key not in names])
        if room < 0:
            break
        row = packed[combo] = []
        following = 0
        for place, score in sorted((names[key], score) for key, score in scores.items()):
            row += [short(score)] if place == following else [[place], short(score)]
            following = place + 1
        room -= size_of(row)
    return packed


def _rows_that_fit(digest: Digest, combos: Sequence[Combo], most: int) -> dict[Combo, list[Trial]]:
    """Return each combo's trials, in the order of `combos`, up to `most` trials in all."""
    rows = {}
    for combo in combos:
        table = digest.table
        cells = (table.by_repeat(combo, key) for key in {**table.row(combo), **table.extras(combo)})
        rows[combo] = [trial for cell in cells for trial in cell.values()][:most]
        most -= len(rows[combo])
    return rows


def _fair_share(sizes: np.ndarray, weights: np.ndarray, room: float) -> float:
    """Return the largest share at which all fit in `room`, if each is cut to its weight in shares.

    This is weighted max-min fairness: small items stay whole, and large ones are cut alike.
    """
    if sizes.sum() <= room:
        return np.inf
    shares = range(1, int(sizes.max()))
    return bisect(shares, room, key=lambda share: np.minimum(sizes, share * weights).sum())


@dataclass
class _PagePacker:
    """One attempt at packing the trials, under given limits on texts and calls."""

    digest: Digest
    names: Numbered[str]
    said: Conversations
    roles: RoleNames
    texts: Numbered[str]  # These are the outputs, failures, prompts and messages.
    most_chars: float  # The longest text, for a trial of weight 1.
    most_calls: float  # The most calls that are listed one by one, for a trial of weight 1.
    shortened: int = 0  # This counts the texts that were cut.
    summed: int = 0  # This counts the trials whose later calls were summed.

    def pack(self, rows: Iterable[Sequence[Trial]]) -> dict[str, Any]:
        trials = [[self._trial(trial) for trial in row] for row in rows]
        prompts = {
            self.names[plain(each.id)]: self._text(masked(each.prompt), _FEATURED_WEIGHT)
            for each in self.digest.report.problem.datapoints
            if each.prompt and plain(each.id) in self.names
        }
        return {
            "trials": trials,
            "prompts": prompts,
            "names": list(self.names),
            "texts": list(self.texts),
            "messages": list(self.said.messages),
        }

    def notes(self) -> list[str]:
        notes = []
        if self.shortened:
            notes.append(
                f"To keep this page small, {count(self.shortened, 'long text')} had to be "
                "shortened. Rerun a trial to see all of its output."
            )
        if self.summed:
            notes.append(
                f"To keep this page small, the later calls of {count(self.summed, 'trial')} are "
                "summed by role."
            )
        return notes

    def _trial(self, trial: Trial) -> list[object]:
        """Return a trial's fields, in the order in which `trialsOf` in data.js reads them."""
        digest, names = self.digest, self.names
        weight = _weight(digest, trial)
        command = plain(rerun_command(trial.rerun_id)) if trial.rerun_id else ""
        # A command starts with its datapoint and ends with its combo, so each half is stored once.
        roles = digest.report.table.roles
        head, *tail = command.partition(f"-{roles[0]}=" if roles else "]")
        message = trial.error_text
        numbers = [*trial.metrics.items(), *((k, v.value) for k, v in trial.checks.items())]
        said = self.said.by_trial.get(id(trial))
        return [
            names[plain(trial.datapoint)],
            trial.repeat,
            names[trial.end.replace("_", " ")],
            short(trial.score),
            short(trial.cost_usd),
            short(trial.latency_s),
            names[head],
            names["".join(tail)],
            self._text(trial.output, weight),
            self._text(message, weight) if digest.include_outputs else self.texts[trial.cause],
            names["\n".join(f"{plain(name)} = {value:g}" for name, value in numbers)],
            int(trial.is_extra),
            said or int(id(trial) in self.said.left_out),
            self._calls(trial.calls, np.inf if said else self.most_calls * weight),
        ]

    def _text(self, text: str, weight: int) -> int:
        """Return a text's number, after cutting it if it is too long. The empty text is 0."""
        if not self.digest.include_outputs:
            return 0
        if len(text) > self.most_chars * weight + len(_SHORTENED) and text not in self.texts:
            self.shortened += 1
            text = text[: int(self.most_chars * weight)] + _SHORTENED
        return self.texts[text]

    def _calls(self, calls: Sequence[Call], most: float) -> list[list[object]]:
        """Pack the first `most` calls one by one, and sum the later ones by kind."""
        whole = int(min(len(calls), most))
        later = group_by(calls[whole:], self._kind)
        self.summed += len(later) < len(calls) - whole
        groups = [*([call] for call in calls[:whole]), *later.values()]
        return [self._call(group) for group in groups]

    def _call(self, calls: Sequence[Call]) -> list[object]:
        """Return the totals of some calls of one kind, as `callsOf` in data.js reads them."""
        used = [call.tokens for call in calls if call.tokens]
        costs = [call.cost_usd for call in calls if call.cost_usd is not None]
        row: list[object] = [
            self.names[self._kind(calls[0])],
            sum(each.input for each in used) if len(used) == len(calls) else None,
            sum(each.output for each in used) if len(used) == len(calls) else None,
            short(sum(costs)) if len(costs) == len(calls) else None,
            round(sum(call.latency_s for call in calls), 3),
            sum(each.cache_read for each in used),
            sum(each.reasoning for each in used),
            len(calls) if len(calls) > 1 else 0,
        ]
        while len(row) > 5 and not row[-1]:
            row.pop()
        return row

    def _kind(self, call: Call) -> str:
        """Return the call's role, model and notes, each on a line."""
        role = self.roles.of(call) if call.purpose == AGENT else call.purpose
        notes = [call.status != CallStatus.OK and call.status, call.replayed and "replayed"]
        return f"{plain(role)}\n{plain(call.model)}\n{', '.join(str(n) for n in notes if n)}"
