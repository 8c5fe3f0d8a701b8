"""A trial table as one line for each combo."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace

from pytest_agentopt.core.frontier import frontier
from pytest_agentopt.core.space import Combo
from pytest_agentopt.core.statistics import amount_interval, score_interval
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.core.trial_table import TrialTable, known_mean, mean_cost_range, outcome_of
from pytest_agentopt.search.evidence import p95
from pytest_agentopt.search.result import ComboSummary, Interval


def summarise(
    table: TrialTable,
    *,
    without: Container[str] = (),
    stopped: Callable[[Combo], bool] = lambda combo: False,
) -> list[ComboSummary]:
    """Best score first, leaving out the datapoints in `without`.

    A combo that is `stopped`, or whose every trial was an error, is never on the frontier.
    """
    summaries = [
        summarise_combo(combo, (trials for id_, trials in row.items() if id_ not in without))
        for combo in table.combos
        for row in [table.row(combo)]
    ]
    working = [each for each in summaries if _works(each) and not stopped(each.combo)]
    best = frontier(working)
    flagged = (replace(each, pareto=True) if each.combo in best else each for each in summaries)
    return sorted(flagged, key=_best_first)


def summarise_combo(combo: Combo, cells: Iterable[Sequence[Trial]]) -> ComboSummary:
    """`cells` has each datapoint's repeats. Intervals count datapoints, as repeats are alike."""
    cells = list(cells)
    ends = Counter(trial.end for trials in cells for trial in trials)
    scored = [trial for trials in cells for trial in trials if trial.score is not None]
    # A lone trial has the fields of its own outcome, and most cells have one.
    means = [trials[0] if len(trials) == 1 else outcome_of(trials) for trials in cells]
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
    )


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
