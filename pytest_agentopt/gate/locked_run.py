"""What a gate runs: the locked combo, or the locked policy in its place."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_agentopt.core.calls import AGENT, JUDGE, LOST
from pytest_agentopt.core.problem import Combo, Datapoint, Problem, Space
from pytest_agentopt.core.trial import Cell, Halt, Trial
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.policies.measure import measure_policy, policy_trials
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.runtime.policy.policy_file import read_policy


class LockedRun:
    """Raises `AgentoptError`, before it spends, if what is locked can no longer be run."""

    def __init__(
        self, problem: Problem, entry: LockEntry, rounds: Rounds, lock_path: Path, phase: str
    ) -> None:
        self.trials: list[Trial] = []
        self.halt: Halt | None = None
        self.rounds = rounds
        self._phase = phase
        self._combo = _find(problem.space, entry.combo)
        self._policy = read_policy(entry.policy, lock_path) if entry.policy else None

    @property
    def cut_short(self) -> bool:
        return bool(self.halt or self.rounds.refused or self.rounds.broken)

    def measure(self, batch: Sequence[Datapoint]) -> list[Trial]:
        rounds, policy = self.rounds, self._policy
        try:
            if policy:
                measure_policy(policy, batch, rounds, self._phase)
            else:
                rounds.run((Cell(self._combo, each.id) for each in batch), self._phase)
        except Halt as halt:
            self.halt = halt
        if policy:
            trials = with_checks_charged(policy_trials(policy, batch, rounds.table, rounds.repeats))
        else:
            trials = [t for each in batch for t in rounds.table.row(self._combo).get(each.id, ())]
        self.trials += trials
        return trials


def with_checks_charged(trials: Iterable[Trial]) -> list[Trial]:
    """A policy pays for its checks, so their calls are repriced and counted like a role's."""
    return [
        replace(
            trial,
            calls=tuple(
                call
                if call.purpose in (AGENT, JUDGE, LOST)
                else replace(call, purpose=AGENT, role=call.purpose)
                for call in trial.calls
            ),
        )
        for trial in trials
    ]


def _find(space: Space, labels: Mapping[str, str]) -> Combo:
    if (combo := space.find(labels)) is not None:
        return combo
    for role, label in labels.items():
        if role not in space.roles:
            raise AgentoptError(f"The lockfile has an {unknown_name('role', role, space.roles)}")
        if label not in space.candidates[role]:
            raise AgentoptError(
                f"The locked {role}={label} is no longer a candidate. "
                f"The candidates are: {', '.join(space.candidates[role])}."
            )
    if unlocked := [role for role in space.roles if role not in labels]:
        raise AgentoptError(f"The lockfile has no candidate for the role {unlocked[0]!r}.")
    raise AgentoptError("The locked combo is no longer a candidate: `where` leaves it out.")
