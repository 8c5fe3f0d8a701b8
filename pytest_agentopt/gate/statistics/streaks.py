"""How many failures in a row show that a datapoint which always passed is broken.

An unchanged datapoint that passes with chance p gives k passes and then m failures with chance
p^k (1-p)^m. Whatever p is, that is at most some factor times the chance that its k samples were
mixed. So the mixed datapoints that a baseline does have bound how many streaks can come by luck,
with no assumption about how flaky the agent is.
"""

from functools import cache
from math import comb, log
from typing import NamedTuple

import numpy as np

SHORTEST = 3
_LONGEST = 20
_CHANCES = np.linspace(0.001, 0.999, 999)


class StreakRule(NamedTuple):
    datapoints: int  # So many,
    failures: int  # each with so many in a row.


def rule_for(samples: int, mixed: int, level: float) -> StreakRule:
    """The fewest datapoints, then the fewest failures, that luck gives less often than `level`."""
    datapoints = 1
    while True:
        ways = comb(mixed + datapoints, datapoints)
        for failures in range(SHORTEST, _LONGEST + 1):
            if log(ways) + datapoints * log(_factor(samples, failures)) <= log(level):
                return StreakRule(datapoints, failures)
        datapoints += 1


@cache
def _factor(samples: int, failures: int) -> float:
    passing, failing = _CHANCES, 1 - _CHANCES
    mixed = 1 - passing**samples - failing**samples
    return float((passing**samples * failing**failures / mixed).max())
