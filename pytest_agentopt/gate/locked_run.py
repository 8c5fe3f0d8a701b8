"""Runs the trials of a gate or a rebase: of the locked combo, or the locked policy in its place."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_agentopt.core.calls import AGENT, JUDGE, LOST, Call
from pytest_agentopt.core.problem import Combo, Datapoint, Problem, Space
from pytest_agentopt.core.trial import Cell, Halt, Trial
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.policies.measure import measure_policy, policy_trials
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.runtime.policy.plan import from_document
from pytest_agentopt.runtime.policy.policy_file import read_policy

FIRST_LOOK = 20  # The number of datapoints after which a run may first stop.


class LockedRun:
    """Runs what is locked on batches of datapoints, and keeps the trials and any halt.

    Making one raises `AgentoptError`, before anything is spent, if what is locked cannot be run.
    """

    def __init__(
        self,
        problem: Problem,
        entry: LockEntry,
        rounds: Rounds,
        lock_path: Path,
        phase: str,
        repeats: range,
    ) -> None:
        self.repeats = repeats
        self.trials: list[Trial] = []
        self.halt: Halt | None = None
        self.rounds = rounds
        self._phase = phase
        is_unused = entry.policy and entry.is_as_it_stands
        self._combo = () if is_unused else _find(problem.space, entry.combo)
        self._policy = None
        # A policy that was just fitted or accepted has no file yet.
        if entry.policy and entry.policy_document:
            self._policy = from_document(entry.policy_document, entry.policy.file)
        elif entry.policy:
            self._policy = read_policy(entry.policy, lock_path)

    @property
    def cut_short(self) -> bool:
        return bool(self.halt or self.rounds.refused or self.rounds.broken)

    def measure(self, batch: Sequence[Datapoint]) -> list[Trial]:
        trials = self._run(batch, self._phase, self.repeats, replay_only=False)
        self.trials += trials
        return trials

    def again(self, batch: Sequence[Datapoint], repeats: range, *, buys: bool) -> list[Trial]:
        """Run more samples of some datapoints. They stay out of `trials`, which they would skew."""
        return self._run(batch, "confirmation", repeats, replay_only=not buys)

    def _run(
        self, batch: Sequence[Datapoint], phase: str, repeats: range, *, replay_only: bool
    ) -> list[Trial]:
        rounds, policy = self.rounds, self._policy
        cells = [Cell(self._combo, each.id) for each in batch]
        try:
            if policy:
                measure_policy(
                    policy, batch, rounds, phase, repeats=repeats, replay_only=replay_only
                )
            else:
                rounds.run(cells, phase, repeats=repeats, replay_only=replay_only)
        except Halt as halt:
            self.halt = halt
        if policy:
            return with_checks_charged(policy_trials(policy, batch, rounds.table, repeats))
        found = (rounds.table.by_repeat(*cell) for cell in cells)
        return [each[repeat] for each in found for repeat in repeats if repeat in each]


def as_it_is_served(
    problem: Problem, entry: LockEntry, rounds: Rounds
) -> tuple[Problem, LockEntry, Rounds]:
    """Return the problem, entry and rounds with which to run what production serves.

    An agent that is locked as it stands runs as an eval with no roles, so nothing is swapped.
    """
    if entry.policy or not problem.swaps or problem.combo_of(entry.combo) != ():
        return problem, entry, rounds
    return replace(problem, space=Space({}), swaps={}), LockEntry({}, entry.baseline), rounds.of(())


def all_failed(trials: Sequence[Trial]) -> bool:
    """Return whether there are trials, and an outage or a judge spoilt every one."""
    return bool(trials) and all(trial.is_unmeasured for trial in trials)


def with_checks_charged(trials: Iterable[Trial]) -> list[Trial]:
    """Return the trials with each call of a policy's check counted as that of a role.

    Production pays for those checks, so the gate reprices and compares them like any other call.
    """

    def charged(call: Call) -> Call:
        is_check = call.purpose not in (AGENT, JUDGE, LOST)
        return replace(call, purpose=AGENT, role=call.purpose) if is_check else call

    return [replace(trial, calls=tuple(map(charged, trial.calls))) for trial in trials]


def _find(space: Space, labels: Mapping[str, str]) -> Combo:
    """Return the combo with these labels, or raise an error that says why there is none."""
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
