"""Takes a pytest session's evals through its command, wherever their trials run."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

import pytest

from pytest_agentopt.commands.history import check_prior_evals
from pytest_agentopt.commands.run import run_commands
from pytest_agentopt.commands.spec import Command, EvalSpec
from pytest_agentopt.core import real_time
from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.trial import Ending, Job, Trial
from pytest_agentopt.gate.lockfile import LockEntry, read_lock
from pytest_agentopt.gate.merge import Merged, has_conflict, merged
from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.metering.proposer import ask_model
from pytest_agentopt.policies.fit import check_policy
from pytest_agentopt.report.model import EvalReport
from pytest_agentopt.runner.batches import in_batches
from pytest_agentopt.runner.execute.executor import Record
from pytest_agentopt.runner.progress import LiveProgress
from pytest_agentopt.runner.settings import settings_of
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.search.group.search import check_group
from pytest_agentopt.search.plan import SearchPlan, plan_search

_SLOW_SERIAL_RUN_S = 10.0


class Backend(Protocol):
    """A backend runs trials and verdict items, in this process or on xdist's workers."""

    meter: Meter

    @property
    def workers(self) -> int: ...

    def execute(self, spec: EvalSpec, jobs: Iterator[Job], record: Record) -> None: ...

    def go_serial(self, spec: EvalSpec, reason: str) -> None: ...

    def conclude(self, spec: EvalSpec, failure: str, following: EvalSpec | None) -> None: ...

    @property
    def stop_reason(self) -> str: ...


class EvalSession:
    """Runs the command on each eval in turn, and gathers the reports and new lock entries."""

    def __init__(self, session: pytest.Session) -> None:
        self._config = session.config
        self.settings = settings = settings_of(session.config)
        self.budget = Budget(settings.budget_usd)
        self.progress = LiveProgress(session)
        self.reports: list[EvalReport] = []
        self.new_entries: dict[str, LockEntry] = {}
        self.unowned_calls: list[Call] = []
        self.notes: list[str] = []
        self.interrupted = False
        self.merge: Merged | None = None
        if settings.mode == "rebase" and has_conflict(settings.lock_path):
            self.merge = merged(settings.lock_path, settings.pins)
        self._lock = read_lock(settings.lock_path, self.merge.document if self.merge else None)
        self._plan: SearchPlan | None = None

    def check(self, specs: Sequence[EvalSpec]) -> None:
        """Raise for what is wrong with any eval, before the first one spends."""
        if self.settings.mode == "discover":
            return
        if self.settings.mode in ("gate", "rebase", "accept"):
            names = {spec.problem.name for spec in specs}
            if idle := [name for name in self._lock.evals if name not in names]:
                self.note(f"In the lockfile, but not in this run: {', '.join(idle)}.")
            return
        # This waits until now, since a conftest.py below the rootdir is loaded in collection.
        added = self._config.hook.pytest_agentopt_selectors()
        extra = {name: selector for each in reversed(added) for name, selector in each.items()}
        settings = self.settings
        self._plan = plan_search(settings.selector, settings.selector_options, settings.seed, extra)
        for spec in specs:
            self._plan.check(spec.problem)
            if settings.policy:
                check_policy(settings.policy, spec.problem, log=settings.policy_log)
            check_prior_evals(settings, spec, self._lock.evals)
        for batch in self._by_group(specs):
            if batch[1:] and settings.policy:
                group = batch[0].problem.group
                raise AgentoptError(f"group {group!r}: a group's search fits no policy")
            if batch[1:]:
                check_group(self._plan, [spec.problem for spec in batch])

    def note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def note_unused_limits(self, names: Iterable[str]) -> None:
        for name in sorted(names) if self.budget.spent_usd else ():
            self.note(f"--agentopt-max-in-flight: no call went to {name!r}.")

    def run(self, specs: Sequence[EvalSpec], backend: Backend) -> None:
        running = sum(not spec.skipped for spec in specs)
        goes_by_group = self.settings.mode in ("search", "accept")
        batches = self._by_group(specs) if goes_by_group else [[spec] for spec in specs]
        upcoming = iter([spec for batch in batches for spec in batch][1:])
        for batch in batches:
            if batch[0].skipped:
                self.note(f"{batch[0].problem.name} was skipped by its marker, and not measured.")
            due = [spec for spec in batch if not spec.skipped and self._has_work(spec)]
            failures = self._run_batch(due, backend, running) if due else {}
            if self.interrupted:
                return
            for spec in batch:
                if not backend.stop_reason:
                    failure = failures.get(spec.problem.name, "")
                    backend.conclude(spec, failure, next(upcoming, None))
            if backend.stop_reason:
                return

    def _has_work(self, spec: EvalSpec) -> bool:
        """Return whether the command applies. Only an eval with a challenger has one to accept."""
        entry = self._lock.evals.get(spec.problem.name)
        return self.settings.mode != "accept" or bool(entry and entry.challenger is not None)

    def _by_group(self, specs: Sequence[EvalSpec]) -> list[list[EvalSpec]]:
        locked = {name: entry.group for name, entry in self._lock.evals.items()}
        return in_batches(specs, locked, _is_narrowed(self._config))

    def _run_batch(
        self, batch: Sequence[EvalSpec], backend: Backend, running: int
    ) -> dict[str, str]:
        """Run one eval, or one group, and return each eval's failure message by its name."""
        started = real_time.monotonic()
        results = run_commands([self._command(spec, backend, running) for spec in batch])
        was_slow = real_time.monotonic() - started > _SLOW_SERIAL_RUN_S
        for report, entry, error, ending in results:
            self.reports.append(report)
            self.new_entries |= {report.problem.name: entry} if entry else {}
            self.interrupted |= isinstance(error, KeyboardInterrupt)
            self.interrupted |= ending is Ending.INTERRUPTED and not backend.stop_reason
            if was_slow and len(report.table) > 1 and self.settings.concurrency == 1:
                self.note("Trials ran one at a time. --agentopt-concurrency=20 would overlap them.")
        return {each.report.problem.name: each.report.failure for each in results}

    def _command(self, spec: EvalSpec, backend: Backend, evals_in_run: int) -> Command:
        name, typed_id = spec.problem.name, _as_typed(self._config, spec)
        if self.merge and self.merge.chosen_by_pins:
            spec = replace(spec, pins={})  # They chose a side, and pin nothing.

        def on_trial(trial: Trial) -> None:
            trial.rerun_id = typed_id + trial.rerun_id.removeprefix(spec.nodeid)
            self._config.hook.pytest_agentopt_trial(name=name, trial=trial)

        def go_serial(why: str) -> None:
            backend.go_serial(spec, f"{why}. The trials that overlapped were run again")

        for note in spec.notes:
            self.note(note)
        return Command(
            spec=spec,
            settings=self.settings,
            budget=self.budget,
            execute=partial(backend.execute, spec),
            go_serial=go_serial,
            propose=partial(ask_model, backend.meter, PriceBook(spec.prices)),
            note=self.note,
            plan=self._plan,
            locked=self._lock.evals.get(name),
            typed_id=typed_id,
            processes=backend.workers,
            evals_in_run=evals_in_run,
            tables_so_far={each.problem.name: each.table for each in self.reports},
            on_trial=on_trial,
            watcher=self.progress,
        )


def _is_narrowed(config: pytest.Config) -> bool:
    """Return whether the paths given, or the working directory, may leave evals uncollected."""
    paths = {(config.invocation_params.dir / each).resolve() for each in config.args}
    is_whole = config.args_source is config.ArgsSource.TESTPATHS
    return not is_whole and config.rootpath.resolve() not in paths


def _as_typed(config: pytest.Config, spec: EvalSpec) -> str:
    """Return the eval's id from the working directory, as pytest's own is from the rootdir."""
    file, _, name = spec.nodeid.partition("::")
    relative = os.path.relpath(config.rootpath / file, config.invocation_params.dir)
    return f"{Path(relative).as_posix()}::{name}"
