"""Defines what a command is given: an eval, the run's settings, and a way to run trials."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentopt.core.problem import Problem
from pytest_agentopt.core.trial import Ending, Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.gate.limits import GateLimits
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.report.model import EvalReport
from pytest_agentopt.rounds.rounds import Execute, Rounds
from pytest_agentopt.search.loop import Propose
from pytest_agentopt.search.plan import SearchPlan
from pytest_agentopt.search.result import Progress


@dataclass(frozen=True)
class EvalSpec:
    """An eval as plain data, which an xdist worker can send to a controller that never collects."""

    problem: Problem
    nodeid: str = ""
    gate: GateLimits = field(default_factory=GateLimits)
    prices: Mapping[str, Any] = field(default_factory=dict)
    pins: Mapping[str, str] = field(default_factory=dict)  # From `--agentopt-combo`.
    # Each datapoint's group, where a fixture with a wide scope is parametrized.
    groups: Mapping[str, int] = field(default_factory=dict)
    skipped: bool = False  # It is true if a skip or skipif marker skips the whole eval.
    notes: Sequence[str] = ()
    # The marker's other arguments, for discovery to print again.
    other_arguments: Sequence[str] = ()
    prior_evals: Sequence[str] = ()  # The evals that the marker's `prior` names.
    collected: Mapping[str, str] = field(default_factory=dict)  # Every eval's group, by name.
    # For discovery: the datapoints to run, each with its texts.
    to_discover: Mapping[str, Sequence[str]] = field(default_factory=dict)
    group_lacks: str = ""  # Says what part of the eval's group this run leaves out, if any.

    @property
    def why_not_locked(self) -> str:
        """Return why this run may not change the lockfile, or an empty string if it may."""
        if left_out := len(self.problem.deselected):
            ran = len(self.problem.datapoints)
            why = f"the run was filtered to {ran:,} of {ran + left_out:,} datapoints"
        else:
            why = "--agentopt-combo pinned a role" if self.pins else self.group_lacks
        return why and f"The lockfile is unchanged, because {why}."


@dataclass(frozen=True, kw_only=True)
class CommandSettings:
    """The settings that all the evals of a run share."""

    mode: str | None  # "search", "estimate", "gate", "rebase", "accept" or "discover".
    cache: str
    store_dir: Path
    lock_path: Path | None = None  # Without one, nothing is locked.
    concurrency: int = 1
    seed: int = 0
    policy: str | None = None
    policy_log: Path | None = None
    include_outputs: bool = True
    accepts_a_fall: bool = False


class Watcher:
    """Is told how a command is going. This base class ignores it, and a subclass shows progress."""

    def begin(self, name: str, rounds: Sequence[Rounds]) -> None: ...
    def on_round(self, progress: Progress) -> None: ...
    def on_trial(self) -> None: ...
    def end(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Command:
    """One command on one eval. pytest and `ModelSelector` differ only in what they put here."""

    spec: EvalSpec
    settings: CommandSettings
    budget: Budget
    execute: Execute
    # Is called, with the reason, when `execute` must stop overlapping trials.
    go_serial: Callable[[str], None]
    propose: Propose
    note: Callable[[str], None]
    plan: SearchPlan | None = None  # For a search or an estimate.
    locked: LockEntry | None = None
    typed_id: str = ""  # What selects the eval on the user's command line.
    processes: int = 1
    evals_in_run: int = 1
    tables_so_far: Mapping[str, TrialTable] = field(default_factory=dict)  # This run's, by eval.
    on_trial: Callable[[Trial], None] = lambda trial: None
    watcher: Watcher = field(default_factory=Watcher)

    def report(self, rounds: Rounds, spent_usd: float = 0.0, **found: Any) -> EvalReport:
        """Return the eval's report with what was `found`. `spent_usd` was paid outside `rounds`."""
        return EvalReport(
            self.spec.problem,
            rounds.table,
            rounds.spent_usd + spent_usd,
            locked_before=self.locked.combo if self.locked else None,
            discarded_calls=rounds.discarded_calls,
            **found,
        )


class CommandResult(NamedTuple):
    """What a command gives back for one eval."""

    report: EvalReport
    entry: LockEntry | None = None  # The entry to write to the lockfile, if any.
    error: BaseException | None = None  # The error that ended the command early, if any.
    ending: Ending | None = None
