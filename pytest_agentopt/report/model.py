"""Defines the result of a run, which the commands build and every view shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.problem import Problem
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.decision.result import Current, Decision
from pytest_agentopt.discovery.roles import Discovery
from pytest_agentopt.gate.verdict import Verdict
from pytest_agentopt.policies.result import PolicyResult
from pytest_agentopt.search.result import Estimate, SearchResult


@dataclass(frozen=True)
class EvalReport:
    """The result of one eval. Which of the optional parts are set depends on the run's mode."""

    problem: Problem
    table: TrialTable
    spent_usd: float
    failure: str = ""  # Why this eval's verdict item failed. Empty if it passed.
    search: SearchResult | None = None
    verdict: Verdict | None = None  # A gate, a rebase or an accept sets this.
    estimate: Estimate | None = None
    policy: PolicyResult | None = None
    locked_before: Mapping[str, str] | None = None  # The lockfile's combo when the run began.
    lock_notes: Sequence[str] = ()  # What the run changed in the lockfile, or why nothing.
    # These calls have an unknown cost, and were made in tries that `table` lacks.
    discarded_calls: Sequence[Call] = ()
    discovery: Discovery | None = None
    current: Current | None = None
    decision: Decision | None = None
    group_decision: Decision | None = None  # The decision for the whole group, if there is one.
    next_command: str = ""  # What to run once the lockfile is written.

    @property
    def as_it_stands(self) -> TrialTable | None:
        """Return the trials of the agent with nothing swapped, if that is none of the combos."""
        current = self.current
        return current.table if current and current.table is not self.table else None

    @property
    def has_failed(self) -> bool:
        return bool(self.failure) or (self.verdict is not None and not self.verdict.passed)

    @property
    def trials(self) -> list[Trial]:
        """Return every trial, including those of the agent as it stands."""
        return [*self.table, *(self.as_it_stands or ())]

    def unlocked(self, why: str) -> Self:
        """Return the report of a run whose lock entry was not written after all."""
        return replace(self, lock_notes=[why], next_command="")

    def after(self, discarded: EvalReport) -> Self:
        """Return this report with the spend of an earlier attempt whose results were discarded."""
        calls = (
            call for trial in discarded.trials for call in trial.calls if call.cost_usd is None
        )
        return replace(
            self,
            spent_usd=self.spent_usd + discarded.spent_usd,
            discarded_calls=[*self.discarded_calls, *discarded.discarded_calls, *calls],
        )


@dataclass(frozen=True)
class RunReport:
    """The result of a whole run. Every view is given this."""

    mode: str  # "search", "gate", "rebase", "accept", "estimate" or "discover".
    evals: Sequence[EvalReport]
    spent_usd: float  # All that the run paid, unowned calls included.
    budget_usd: float | None = None
    unowned_calls: Sequence[Call] = ()  # These were made while evals ran, but by no trial.
    problems: Sequence[str] = ()  # Failures of the run as a whole: a gate that ran no eval.
    notes: Sequence[str] = ()
    include_outputs: bool = True  # If not, no view may show prompts, outputs or failure messages.
