"""Sums up a trial table as one line for each combo, and finds the Pareto frontier among those."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pytest_agentopt.core.calls import Bounds
from pytest_agentopt.core.flakiness import Flakiness
from pytest_agentopt.core.metrics import metric_means
from pytest_agentopt.core.objective import Standing
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import (
    THIN,
    Interval,
    amount_interval,
    known_mean,
    p95,
    score_interval,
)
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.core.trial_table import TrialTable, cell_means, mean_cost_range


@dataclass(frozen=True)
class ComboSummary:
    """One combo's line in a report.

    Means are over its scored trials, and intervals are at 95%. `None` means unknown.
    """

    combo: Combo
    trials: int  # How many of its trials have a score.
    datapoints: int  # How many datapoints have a score.
    errors: int  # Trials in which the agent raised, timed out or passed a limit.
    provider_errors: int
    skipped: int
    score: float | None
    score_interval: Interval | None
    cost_usd: float | None
    cost_interval: Interval | None
    latency_s: float | None
    latency_interval: Interval | None
    latency_p95_s: float | None
    pareto: bool = False  # Whether it is on the Pareto frontier of score, cost and latency.
    cost_bounds: Bounds | None = None  # What is known of the cost when `cost_usd` is None.
    ungraded: int = 0
    metrics: Mapping[str, float] = field(default_factory=dict)  # The mean of each metric.
    flakiness: Flakiness | None = None  # This is set if some datapoint has several samples.
    monthly_usd: float | None = None  # The bill at the eval's `monthly_volume`.

    @property
    def pass_all(self) -> float | None:
        return self.flakiness.pass_all if self.flakiness else None

    @property
    def standing(self) -> Standing:
        figures = self.cost_usd, self.latency_s, self.latency_p95_s
        return Standing(self.combo, self.score or 0.0, *figures)


def summarise(
    table: TrialTable,
    *,
    without: Container[str] = (),
    stopped: Callable[[Combo], bool] = lambda combo: False,
) -> list[ComboSummary]:
    """Return each combo's summary, best score first, leaving out the datapoints in `without`.

    A combo that is `stopped`, or whose every trial was an error, is never on the frontier.
    """
    summaries = [
        summarise_combo(combo, (trials for id_, trials in row.items() if id_ not in without))
        for combo in table.combos
        for row in [table.row(combo)]
    ]
    summaries = [_with_extras(each, table) for each in summaries]
    working = [each for each in summaries if _works(each) and not stopped(each.combo)]
    best = frontier(working)
    flagged = (replace(each, pareto=True) if each.combo in best else each for each in summaries)
    return sorted(flagged, key=_best_first)


def summarise_combo(combo: Combo, cells: Iterable[Sequence[Trial]]) -> ComboSummary:
    """Sum up one combo's trials. `cells` has a list of repeats for each datapoint.

    Each interval is computed from the datapoints' means, because repeats of one datapoint are not
    independent of each other.
    """
    cells = list(cells)
    ends = Counter(trial.end for trials in cells for trial in trials)
    scored = [trial for trials in cells for trial in trials if trial.score is not None]
    # Most datapoints have one trial, which has the same fields as its own means would.
    means = [trials[0] if len(trials) == 1 else cell_means(trials) for trials in cells]
    means = [each for each in means if each.score is not None]
    score = known_mean([trial.score for trial in scored])
    cost = known_mean([trial.cost_usd for trial in scored])
    latency = known_mean([trial.latency_s for trial in scored])
    return ComboSummary(
        combo=combo,
        trials=len(scored),
        datapoints=len(means),
        errors=ends[End.AGENT_ERROR] + ends[End.OVER_LIMIT],
        provider_errors=ends[End.PROVIDER_ERROR],
        skipped=ends[End.SKIPPED],
        ungraded=ends[End.UNGRADED],
        score=score,
        score_interval=_interval(score_interval, (each.score for each in means), score),
        cost_usd=cost,
        cost_interval=_interval(amount_interval, (each.cost_usd for each in means), cost),
        latency_s=latency,
        latency_interval=_interval(amount_interval, (each.latency_s for each in means), latency),
        latency_p95_s=None if latency is None else p95(_known(each.latency_s for each in scored)),
        cost_bounds=mean_cost_range(scored) if cost is None else None,
        metrics=metric_means(scored),
        flakiness=Flakiness.among(scored) if len(scored) > len(means) else None,
    )


def _with_extras(summary: ComboSummary, table: TrialTable) -> ComboSummary:
    """Return the summary with its flakiness measured on the gate's extra samples too.

    If every datapoint has several extra samples, only those are used. The search's own trials
    flatter the combo, because it was chosen for doing well in them.
    """
    if not (extras := table.extras(summary.combo)):
        return summary
    row = table.row(summary.combo)
    is_whole = all(len(extras.get(key, ())) > 1 for key in row)
    cells = [*(() if is_whole else row.values()), *extras.values()]
    return replace(summary, flakiness=Flakiness.among(x for cell in cells for x in cell))


def _interval(
    method: Callable[[Sequence[float], float], Interval | None],
    values: Iterable[float | None],
    mean: float | None,
) -> Interval | None:
    return None if mean is None else method(_known(values), mean)


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _works(summary: ComboSummary) -> bool:
    return summary.trials > summary.errors + summary.provider_errors


def _best_first(summary: ComboSummary) -> tuple[bool, float, bool, float]:
    score, cost = summary.score, summary.cost_usd
    return score is None, -round(score or 0.0, 9), cost is None, cost or 0.0


def frontier(summaries: Sequence[ComboSummary]) -> set[Combo]:
    """Return the Pareto frontier: the combos that no other dominates on score, cost and latency.

    One combo dominates another if it is as good on all three and better on one. An unknown value
    counts as the worst that it can be, so nothing wins on it. When a combo is compared with a much
    better measured one (see `THIN`), its values count as the bad ends of their intervals, so luck
    neither earns it a place nor takes one from the other.
    """
    if not summaries:
        return set()
    # np.unique sorts the highest lower bounds on the score first. Those dominate the most others.
    measures = np.round([_losses(each) for each in summaries], 12)
    points, point_of = np.unique(measures, axis=0, return_inverse=True)
    worst, means, widths = points[:, :3], points[:, 3:6], points[:, 6:]
    left, turn = np.arange(len(points)), -1
    while (place := np.searchsorted(left, turn, side="right")) < len(left):
        turn = left[place]
        own = np.where(widths[turn] < THIN * widths[left], worst[turn], means[turn])
        theirs = np.where(widths[left] < THIN * widths[turn], worst[left], means[left])
        left = left[~((own <= theirs).all(axis=1) & (own < theirs).any(axis=1))]
    flags = np.isin(point_of.ravel(), left)
    return {each.combo for each, flag in zip(summaries, flags, strict=True) if flag}


def _losses(summary: ComboSummary) -> tuple[float, ...]:
    """Return the numbers that `frontier` compares, with the score negated so that lower is better.

    They are the score, cost and latency at the bad ends of their intervals, then the same three
    means, and last the number of datapoints.
    """
    most = summary.cost_bounds.high if summary.cost_bounds else np.inf
    return (
        -(summary.score_interval or (0.0, 1.0))[0],
        summary.cost_interval[1] if summary.cost_interval else most,
        summary.latency_interval[1] if summary.latency_interval else np.inf,
        -(summary.score or 0.0),
        most if summary.cost_usd is None else summary.cost_usd,
        np.inf if summary.latency_s is None else summary.latency_s,
        summary.datapoints,
    )
