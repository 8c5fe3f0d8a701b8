"""Defines the signals that end a trial from inside a call."""


class Stop(BaseException):
    """Ends a trial from inside a call. It is no `Exception`, which SDKs would catch and retry."""


class BudgetSpent(Stop):
    """The run's budget is used up, or a call's spend cannot be known so it cannot be held."""


class LimitPassed(Stop):
    """The trial passed its limit on dollars, calls or seconds."""


class TimedOut(LimitPassed):
    """The trial passed its limit on seconds."""


class OutOfFunds(Stop):
    """The account has met a spend cap or a quota, or has no credit."""


class CacheMiss(Stop):
    """A call had to be replayed, and the store does not have it."""


class StoreFailed(Stop):
    """What was paid for cannot be kept: the disk is full or the store is corrupt."""


class CannotSwap(Stop):
    """A call cannot be given to its role's candidate, through a fault in the eval."""


class TrialOver(Stop):
    """The trial was abandoned, and its thread may not go on spending."""
