"""Joins a selector to the rounds that run its trials, and tells it all that they find."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from operator import length_hint

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.trial import Cell, Ending, Halt
from pytest_agentopt.core.trial_table import cell_means, mean_cost_range
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.search.evidence import Observation
from pytest_agentopt.search.metric_limits import MetricLimits
from pytest_agentopt.search.result import Progress
from pytest_agentopt.search.selectors.base import Selector

_MOST_IDLE_ROUNDS = 1000  # A selector is stuck after this many rounds in a row with no new trial.


class Driver:
    """Runs the cells that a selector asks for, and keeps its evidence up to date."""

    def __init__(
        self,
        selector: Selector,
        rounds: Rounds,
        watch: Callable[[Progress], None] | None,
        ruled_out: Mapping[Combo, str] | None = None,
    ) -> None:
        self.limits = MetricLimits(selector.problem, rounds.table, len(selector.order))
        self.limits.ruled_out.update(ruled_out or {})
        self.selector = selector
        self.rounds = rounds
        self._watch = watch
        self._told = 0  # The selector has been told of this many of the table's trials.
        # This counts the refused, the broken and the ruled out, as last seen.
        self._stops = (0, 0, 0)
        self._tell()

    def search(self, ask: Callable[[], Iterable[Cell]]) -> None:
        """Run rounds until `ask` returns no cells, or no answer can come of them."""
        idle = 0
        while not self._hopeless():
            cells = ask() or ()
            size, remaining = length_hint(cells), iter(cells)
            if (first := next(remaining, None)) is None:
                return
            before = self._told
            self.limits.halt_if_never_recorded()
            self.run(self._checked(chain([first], remaining)), "search", size)
            idle = idle + 1 if self._told == before else 0
            if idle > _MOST_IDLE_ROUNDS:
                raise Halt(
                    Ending.ERROR,
                    f"{type(self.selector).__name__}.ask() keeps asking for trials that have run. "
                    "It must return no cells to end the search.",
                )

    def complete(self, combo: Combo, width: int | None = None) -> None:
        """Run the combo on the first `width` datapoints, or on all of them."""
        cells = self.selector.evidence.up_to([combo], width or len(self.selector.order))
        if len(cells):
            self.run(cells, "baseline", len(cells))

    def run(self, cells: Iterable[Cell], phase: str, size: int) -> None:
        """Run one round of about `size` cells. The selector is told even if the round halts."""
        if self._watch:
            self._watch(self._progress(phase, size))
        try:
            self.rounds.run(cells, phase, replay_only=phase == "warm")
        finally:
            self._tell(whole_cells_only=phase == "warm")

    def _progress(self, phase: str, size: int) -> Progress:
        leader = self.selector.leader()
        return Progress(
            round=len(self.rounds.history) + 1,
            phase=phase,
            trials=size * self.rounds.repeats,
            combos_left=len(self.selector.contenders()) if phase in ("warm", "search") else 1,
            leader=leader.combo if leader else None,
            leader_score=self.selector.evidence.row(leader.combo).score if leader else None,
        )

    def _tell(self, whole_cells_only: bool = False) -> None:
        """Tell the selector of the new trials, and of the combos that are out.

        With `whole_cells_only`, a cell that the cache served only some repeats of stays untold, so
        that the selector can still ask for it.
        """
        table, evidence = self.rounds.table, self.selector.evidence
        new = table.trials[self._told :]
        cells = dict.fromkeys((each.combo, each.datapoint) for each in new)
        self._told = len(table)
        observations = []
        for combo, datapoint in cells:
            trials = table.row(combo)[datapoint]
            if datapoint not in evidence.places or (
                whole_cells_only and len(trials) < self.rounds.repeats
            ):
                continue
            means = trials[0] if len(trials) == 1 else cell_means(trials)
            latencies = tuple(
                each.latency_s
                for each in trials
                if each.score is not None and each.latency_s is not None
            )
            cost, slack = means.cost_usd, 0.0
            if cost is None and (bounds := mean_cost_range(trials)):
                cost, slack = bounds.low, bounds.high - bounds.low
            observations.append(
                Observation(combo, datapoint, means.score, cost, means.latency_s, latencies, slack)
            )
        if observations:
            self.selector.tell(observations)
        self.limits.check(new)
        stops = len(self.rounds.refused), len(self.rounds.broken), len(self.limits.ruled_out)
        if stops != self._stops:
            self._stops = stops
            running = evidence.running(self.rounds.space.combos)
            self.selector.drop([combo for combo in running if self.is_out(combo)])

    def is_out(self, combo: Combo) -> bool:
        """Return whether the combo was refused, is broken, or breaks a limit on a metric."""
        return self.rounds.stopped(combo) or combo in self.limits.ruled_out

    def _hopeless(self) -> bool:
        """Return whether every combo lacks a cost or latency that the objective needs."""
        objective = self.selector.objective
        if not (objective.needs_cost or objective.needs_latency):
            return False
        rows = self.selector.evidence.measured()
        if not rows or not all(
            (objective.needs_cost and row.cost_usd is None)
            or (objective.needs_latency and row.latency_s is None)
            for row in rows
        ):
            return False
        # A candidate that has had no trial yet may be the one that has a price.
        tried = zip(*self.selector.evidence.rows, strict=True)
        in_play = zip(*self.selector.contenders(), strict=True)
        return all(set(some) >= set(every) for some, every in zip(tried, in_play, strict=False))

    def _checked(self, cells: Iterable[Cell]) -> Iterator[Cell]:
        """Yield the cells, and halt at one that is not part of the problem."""
        evidence = self.selector.evidence
        for combo, datapoint in cells:
            known = combo in evidence.rows or combo in self.rounds.space
            if not known or datapoint not in evidence.places:
                raise Halt(
                    Ending.ERROR,
                    f"{type(self.selector).__name__}.ask() asked for {combo!r} on {datapoint!r}. "
                    "Take combos from self.space.combos, and datapoints from self.order.",
                )
            yield Cell(combo, datapoint)
