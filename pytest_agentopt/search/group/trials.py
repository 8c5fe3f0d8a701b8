"""Runs a group's bundles as trials of its evals, and sums each bundle up as one trial."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from pytest_agentopt.core.calls import Bounds
from pytest_agentopt.core.problem import Combo, Problem
from pytest_agentopt.core.statistics import p95
from pytest_agentopt.core.trial import Cell, End, Job, Trial
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.search.evidence import seeded_order
from pytest_agentopt.search.group.problem import (
    COST,
    SCORE,
    SLOW,
    bundled,
    metric_name,
    traffic_shares,
)
from pytest_agentopt.search.group.side import Side

# A batch has this many bundles, or as many as have run so far if that is more.
_FEWEST_AT_ONCE = 40
_LEAST_COST, _SLACK, _LATENCY = "least cost", "slack", "latency"
_DIGITS = 11  # Scores are rounded to this, so that floating-point error does not break ties.


class JointTrials:
    """Provides `rounds` for a joint problem, by running each bundle in the evals' own rounds."""

    def __init__(self, problem: Problem, sides: Sequence[Side], seed: int) -> None:
        self.rounds = Rounds(problem.space, self._execute)
        self._problem, self._sides = problem, sides
        self._rows: defaultdict[Combo, _GroupRow] = defaultdict(lambda: _GroupRow(len(sides)))
        self._traffic = traffic_shares([side.problem for side in sides])
        self._stops = 0
        self._turns = list(range(len(sides)))
        count = len(problem.datapoints)
        orders = [seeded_order((x.id for x in side.problem.datapoints), seed) for side in sides]
        self._bundles = {
            each.id: [bundled(order, number, count) for order in orders]
            for number, each in enumerate(problem.datapoints)
        }

    def cells_within(self, stored: Sequence[Iterable[Cell]]) -> list[Cell]:
        """Return the joint cells for which every eval's own cells are all among its `stored`."""
        known = list(map(set, stored))
        rows = [{cell.combo for cell in cells} for cells in known]
        return [
            Cell(combo, bundle)
            for combo in self._problem.space.combos
            if all(self._part(at, combo) in row for at, row in enumerate(rows))
            for bundle in self._bundles
            if all(x.issuperset(self._cells(at, combo, bundle)) for at, x in enumerate(known))
        ]

    def _execute(self, jobs: Iterator[Job], hand_back: Callable[[Job, Trial], None]) -> None:
        """Run the jobs in batches, so that a run that is cut short has measured all evals alike."""
        while some := list(islice(jobs, max(_FEWEST_AT_ONCE, len(self.rounds.table)))):
            first = some[0]
            phase = self.rounds.of(first.combo).history[-1].phase
            try:
                for at in self._turns:
                    cells = (x for job in some for x in self._cells(at, job.combo, job.datapoint))
                    rounds = self._sides[at].rounds.of(self._part(at, first.combo))
                    rounds.run(cells, phase, replay_only=first.replay_only)
                self._turns.reverse()  # The last eval's fixtures are still set up.
            finally:
                self._pass_on_stops()
                for job in some:
                    if trial := self._joint_trial(job):
                        hand_back(job, trial)

    def _part(self, at: int, combo: Combo) -> Combo:
        return self._sides[at].part(combo, self._problem.space.roles)

    def _cells(self, at: int, combo: Combo, bundle: str) -> list[Cell]:
        return [Cell(self._part(at, combo), each) for each in self._bundles[bundle][at]]

    def _pass_on_stops(self) -> None:
        """Stop in the joint search whatever was refused or is broken in any eval."""
        stops = sum(len(side.rounds.refused) + len(side.rounds.broken) for side in self._sides)
        for at, side in enumerate(self._sides) if stops > self._stops else ():
            self.rounds.refused.update(side.rounds.refused)
            for combo in self._problem.space.combos if side.rounds.broken else ():
                if why := side.rounds.broken.get(self._part(at, combo)):
                    self.rounds.broken[combo] = why
        self._stops = stops

    def _joint_trial(self, job: Job) -> Trial | None:
        """Return one trial that stands for the bundle, or None if an eval has not run its share."""
        shares = []
        for at, side in enumerate(self._sides):
            part = self._part(at, job.combo)
            row, weights = side.rounds.of(part).table.row(part), self._bundles[job.datapoint][at]
            if any(len(row.get(each, ())) < side.rounds.repeats for each in weights):
                return None
            shares.append([(trial, weights[each]) for each in weights for trial in row[each]])
        joint = self._rows[job.combo]
        for means, share in zip(joint.evals, shares, strict=True):
            for trial, weight in share:
                means.add(trial, weight)
        if not all(means.weights for means in joint.evals):
            return Trial(job.combo, job.datapoint, End.SKIPPED)
        score = joint.next_for_all(SCORE, most=1.0)
        least, slack = (joint.next_for_all(each, self._traffic) for each in (_LEAST_COST, _SLACK))
        latency = joint.next_for_all(_LATENCY)
        # An unknown amount is NaN, which fails each of these comparisons with 0.
        bounds = Bounds(least, least + slack if slack >= 0 else math.inf) if least >= 0 else None
        causes = (trial.unknown_cost for share in shares for trial, _ in share)
        return Trial(
            job.combo,
            job.datapoint,
            End.PASSED if score else End.WRONG,
            round(score, _DIGITS),
            least if bounds and not slack else None,
            latency if latency >= 0 else None,
            unknown_cost=next(filter(None, causes), ""),
            cost_bounds=bounds if slack else None,
            metrics=dict(self._limited_metrics(job.combo, joint)),
        )

    def _limited_metrics(self, combo: Combo, joint: "_GroupRow") -> Iterator[tuple[str, float]]:
        """Yield each metric that has a limit. If one is unknown, mark the combo as broken."""
        for side, means in zip(self._sides, joint.evals, strict=True):
            for measure in (*means.weights, SLOW):
                if (name := metric_name(side.problem, measure)) in self._problem.metric_ranges:
                    if math.isfinite(value := means.of(measure)):
                        yield name, joint.next(name, value)
                    else:
                        why = f"{side.problem.name} limits its {measure}, which is unknown"
                        self.rounds.of(combo).broken[combo] = why


class _Means:
    """One eval's weighted means over what a combo has run so far. NaN means unknown."""

    def __init__(self) -> None:
        self.weights: dict[str, float] = {}
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._latencies: dict[tuple[str, int], float] = {}

    def add(self, trial: Trial, weight: float) -> None:
        if trial.score is None:
            return
        low, high = trial.cost_range or (math.nan, math.nan)
        latency = math.nan if trial.latency_s is None else trial.latency_s
        self._latencies[trial.datapoint, trial.repeat] = latency
        values = {SCORE: trial.score, COST: high, _LEAST_COST: low, _SLACK: high - low}
        values |= {f"metric {name}": x for name, x in trial.metrics.items() if trial.is_evidence}
        for measure, value in (values | {_LATENCY: latency}).items():
            self._sums[measure] += weight * value
            self.weights[measure] = self.weights.get(measure, 0.0) + weight

    def of(self, measure: str) -> float:
        if measure != SLOW:
            return self._sums[measure] / self.weights[measure]
        return math.nan if math.isnan(self.of(_LATENCY)) else p95([*self._latencies.values()])


class _GroupRow:
    """One combo's means in each eval, and the values that its joint trials have reported."""

    def __init__(self, evals: int) -> None:
        self.evals = [_Means() for _ in range(evals)]
        self._given: dict[str, tuple[int, float]] = {}

    def next_for_all(
        self, measure: str, weights: Sequence[float] = (), most: float = math.inf
    ) -> float:
        """Return the next value of a measure that is a weighted mean over the evals."""
        pairs = zip(self.evals, weights or [1 / len(self.evals)] * len(self.evals), strict=True)
        mean = sum(weight * each.of(measure) for each, weight in pairs if weight)
        return self.next(measure, mean, 0.0, most)

    def next(self, name: str, mean: float, low: float = -math.inf, high: float = math.inf) -> float:
        """Return the value, from `low` to `high`, that brings the joint row's mean to `mean`.

        That is the bundle's own mean, except with skipped datapoints or for a percentile.
        """
        count, total = self._given.get(name, (0, 0.0))
        value = min(max((count + 1) * mean - total, low), high)  # NaN stays NaN.
        self._given[name] = count + 1, total + value
        return value
