"""Takes a combo out of the search once a metric's mean is known to be outside its limits."""

from collections.abc import Iterable, Sequence

import numpy as np

from pytest_agentopt.core.metrics import breaches, metric_means
from pytest_agentopt.core.objective import Range
from pytest_agentopt.core.problem import Combo, Problem
from pytest_agentopt.core.statistics import mean_interval
from pytest_agentopt.core.trial import End, Ending, Halt, Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.runtime.errors import unknown_name

# These are set by hand. An unfinished row is tested once it has this many values.
_FEWEST_DATAPOINTS = 5
_ALPHA = 0.002  # The two-sided level is small, because a row is tested again in every round.
_PASSES_TO_MISS_A_METRIC = 20  # A metric that this many passes never recorded is taken for a typo.


class MetricLimits:
    """Holds each combo to the marker's limits on metrics, as its trials come in."""

    def __init__(self, problem: Problem, table: TrialTable, datapoints: int) -> None:
        """`datapoints` is the length of a complete row."""
        self.ruled_out: dict[Combo, str] = {}  # Each value is the reason.
        self._ranges = problem.metric_ranges
        self._table, self._datapoints = table, datapoints
        self._spans: dict[str, Range] = {}  # Each is the range of all values of a metric so far.
        self._passes = 0

    def check(self, new: Sequence[Trial]) -> None:
        """Take in new trials, and rule out those of their combos that break a limit."""
        for trial in new if self._ranges else ():
            self._passes += trial.end is End.PASSED
            for name, value in trial.metrics.items():
                low, high = self._spans.get(name, (value, value))
                self._spans[name] = Range(min(low, value), max(high, value))
        for combo in dict.fromkeys(trial.combo for trial in new) if self._ranges else ():
            if why := next(iter(self._breaches(combo)), ""):
                self.ruled_out.setdefault(combo, why)

    def halt_if_never_recorded(self) -> None:
        """Raise `Halt` if the marker limits a metric that the eval does not seem to record."""
        for name in self._ranges if self._passes >= _PASSES_TO_MISS_A_METRIC else ():
            if name not in self._spans:
                unknown = unknown_name("metric", name, self._spans)
                raise Halt(Ending.ERROR, f"the marker limits an {unknown}")

    def _breaches(self, combo: Combo) -> Iterable[str]:
        """Return a description of each limit that the combo is known to break.

        A complete row is judged by its mean. An unfinished one breaks a limit if its whole t
        interval over datapoints lies outside it. That assumes a roughly normal mean, and makes no
        formal correction for repeated looks.
        """
        row = self._table.row(combo)
        means = metric_means(self._table.trials_of(combo))
        if len(row) >= self._datapoints:
            return breaches(self._ranges, means) if self._table.outcomes(combo) else ()
        by_datapoint = [metric_means(trials) for trials in row.values()]
        clear = {}
        for name, limits in self._ranges.items():
            values = np.array([each[name] for each in by_datapoint if name in each])
            if len(values) >= _FEWEST_DATAPOINTS:
                # Values that have not varied yet may still go as far as any other combo's.
                span = self._spans[name].high - self._spans[name].low
                low, high = mean_interval(values - means[name], span, _ALPHA)
                if means[name] + high < limits.low or means[name] + low > limits.high:
                    clear[name] = limits
        return breaches(clear, means)
