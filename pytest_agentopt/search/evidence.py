"""Keeps what a selector has been told, and makes rows of unequal length comparable.

A place is a datapoint's index in the seeded order.
"""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import islice
from math import sqrt
from typing import NamedTuple

import numpy as np

from pytest_agentopt.core.objective import Standing
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import THIN, Floats, p95
from pytest_agentopt.core.trial import Cell

# These are numbers of standard errors, for `paired_standings`. The first is the one-sided 95%
# normal quantile, and the second is set by hand.
CAUTIOUS = -1.64
HOPEFUL = 1.0


class Observation(NamedTuple):
    """One cell's means over its repeats. It has cost but not spend, which the cache changes."""

    combo: Combo
    datapoint: str
    score: float | None  # It is None if the trial was skipped or a fixture broke.
    cost_usd: float | None
    latency_s: float | None
    latencies_s: tuple[float, ...] = ()  # Each repeat has one, as `max_latency` is about trials.
    cost_slack_usd: float = 0.0  # The true cost may be this much more than `cost_usd`.


def seeded_order(ids: Iterable[str], seed: int) -> tuple[str, ...]:
    """Shuffle the ids, so that adding or removing one leaves the others' order alone."""

    def key(datapoint: str) -> bytes:
        return blake2b(f"{seed}:{datapoint}".encode(errors="replace"), digest_size=8).digest()

    return tuple(sorted(ids, key=key))


class Observations:
    """One combo's row: its observations by place, and their means.

    One unknown cost or latency makes that mean unknown.
    """

    __slots__ = ("_unbroken", "combo", "cost_sum", "latency_sum", "score_sum", "scored", "unscored")

    def __init__(self, combo: Combo) -> None:
        self.combo = combo
        self.scored: dict[int, Observation] = {}
        self.unscored: set[int] = set()
        self._unbroken = 0
        self.score_sum = 0.0
        self.cost_sum: float | None = 0.0
        self.latency_sum: float | None = 0.0

    def __len__(self) -> int:
        return len(self.scored) + len(self.unscored)

    def __contains__(self, place: int) -> bool:
        return place in self.scored or place in self.unscored

    def unbroken(self) -> int:
        """Return how many places it has tried before its first gap. A warm start leaves gaps."""
        while self._unbroken in self:
            self._unbroken += 1
        return self._unbroken

    def add(self, place: int, seen: Observation) -> None:
        if seen.score is None:
            self.unscored.add(place)
            return
        self.scored[place] = seen
        self.score_sum += seen.score
        self.cost_sum = _plus(self.cost_sum, seen.cost_usd)
        self.latency_sum = _plus(self.latency_sum, seen.latency_s)

    @property
    def score(self) -> float:
        return self.score_sum / max(len(self.scored), 1)

    @property
    def cost_usd(self) -> float | None:
        return self._mean(self.cost_sum)

    @property
    def latency_s(self) -> float | None:
        return self._mean(self.latency_sum)

    @property
    def cost_slack_usd(self) -> float:
        return sum(seen.cost_slack_usd for seen in self.scored.values()) / max(len(self.scored), 1)

    def latencies(self) -> list[float]:
        return [each for seen in self.scored.values() for each in seen.latencies_s]

    def standing(self) -> Standing:
        """Return the plain means of what was seen."""
        latencies = self.latencies() if self.latency_s is not None else []
        slow = p95(latencies) if latencies else self.latency_s
        return Standing(self.combo, self.score, self.cost_usd, self.latency_s, slow)

    def _mean(self, total: float | None) -> float | None:
        return None if total is None or not self.scored else total / len(self.scored)


def _plus(total: float | None, value: float | None) -> float | None:
    return None if total is None or value is None else total + value


class Block(NamedTuple):
    """Results with a row for each combo and a column for each place. NaN means no value."""

    score: Floats
    cost: Floats
    latency: Floats


class Evidence:
    """The rows of all combos that were tried. Its size does not depend on that of the space."""

    def __init__(self, order: Sequence[str]) -> None:
        self.order = order
        self.places = {datapoint: place for place, datapoint in enumerate(order)}
        self.rows: dict[Combo, Observations] = {}
        self.stopped: set[Combo] = set()

    def add(self, seen: Observation) -> None:
        if seen.combo not in self.rows:
            self.rows[seen.combo] = Observations(seen.combo)
        self.rows[seen.combo].add(self.places[seen.datapoint], seen)

    def row(self, combo: Combo) -> Observations:
        return self.rows.get(combo) or Observations(combo)

    def complete(self, combo: Combo) -> bool:
        """Return whether the combo has been tried on every datapoint."""
        return len(self.rows.get(combo, ())) == len(self.order)

    def running(self, combos: Iterable[Combo]) -> list[Combo]:
        """Return those of `combos` that have not been dropped."""
        return [combo for combo in combos if combo not in self.stopped]

    def measured(self) -> list[Observations]:
        """Return the rows that have a score and may still be chosen."""
        return [row for row in self.rows.values() if row.scored and row.combo not in self.stopped]

    def block(self, combos: Sequence[Combo], width: int) -> Block:
        """Return the results of these combos on the first `width` datapoints."""
        values = np.full((len(combos), width, 3), np.nan)
        for line, combo in zip(values, combos, strict=True):
            scored = self.row(combo).scored
            if places := [place for place in scored if place < width]:
                line[places] = [scored[place][2:5] for place in places]
        return Block(*np.moveaxis(values, 2, 0))

    def up_to(self, combos: Iterable[Combo], width: int) -> "Grid":
        """Return the cells that these combos lack among the first `width` datapoints."""
        return Grid(self, self.running(combos), min(width, len(self.order)))

    def next_cells(self, wanted: Iterable[tuple[Combo, int]]) -> list[Cell]:
        """Return the next `count` untried cells of each (combo, count), in order of place."""
        picks = []
        for combo, count in wanted:
            row = self.row(combo)
            lacking = (place for place in range(len(self.order)) if place not in row)
            picks += [(place, combo) for place in islice(lacking, count)]
        picks.sort(key=lambda pick: pick[0])
        return [Cell(combo, self.order[place]) for place, combo in picks]


class Grid:
    """A round that makes its cells on demand, datapoint by datapoint across the combos.

    In that order a run that is cut short has measured every combo alike.
    """

    def __init__(self, evidence: Evidence, combos: Sequence[Combo], width: int) -> None:
        self._evidence = evidence
        self._combos = combos
        self._width = width
        begun = (evidence.rows[combo] for combo in combos if combo in evidence.rows)
        known = sum(place < width for row in begun for place in (*row.scored, *row.unscored))
        self._size = len(combos) * width - known

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Cell]:
        rows = self._evidence.rows
        for place, datapoint in enumerate(self._evidence.order[: self._width]):
            for combo in self._combos:
                if place not in rows.get(combo, ()):
                    yield Cell(combo, datapoint)


def paired_standings(rows: Sequence[Observations], lean: float = CAUTIOUS) -> list[Standing]:
    """Return each row's means, with its score estimated on the datapoints of the fullest row.

    The mean of a shorter row's unseen part is moved by `lean` standard errors. By default it is
    moved down, so that luck on a few datapoints does not win.
    """
    if not rows:
        return []
    enough = THIN * max(len(row.scored) for row in rows)
    full = [row for row in rows if len(row.scored) >= enough]
    reference = max(full, key=lambda row: (len(row), row.score))
    return [
        row.standing()
        if len(row.scored) >= enough and len(row) >= len(reference)
        else row.standing()._replace(score=_difference_estimate(row, reference, lean))
        for row in rows
    ]


def _difference_estimate(row: Observations, reference: Observations, lean: float) -> float:
    """Estimate the row's mean score over its own datapoints and those of `reference`.

    This is survey sampling's difference estimator. The unseen scores are predicted as the
    reference's plus the mean paired difference, which assumes that the shared datapoints are a
    random sample. The standard error is that of predicting the mean of the unseen differences.

    With no shared datapoint, the row's own mean is used, with 1/4 as the largest variance that a
    score can have. A row of zeros stays at 0, unless the reference scored 0 there too.
    """
    pairs = [
        (seen.score or 0.0, reference.scored[place].score or 0.0)
        for place, seen in row.scored.items()
        if place in reference.scored
    ]
    shared, unseen = len(pairs), len(reference.scored) - len(pairs)
    has_only_hard_ones = bool(pairs) and not any(other for _, other in pairs)
    if not unseen or not (row.score_sum or has_only_hard_ones):
        return row.score
    if pairs:
        gap = sum(own - other for own, other in pairs) / shared
        squares = sum((own - other - gap) ** 2 for own, other in pairs)
        rest = (reference.score_sum - sum(other for _, other in pairs)) / unseen + gap
    else:
        shared, squares, rest = len(row.scored), len(row.scored) / 4, row.score
    # The added half keeps a short run of agreement from passing for certainty.
    error = sqrt((squares + 0.5) / shared * (1 / shared + 1 / unseen))
    rest = _clipped(_clipped(rest) + lean * error)
    return (row.score_sum + unseen * rest) / (len(row.scored) + unseen)


def _clipped(score: float) -> float:
    return min(max(score, 0.0), 1.0)
