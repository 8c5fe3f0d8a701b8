"""Tells when an agent seems to pay for calls that are not metered, which no budget could hold."""

from collections import Counter

from pytest_agentopt.core.calls import AGENT
from pytest_agentopt.core.space import Space
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.metering.ledger import NO_CALL

_TRIALS_TO_BE_SURE = 5
_ANY = ("", "")


class UnmeteredSpend:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._roles = [role for role in space.roles if role not in space.params]
        self._seen: set[tuple[str, str]] = set()  # Each candidate that a metered trial had.
        self._called: set[str] = set()
        self._suspects: Counter[object] = Counter()

    def why_to_stop(self, trial: Trial) -> str:
        candidates = [_ANY, *self._space.by_role(trial.combo).items()]
        self._called.update(r for c in trial.calls if c.purpose == AGENT for r in c.roles)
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
