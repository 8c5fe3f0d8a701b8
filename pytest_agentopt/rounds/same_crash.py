"""Tells a fault in the eval from weak models, which crash agents too but not all alike."""

from pytest_agentopt.core.space import Space
from pytest_agentopt.core.trial import End, Trial

_LEAST_TRIALS = 100
_LEAST_DATAPOINTS = 10


class SameCrash:
    """Trials that all raised the same."""

    def __init__(self, space: Space) -> None:
        self._roles = space.roles
        self._untried = {(role, each) for role in space.roles for each in space.candidates[role]}
        self._datapoints: set[str] = set()
        self._trials = 0
        self._error: tuple[str, str] | None = None

    def takes(self, trial: Trial) -> bool:
        self._error = self._error or (trial.cause, trial.message)
        self._untried.difference_update(zip(self._roles, trial.combo, strict=True))
        self._trials += 1
        self._datapoints.add(trial.datapoint)
        return trial.end is End.AGENT_ERROR and self._error == (trial.cause, trial.message)

    def leave_no_doubt(self) -> bool:
        enough = self._trials >= _LEAST_TRIALS and len(self._datapoints) >= _LEAST_DATAPOINTS
        return enough and not self._untried
