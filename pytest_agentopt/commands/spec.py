"""What a command is given: an eval as plain data, the run's settings, and a way to run trials."""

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
    """Plain, so that an xdist worker can send it to a controller that never collects."""

    problem: Problem
    nodeid: str = ""
    gate: GateLimits = field(default_factory=GateLimits)
    prices: Mapping[str, Any] = field(default_factory=dict)
    pins: Mapping[str, str] = field(default_factory=dict)  # From `--agentopt-combo`.
    # By datapoint, where a wide-scoped fixture is parametrized.
    groups: Mapping[str, int] = field(default_factory=dict)
    skipped: bool = False  # By a skip or skipif marker on the whole eval.
    notes: Sequence[str] = ()
    other_arguments: Sequence[str] = ()  # Of the marker, for discovery to print again.
    prior_evals: Sequence[str] = ()  # Those that the marker's `prior` names.
    collected: Mapping[str, str] = field(default_factory=dict)  # Every eval's group, by name.
    # For discovery: the datapoints to run, each with its texts.
    to_discover: Mapping[str, Sequence[str]] = field(default_factory=dict)
    group_lacks: str = ""  # What of its group this run leaves out.

    @property
    def why_not_locked(self) -> str:
        """Empty unless this run is of only a part of the eval."""
        if left_out := len(self.problem.deselected):
            ran = len(self.problem.datapoints)
            why = f"the run was filtered to {ran:,} of {ran + left_out:,} datapoints"
        else:
            why = "--agentopt-combo pinned a role" if self.pins else self.group_lacks
        return why and f"The lockfile is unchanged, because {why}."


@dataclass(frozen=True, kw_only=True)
class CommandSettings:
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
    """Is told how a command is going, and does nothing about it."""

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
    go_serial: Callable[[str], None]  # Told why `execute` must no longer overlap trials.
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
        """`spent_usd` is what was paid apart from the rounds."""
        return EvalReport(
            self.spec.problem,
            rounds.table,
            rounds.spent_usd + spent_usd,
            locked_before=self.locked.combo if self.locked else None,
            discarded_calls=rounds.discarded_calls,
            **found,
        )


class CommandResult(NamedTuple):
    report: EvalReport
    entry: LockEntry | None = None  # For the lockfile.
    error: BaseException | None = None  # What kept the command from its end.
    ending: Ending | None = None
