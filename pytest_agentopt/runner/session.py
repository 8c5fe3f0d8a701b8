"""Takes each eval through its search, gate, rebase or estimate, wherever its trials run."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import pytest

from pytest_agentopt.commands.history import History
from pytest_agentopt.commands.spec import Study
from pytest_agentopt.core import real_time
from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.trial import Job, Trial
from pytest_agentopt.gate.lock_update import entry_after_search
from pytest_agentopt.gate.lockfile import LockEntry, read_lock
from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.metering.proposer import ask_model
from pytest_agentopt.metering.stops import BudgetSpent
from pytest_agentopt.policies.fit import check_policy, fit_policy
from pytest_agentopt.report.model import EvalReport
from pytest_agentopt.rounds.rounds import Ending, Halt, Rounds
from pytest_agentopt.runner.execute.executor import Record
from pytest_agentopt.runner.progress import LiveProgress
from pytest_agentopt.runner.settings import settings_of
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.search.loop import plan_search, run_search
from pytest_agentopt.search.result import SearchResult

_SLOW_SERIAL_RUN_S = 10.0


class Backend(Protocol):
    """Where trials and verdict items run: in this process, or on xdist's workers."""

    meter: Meter

    @property
    def workers(self) -> int: ...

    def execute(self, study: Study, jobs: Iterator[Job], record: Record) -> None: ...

    def go_serial(self, study: Study, reason: str) -> None: ...

    def conclude(self, study: Study, failure: str, following: Study | None) -> None: ...

    @property
    def stop_reason(self) -> str: ...


class Conductor:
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
        self._lock = read_lock(settings.lock_path)
        self._searching = settings.mode in ("search", "estimate")

    def check(self, studies: Sequence[Study]) -> None:
        """Finds what is wrong with any eval before the first one spends."""
        if not self._searching:
            names = {study.problem.name for study in studies}
            if idle := [name for name in self._lock.evals if name not in names]:
                self.note(f"In the lockfile, but not in this run: {', '.join(idle)}.")
            return
        # Only now: a conftest.py below the rootdir adds its selectors during collection.
        added = self._config.hook.pytest_agentopt_selectors()
        extra = {name: selector for each in reversed(added) for name, selector in each.items()}
        settings = self.settings
        self._plan = plan_search(settings.selector, settings.selector_options, settings.seed, extra)
        for study in studies:
            self._plan.check(study.problem)
            if settings.policy:
                check_policy(settings.policy, study.problem, log=settings.policy_log)

    def note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def note_unused_limits(self, names: Iterable[str]) -> None:
        for name in sorted(names) if self.budget.spent_usd else ():
            self.note(f"--agentopt-max-in-flight: no call went to {name!r}.")

    def run(self, studies: Sequence[Study], backend: Backend) -> None:
        running = sum(not study.skipped for study in studies)
        for study, following in zip(studies, [*studies[1:], None], strict=False):
            if study.skipped:
                self.note(f"{study.problem.name} was skipped by its marker, and not measured.")
            failure = "" if study.skipped else self._run_eval(study, backend, running)
            if self.interrupted:
                return
            if not backend.stop_reason:
                backend.conclude(study, failure, following)
            if backend.stop_reason:
                return

    def _run_eval(self, study: Study, backend: Backend, evals_in_run: int) -> str:
        for note in study.notes:
            self.note(note)
        report, halt = self._measure(study, backend, evals_in_run)
        if halt and halt.ending is Ending.OVERLAP:
            self.new_entries.pop(study.problem.name, None)
            backend.go_serial(study, f"{halt}. The trials that overlapped were run again")
            report = self._measure(study, backend, evals_in_run)[0].after(report)
        self.reports.append(report)
        return report.failure

    def _measure(
        self, study: Study, backend: Backend, evals_in_run: int
    ) -> tuple[EvalReport, Halt | None]:
        problem, settings = study.problem, self.settings
        as_typed = _as_typed(self._config, study)
        history = History(settings, problem, self.note)

        def on_trial(trial: Trial) -> None:
            trial.rerun_id = as_typed + trial.rerun_id.removeprefix(study.nodeid)
            history.keep(trial)
            self._config.hook.pytest_agentopt_trial(name=problem.name, trial=trial)

        execute = partial(backend.execute, study)
        rounds = Rounds(
            problem.space,
            execute,
            repeats=problem.repeats,
            on_trial=on_trial,
            groups=study.groups,
            datapoints=problem.datapoints,
            has_budget=settings.budget_usd is not None,
            processes=backend.workers,
            on_progress=self.progress.on_trial,
        )
        entry = self._lock.evals.get(problem.name)
        report = EvalReport(
            problem, rounds.table, 0.0, locked_before=entry.combo if entry else None
        )
        started = real_time.monotonic()
        self.progress.begin(problem, rounds)
        try:
            if settings.mode == "search":
                report = self._search(report, study, entry, rounds, history, backend.meter)
            elif settings.mode == "estimate":
                report = self._estimate(report, rounds, history, backend.workers)
            else:
                report = self._gate_or_rebase(report, study, entry, rounds, evals_in_run)
        except KeyboardInterrupt:
            self.interrupted = True
            report = replace(report, failure="interrupted")
        except AgentoptError as error:
            report = replace(report, failure=str(error))
        finally:
            self.progress.end()
            history.close()
        ending = rounds.halt.ending if rounds.halt else report.search and report.search.ending
        self.interrupted |= ending is Ending.INTERRUPTED and not backend.stop_reason
        spent_usd = report.spent_usd + rounds.spent_usd
        report = replace(report, spent_usd=spent_usd, discarded_calls=rounds.discarded_calls)
        self._suggest_concurrency(real_time.monotonic() - started, rounds)
        return report, rounds.halt

    def _search(
        self,
        report: EvalReport,
        study: Study,
        entry: LockEntry | None,
        rounds: Rounds,
        history: History,
        meter: Meter,
    ) -> EvalReport:
        problem, settings = study.problem, self.settings
        result = run_search(
            self._plan,
            problem,
            rounds,
            incumbent=problem.space.find(entry.combo) if entry else None,
            warm=history.warm_cells(),
            propose=partial(ask_model, meter, PriceBook(study.prices)),
            watch=self.progress.on_round,
        )
        policy = None
        if settings.policy:
            policy = fit_policy(settings.policy, result, rounds, log=settings.policy_log)
        notes = [withheld] if (withheld := _why_withheld(study)) else []
        if not withheld:
            new, notes = entry_after_search(result, entry, policy, lock_path=settings.lock_path)
            if new:
                self.new_entries[problem.name] = new
        return replace(
            report,
            search=result,
            policy=policy,
            spent_usd=result.proposal_spent_usd,
            failure=_failure_of(result, self.budget),
            lock_notes=notes,
        )

    def _estimate(
        self, report: EvalReport, rounds: Rounds, history: History, workers: int
    ) -> EvalReport:
        from pytest_agentopt.search.estimate import estimate_search

        in_flight = self.settings.concurrency * workers
        estimate = estimate_search(
            self._plan, report.problem, rounds, history.table(), in_flight, history.grading_usd()
        )
        return replace(report, estimate=estimate, failure=str(rounds.halt or ""))

    def _gate_or_rebase(
        self,
        report: EvalReport,
        study: Study,
        entry: LockEntry | None,
        rounds: Rounds,
        evals_in_run: int,
    ) -> EvalReport:
        from pytest_agentopt.gate.run import rebase, run_gate
        from pytest_agentopt.report.views.verdict_text import verdict_text

        problem = study.problem
        where: dict[str, Any] = {
            "lock_path": self.settings.lock_path,
            "node_id": _as_typed(self._config, study),
        }
        if entry and study.pins:
            entry = replace(entry, combo={**entry.combo, **study.pins}, policy=None)
        if self.settings.mode == "gate":
            verdict = run_gate(
                problem, study.gate, entry, rounds, evals_in_run=evals_in_run, **where
            )
        else:
            if study.pins:
                raise AgentoptError(_why_withheld(study))
            verdict, new = rebase(problem, entry, rounds, limits=study.gate, **where)
            if new:
                self.new_entries[problem.name] = new
        failure = verdict_text(verdict, include_outputs=self.settings.include_outputs)
        return replace(report, verdict=verdict, failure="" if verdict.passed else failure)

    def _suggest_concurrency(self, seconds: float, rounds: Rounds) -> None:
        if (
            self.settings.concurrency == 1
            and seconds > _SLOW_SERIAL_RUN_S
            and len(rounds.table) > 1
        ):
            self.note("Trials ran one at a time. --agentopt-concurrency=20 would overlap them.")


def _as_typed(config: pytest.Config, study: Study) -> str:
    """The eval's id from the working directory. pytest's own is from the rootdir."""
    file, _, name = study.nodeid.partition("::")
    relative = os.path.relpath(config.rootpath / file, config.invocation_params.dir)
    return f"{Path(relative).as_posix()}::{name}"


def _why_withheld(study: Study) -> str:
    left_out = len(study.problem.deselected)
    if left_out:
        total = left_out + len(study.problem.datapoints)
        return (
            f"The lockfile is unchanged, because the run was filtered to {total - left_out:,} of"
            f" {total:,} datapoints."
        )
    if study.pins:
        return "The lockfile is unchanged, because --agentopt-combo pinned a role."
    return ""


def _failure_of(result: SearchResult, budget: Budget) -> str:
    if result.ending is Ending.COMPLETE:
        return result.unmeasured_rival if result.chosen else result.why
    # Spending the budget is a way to end a search. A price that it lacks is for the user to fix.
    if result.ending is Ending.BUDGET and result.chosen:
        try:
            budget.check()
        except BudgetSpent:
            return ""
    return f"The search stopped: {result.ending_message}"
