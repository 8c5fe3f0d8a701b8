"""Decides when a candidate, a combo or the whole run gets no more trials.

The thresholds are judgements, and not statistical tests.
"""

from collections import Counter
from collections.abc import Callable

from pytest_agentopt.core.calls import Refusal
from pytest_agentopt.core.problem import Combo, Space
from pytest_agentopt.core.trial import End, Ending, Halt, Trial
from pytest_agentopt.metering.ledger import NO_CALL
from pytest_agentopt.wire.blame import Fault

_BROKEN_BEFORE_GIVING_UP = 3
_UNGRADED_BEFORE_GIVING_UP = 30
# The same crash is blamed on the eval after this many trials, on this many datapoints.
_LEAST_TRIALS = 100
_LEAST_DATAPOINTS = 10
_TRIALS_TO_BE_SURE = 5  # This many trials must show the same sign of unmetered spend.
_ANY = ("", "")  # This stands for a (role, label) that every combo has.


class StopRules:
    """Watches finished trials for refusals, broken combos and faults in the eval itself."""

    def __init__(self, space: Space, has_answered: Callable[[str], bool]) -> None:
        # This maps a (role, label) to the provider's message.
        self.refused: dict[tuple[str, str], str] = {}
        self.broken: dict[Combo, str] = {}  # Combos whose fixtures or clients never worked.
        self._space = space
        self._has_answered = has_answered
        self._breaks: Counter[Combo] = Counter()
        self._worked: set[Combo] = set()
        self._ungraded = 0
        self._only_crashes: _SameCrash | None = _SameCrash(space)

    def stopped(self, combo: Combo) -> bool:
        """Return whether the combo gets no more trials, and so cannot be chosen."""
        return combo in self.broken or (
            bool(self.refused)
            and any(pair in self.refused for pair in zip(self._space.roles, combo, strict=True))
        )

    def learn(self, trial: Trial, is_search: bool) -> Halt | None:
        """Take in a finished trial, and return a `Halt` if the whole run should stop."""
        if trial.refusal:
            return self._refused(trial, trial.refusal, is_search)
        if trial.end is End.BROKEN:
            self._breaks[trial.combo] += 1
            never_worked = trial.combo not in self._worked
            if never_worked and self._breaks[trial.combo] >= _BROKEN_BEFORE_GIVING_UP:
                self.broken[trial.combo] = trial.message
        elif trial.end is End.UNGRADED:
            self._ungraded += 1
            if self._ungraded >= _UNGRADED_BEFORE_GIVING_UP and not self._worked:
                why = f"none of {self._ungraded} trials could be graded: {trial.message}"
                return Halt(Ending.ERROR, why)
        elif trial.is_evidence:
            self._worked.add(trial.combo)
            # A typo after the agent's call would otherwise be paid for in every trial of a search.
            if not (self._only_crashes and is_search and self._only_crashes.takes(trial)):
                self._only_crashes = None
            elif self._only_crashes.is_conclusive():
                why = f"every trial so far raised {trial.cause}, whatever the candidate"
                return Halt(Ending.ERROR, why)
        return None

    def _refused(self, trial: Trial, refusal: Refusal, is_search: bool) -> Halt | None:
        """Put a refusal down to the account, the combo or a candidate, and stop that."""
        if refusal.fault is not Fault.MODEL and self._has_answered(refusal.model):
            why = f"answered earlier in this run, and now refuses ({refusal.message})"
            return Halt(Ending.ACCOUNT, f"{refusal.model} {why}")
        labels = self._space.by_role(trial.combo)
        # Of two clients that do not name their models, either may be the one.
        if is_search and len({labels[role] for role in refusal.roles}) > 1:
            self.broken[trial.combo] = refusal.message
            return None
        for role in refusal.roles:
            self.refused.setdefault((role, labels[role]), refusal.message)
        return None if refusal.roles else Halt(Ending.REFUSED, trial.message)


class _SameCrash:
    """Tells a fault in the eval from weak models, which crash agents too but not all alike."""

    def __init__(self, space: Space) -> None:
        self._roles = space.roles
        self._untried = {(role, each) for role in space.roles for each in space.candidates[role]}
        self._datapoints: set[str] = set()
        self._trials = 0
        self._error: tuple[str, str] | None = None

    def takes(self, trial: Trial) -> bool:
        """Count the trial, and return whether it crashed just as the first one did."""
        self._error = self._error or (trial.cause, trial.message)
        self._untried.difference_update(zip(self._roles, trial.combo, strict=True))
        self._trials += 1
        self._datapoints.add(trial.datapoint)
        return trial.end is End.AGENT_ERROR and self._error == (trial.cause, trial.message)

    def is_conclusive(self) -> bool:
        """Return whether enough trials have crashed alike, with every candidate among them."""
        enough = self._trials >= _LEAST_TRIALS and len(self._datapoints) >= _LEAST_DATAPOINTS
        return enough and not self._untried


class UnmeteredSpend:
    """Tells when an agent seems to pay for calls that are not metered, which no budget can hold."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._roles = [role for role in space.roles if role not in space.params]
        self._seen: set[tuple[str, str]] = set()  # Each candidate that a metered trial had.
        self._called: set[str] = set()
        self._suspects: Counter[object] = Counter()

    def why_to_stop(self, trial: Trial) -> str:
        """Take in a trial, and return why the budget cannot be held, or ""."""
        candidates = [_ANY, *self._space.by_role(trial.combo).items()]
        self._called.update(role for call in trial.agent_calls for role in call.roles)
        signs: dict[object, str] = {}
        if trial.unseen:
            signs["noticed"] = trial.unseen
        elif trial.unknown_cost == NO_CALL and trial.end is not End.AGENT_ERROR:
            # An agent may need no model for some datapoints, but hardly for all of a candidate's.
            unseen = (each for each in candidates if each not in self._seen)
            signs = dict.fromkeys(unseen if trial.score is not None else (), NO_CALL)
        elif trial.score is not None:
            self._seen.update(candidates if trial.end is not End.AGENT_ERROR else ())
            idle = (role for role in self._roles if role not in self._called)
            for role in idle if trial.started_child and self._called else ():
                signs[role] = (
                    f"the {role} was never seen to call its model, and the agent starts child "
                    "processes. Set children=True on the marker to meter those."
                )
        self._suspects.update(signs.keys())
        return next(
            (why for key, why in signs.items() if self._suspects[key] >= _TRIALS_TO_BE_SURE), ""
        )
