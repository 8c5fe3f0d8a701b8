"""The ways in which a run of trials ends."""

from enum import StrEnum


class Ending(StrEnum):
    COMPLETE = "complete"
    BUDGET = "budget"
    INTERRUPTED = "interrupted"
    OUTAGE = "outage"
    REFUSED = "refused"  # A model that no role owns, so no other combo would do better.
    ACCOUNT = "account"  # A spend cap, an empty account, or a key that stopped working.
    UNCACHED = "uncached"
    ERROR = "error"
    OVERLAP = "overlap"  # Trials changed each other's results, so all must be run again, serially.


class Halt(Exception):
    """No more trials can be had. Those that finished are in the table."""

    def __init__(self, ending: Ending, message: str) -> None:
        super().__init__(message)
        self.ending = ending
