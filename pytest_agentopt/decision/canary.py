"""Says `promote`, `roll back` or `wait` of a canary, however often it is asked.

Tasks that share a key are one unit, and units are taken in the order in which they began. They are
cut into blocks that each hold both combos, and a block's value is the locked combo's mean score
less the challenger's. So a change in the traffic, or in the canary's share, is not taken for a
difference between the combos. The blocks' mean is then tested by betting (Waudby-Smith and Ramdas,
2024). That assumes that units are independent, and that whether a task gets feedback does not
depend on how its combo did. A score that is revised, as a key's mean is, departs from the proof,
and benchmarks/production.py measures that case.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from math import log
from statistics import fmean

import numpy as np

from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.core.text import rounded_up
from pytest_agentopt.decision.bounds import RISK

# A good challenger is rolled back at most 5% of the time: for its score, or for its errors.
_RISK_OF_SCORES, _RISK_OF_ERRORS = 0.04, 0.01
# A block closes once each combo has this many units. With fewer, uneven blocks waste more of the
# data. With more, a challenger that fails outright is caught later.
_LEAST_OF_EACH = 3
_DIGITS = 4  # Blocks are counted by their value to this many decimals, which bounds the memory.
# Each bettor stakes a fixed share of its wealth on every block. Any shares give a valid test. Those
# that bet on a loss are bolder, because a large loss is the one to catch soon.
_BETS = (np.arange(32) + 0.5) / 32
_BOLD_BETS = np.sqrt(_BETS)
# A forecast starts from these imagined blocks, which are as two combos that both pass 80% give.
_IMAGINED = Counter({-0.3: 5, 0.3: 5})
_MOST_BLOCKS = 10**7
_SIZE_STEP = 1.1


class CanaryAdvice(StrEnum):
    PROMOTE = "promote"
    ROLL_BACK = "roll back"
    WAIT = "wait"


@dataclass(frozen=True)
class BlockLosses:
    """How many blocks had each loss. A loss is from -1 to 1."""

    counts: Mapping[float, float]

    @classmethod
    def of(cls, units: Iterable[tuple[bool, float]]) -> "BlockLosses":
        """Cut units into blocks. Each is whether it had the challenger, and its mean score."""
        counts, block = Counter[float](), (list[float](), list[float]())
        for is_challenger, score in units:
            block[is_challenger].append(score)
            if min(map(len, block)) >= _LEAST_OF_EACH:
                counts[round(fmean(block[0]) - fmean(block[1]), _DIGITS)] += 1
                block = [], []
        return cls(counts)

    @property
    def size(self) -> float:
        return sum(self.counts.values())

    @property
    def mean(self) -> float | None:
        return sum(x * n for x, n in self.counts.items()) / self.size if self.counts else None

    def shows_under(self, limit: float, risk: float, times: float = 1.0) -> bool:
        """Return whether a mean of `limit` or more is ruled out, with `times` as many blocks."""
        return bool(self.counts) if limit >= 1 else self._wins(_BETS, 1, limit, risk, times)

    def shows_a_loss(self, risk: float, times: float = 1.0) -> bool:
        return self._wins(_BOLD_BETS, -1, 0.0, risk, times)

    def _wins(self, bets: Floats, sign: int, limit: float, risk: float, times: float) -> bool:
        """Return whether bettors on `sign` times the loss being under `limit` have won enough.

        The odds are fair if the mean is at the limit. By Ville's inequality, the bettors' mean
        wealth then ever reaches 1 / `risk` with a chance of at most `risk`.
        """
        values, counts = np.array(list(self.counts)), np.array(list(self.counts.values()))
        wealth = np.log1p(np.outer(bets, (limit - sign * values) / (1 - limit))) @ counts * times
        return bool(np.logaddexp.reduce(wealth) >= log(len(bets) / risk))


@dataclass(frozen=True)
class CanaryTest:
    """The evidence on a challenger. In `errors`, a task scores 0 if it raised, and otherwise 1."""

    scores: BlockLosses
    errors: BlockLosses
    tolerance: float

    @cached_property
    def advice(self) -> CanaryAdvice:
        """Promote if a loss past the tolerance is ruled out. If not, roll back on any loss."""
        if self.scores.shows_under(self.tolerance, RISK):
            return CanaryAdvice.PROMOTE
        if self.scores.shows_a_loss(_RISK_OF_SCORES) or self.has_more_errors:
            return CanaryAdvice.ROLL_BACK
        return CanaryAdvice.WAIT

    @property
    def has_more_errors(self) -> bool:
        return self.errors.shows_a_loss(_RISK_OF_ERRORS)

    @cached_property
    def worst_loss(self) -> float:
        """Return the largest loss that is not ruled out, by bisection, or 0 if a gain is shown."""
        low, high = 0.0, 1.0
        while high - low > 10**-_DIGITS:
            middle = (low + high) / 2
            low, high = (low, middle) if self.scores.shows_under(middle, RISK) else (middle, high)
        return round(high, _DIGITS) if low else 0.0

    def tasks_needed(self, graded: int, share: float) -> int | None:
        """Return about how many more graded tasks would settle it, or None if none would.

        It assumes that later blocks are like those so far. `graded` tasks gave those, and `share`
        of the tasks get the challenger.
        """
        seen = self.scores.size
        a_block = graded / seen if seen else _LEAST_OF_EACH / min(share, 1 - share)
        likely = BlockLosses(_IMAGINED + Counter(self.scores.counts))
        size = (seen + 1) * _SIZE_STEP
        while size <= _MOST_BLOCKS:
            times = size / likely.size
            is_good = likely.shows_under(self.tolerance, RISK, times)
            if is_good or likely.shows_a_loss(_RISK_OF_SCORES, times):
                return rounded_up((size - seen) * a_block)
            size *= _SIZE_STEP
        return None
