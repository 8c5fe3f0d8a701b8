"""Averages the numbers that an eval records with `trial.metric`, and checks their limits."""

import math
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean

from pytest_agentopt.core.objective import Range
from pytest_agentopt.core.trial import Trial


def metric_means(trials: Iterable[Trial]) -> dict[str, float]:
    """Return each metric's mean over the trials that recorded it and that count as evidence."""
    values: dict[str, list[float]] = {}
    for trial in trials:
        for name, value in trial.metrics.items() if trial.metrics and trial.is_evidence else ():
            values.setdefault(name, []).append(value)
    return {name: fmean(values[name]) for name in sorted(values)}


def breaches(ranges: Mapping[str, Range], means: Mapping[str, float]) -> Iterator[str]:
    """Yield a sentence for each limited metric whose mean is missing or out of its range."""
    for name, (low, high) in ranges.items():
        if (mean := means.get(name)) is None:
            yield f"no trial recorded the metric {name!r}, which has a limit"
        elif mean < low and not math.isclose(mean, low):
            yield f"the mean of the metric {name!r} is {mean:.4g}, under its min of {low:g}"
        elif mean > high and not math.isclose(mean, high):
            yield f"the mean of the metric {name!r} is {mean:.4g}, over its max of {high:g}"
