"""Holds a run to the cap on what it may spend."""

import threading

from pytest_agentopt.core.text import decimal
from pytest_agentopt.metering.stops import BudgetSpent

ROUNDING_USD = 1e-12  # Ten calls of $0.10 must use up $1, whatever their float sum.


class Budget:
    """What a run may spend, and what it has spent.

    It is checked before each paid call and charged afterwards, so only the calls that are in flight
    can take a run past it.
    """

    def __init__(self, limit_usd: float | None = None) -> None:
        self.limit_usd = limit_usd
        self.spent_usd = 0.0
        self.set_aside_usd = 0.0
        self._lock = threading.RLock()

    def charge(self, usd: float) -> None:
        with self._lock:
            self.spent_usd += usd

    def set_aside(self, usd: float) -> None:
        """Count what a call may have cost beyond what is known. A negative amount frees it."""
        with self._lock:
            self.set_aside_usd += usd

    def check(self) -> None:
        """Raise `BudgetSpent` if what is spent and set aside has reached the limit."""
        used_usd = self.spent_usd + self.set_aside_usd
        if self.limit_usd is None or used_usd < self.limit_usd - ROUNDING_USD:
            return
        aside = ""
        if self.set_aside_usd > ROUNDING_USD:
            aside = (
                f", counting ${decimal(self.set_aside_usd, 3)} that unfinished calls, or calls "
                "with no sure price, may have cost"
            )
        raise BudgetSpent(
            f"the budget of ${decimal(self.limit_usd)} is spent{aside}. "
            "Raise --agentopt-budget to go on."
        )
