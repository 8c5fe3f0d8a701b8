"""Holds every finished trial of one eval, indexed by combo and datapoint."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_agentopt.core.calls import Bounds
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import known_mean
from pytest_agentopt.core.trial import Trial


class CellMeans(NamedTuple):
    """The means over one combo's scored repeats on one datapoint. `None` means unknown."""

    score: float | None
    cost_usd: float | None
    latency_s: float | None
    cost_bounds: Bounds | None = None  # What is known of the cost when `cost_usd` is None.

    @property
    def cost_range(self) -> Bounds | None:
        return Bounds.of(self.cost_usd, self.cost_bounds)


def mean_cost_range(trials: Iterable[Trial | CellMeans]) -> Bounds | None:
    """Return bounds on the scored trials' mean cost, or None if any cost has no bounds."""
    ranges = [trial.cost_range for trial in trials if trial.score is not None]
    known = [each for each in ranges if each]
    if not known or len(known) < len(ranges):
        return None
    return Bounds(*(sum(ends) / len(known) for ends in zip(*known, strict=True)))


def cell_means(trials: Iterable[Trial]) -> CellMeans:
    """Return the mean score, cost and latency of those trials that have a score."""
    scored = [trial for trial in trials if trial.score is not None]
    cost = known_mean([trial.cost_usd for trial in scored])
    return CellMeans(
        known_mean([trial.score for trial in scored]),
        cost,
        known_mean([trial.latency_s for trial in scored]),
        mean_cost_range(scored) if cost is None else None,
    )


class TrialTable:
    """The trials of one eval, with a row for each combo and a column for each datapoint.

    The gate's extra samples are kept out of the rows, but iterating gives every trial.
    """

    def __init__(self, roles: Sequence[str], trials: Iterable[Trial] = ()) -> None:
        self.roles = tuple(roles)
        self.trials: list[Trial] = []
        self._rows: dict[Combo, dict[str, list[Trial]]] = {}
        self._extras: dict[Combo, dict[str, list[Trial]]] = {}
        for trial in trials:
            self.add(trial)

    def __len__(self) -> int:
        return len(self.trials)

    def __iter__(self) -> Iterator[Trial]:
        return iter(self.trials)

    def add(self, trial: Trial) -> None:
        self.trials.append(trial)
        rows = self._extras if trial.is_extra else self._rows
        rows.setdefault(trial.combo, {}).setdefault(trial.datapoint, []).append(trial)

    @property
    def combos(self) -> list[Combo]:
        return list(self._rows)

    def row(self, combo: Combo) -> Mapping[str, Sequence[Trial]]:
        """Return the combo's trials by datapoint, with one for each repeat."""
        return self._rows.get(combo, {})

    def extras(self, combo: Combo) -> Mapping[str, Sequence[Trial]]:
        """Return the combo's extra samples by datapoint."""
        return self._extras.get(combo, {})

    def by_repeat(self, combo: Combo, datapoint: str) -> dict[int, Trial]:
        """Return the combo's trials on a datapoint by repeat number, extra samples included."""
        both = (*self.row(combo).get(datapoint, ()), *self.extras(combo).get(datapoint, ()))
        return {trial.repeat: trial for trial in both}

    def trials_of(self, combo: Combo) -> list[Trial]:
        return [trial for repeats in self.row(combo).values() for trial in repeats]

    def outcome(self, combo: Combo, datapoint: str) -> CellMeans:
        return cell_means(self.row(combo).get(datapoint, ()))

    def outcomes(self, combo: Combo) -> dict[str, CellMeans]:
        """Return the combo's means on each datapoint that has a score."""
        every = {datapoint: cell_means(trials) for datapoint, trials in self.row(combo).items()}
        return {datapoint: each for datapoint, each in every.items() if each.score is not None}

    def sound_outcomes(self, combo: Combo) -> dict[str, CellMeans]:
        """Return the same as `outcomes`, but without the trials that an outage spoilt."""
        row = self.row(combo)
        sound = {key: [each for each in row[key] if each.is_evidence] for key in row}
        return {datapoint: cell_means(trials) for datapoint, trials in sound.items() if trials}
