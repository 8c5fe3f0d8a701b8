"""The Pareto frontier over score, cost and latency."""

from collections.abc import Sequence

import numpy as np

from pytest_agentopt.core.space import Combo
from pytest_agentopt.search.result import ComboSummary, Interval
from pytest_agentopt.search.standings import THIN


def frontier(summaries: Sequence[ComboSummary]) -> set[Combo]:
    """The combos that no other matches on all three and beats on one.

    An unknown value counts as the worst it can be, so nothing wins on it. Beside a much better
    measured combo, each value counts as the bad end of its interval, so luck neither earns a place
    nor takes one away.
    """
    if not summaries:
        return set()
    # Sorted with the surest scores first, which displace the most.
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
    """Lower is better: three at their worst, the three means, and then the row's width."""
    most = summary.cost_bounds.high if summary.cost_bounds else np.inf
    return (
        -(summary.score_interval or (0.0, 1.0))[0],
        summary.cost_interval[1] if summary.cost_interval else most,
        _high_end(summary.latency_interval),
        -(summary.score or 0.0),
        most if summary.cost_usd is None else summary.cost_usd,
        np.inf if summary.latency_s is None else summary.latency_s,
        summary.datapoints,
    )


def _high_end(interval: Interval | None) -> float:
    return interval[1] if interval else np.inf
