"""Says how many failures in a row show that a datapoint which always passed is broken.

The null hypothesis is that nothing changed: each datapoint has its own unknown pass rate p, and all
tries are independent. Nothing is assumed about how p varies among the datapoints.

A datapoint then passes all k of its baseline's samples and fails its next m tries (a streak) with
probability p^k (1-p)^m. Its k samples are mixed, with both a pass and a failure, with probability 1
- p^k - (1-p)^k. Let r be the largest ratio of the first to the second, over all p. So the mixed
datapoints in a baseline limit how many streaks chance can give.

The p-value of d streaks beside M mixed datapoints is taken to be C(M + d, d) * r^d. That is a union
bound over which d of those M + d datapoints are the streaks.
"""

from functools import cache
from math import comb, log
from typing import NamedTuple

import numpy as np

SHORTEST = 3  # The shortest and the longest streak that a rule may ask for. Both are judgements.
_LONGEST = 20
_PASS_RATES = np.linspace(0.001, 0.999, 999)  # The grid on which the largest ratio is sought.


class StreakRule(NamedTuple):
    """A gate fails if `datapoints` steady datapoints each fail `failures` times in a row."""

    datapoints: int
    failures: int


def rule_for(samples: int, mixed: int, level: float) -> StreakRule:
    """Return the least demanding rule whose p-value is at most `level`.

    It has the fewest datapoints, and then the fewest failures. `samples` is k, which must be 2 or
    more, and `mixed` is M.
    """
    datapoints = 1
    while True:
        ways = comb(mixed + datapoints, datapoints)
        for failures in range(SHORTEST, _LONGEST + 1):
            if log(ways) + datapoints * log(_worst_odds(samples, failures)) <= log(level):
                return StreakRule(datapoints, failures)
        datapoints += 1


@cache
def _worst_odds(samples: int, failures: int) -> float:
    """Return r: the largest ratio of a streak's probability to that of mixed samples."""
    passing, failing = _PASS_RATES, 1 - _PASS_RATES
    mixed = 1 - passing**samples - failing**samples
    return float((passing**samples * failing**failures / mixed).max())
