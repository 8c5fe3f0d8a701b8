"""Ends a run by writing the lockfile, the report files and the terminal report."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from pytest_agentopt.commands.past_runs import keep_run
from pytest_agentopt.gate.lockfile import update_lock
from pytest_agentopt.report.model import RunReport
from pytest_agentopt.report.views.registry import write_reports
from pytest_agentopt.runner.session import EvalSession
from pytest_agentopt.runtime.errors import AgentoptError

_REPORT_WIDTH = 100
_NO_EVAL = (
    "No eval ran. Check the paths, -k, -m and skip markers with"
    " `pytest --agentopt-{flag} --collect-only`."
)
_NO_CHALLENGER = (
    "There is nothing to accept: no selected eval has a challenger in the lockfile. A search "
    "leaves one when it says that a switch is unproven."
)
_INTERRUPTED = "The lockfile is unchanged, because the run was interrupted."


class ResultWriter:
    """This plugin writes every result when the session finishes, and sets the exit status."""

    def __init__(self, config: pytest.Config, eval_session: EvalSession) -> None:
        self._config = config
        self._eval_session = eval_session
        self._settings = eval_session.settings
        self._run = RunReport("", (), 0.0)  # It has no mode until there is something to show.

    def check_destinations(self) -> None:
        """Refuse a path that cannot be written, before any money is spent."""
        paths = list(self._settings.report_paths.values())
        if len({*paths, self._settings.lock_path}) <= len(paths):
            raise AgentoptError("two of the reports and the lockfile have the same path")
        if self._settings.mode in ("search", "rebase", "accept"):
            paths.append(self._settings.lock_path)
        for path in paths:
            folder = next(parent for parent in path.parents if parent.exists())
            if path.is_dir():
                raise AgentoptError(f"cannot write {path}: it is a folder. Name a file.")
            if not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise AgentoptError(
                    f"cannot write {path}: {folder} is no folder that you can write"
                )

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        eval_session, settings = self._eval_session, self._settings
        ended_well = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        options = self._config.option
        if options.collectonly or exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        assert settings.mode is not None
        run = RunReport(
            settings.mode,
            eval_session.reports,
            eval_session.budget.spent_usd,
            settings.budget_usd,
            eval_session.unowned_calls,
            notes=eval_session.notes,
            include_outputs=settings.include_outputs,
        )
        if not run.evals:
            flag = f"selector={settings.selector}" if settings.mode == "search" else settings.mode
            no_eval = _NO_EVAL.format(flag=flag) if ended_well else "No eval ran."
            if settings.mode == "accept":
                run = replace(run, problems=[_NO_CHALLENGER if ended_well else no_eval])
            elif settings.mode == "gate":
                run = replace(run, problems=[no_eval])
            else:
                # An earlier run's reports are worth more than empty ones.
                self._run = replace(run, notes=[no_eval]) if ended_well else self._run
                return
        self._run = run
        self._write_lockfile()
        self._keep_for_later()
        self._write_reports()
        if self._run.problems and ended_well:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        self._config.hook.pytest_agentopt_report(report=self._run)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._run.mode:
            from pytest_agentopt.report.views import terminal

            terminalreporter.section("agentopt")
            colour = self._config.get_terminal_writer().hasmarkup
            verbose = self._config.get_verbosity() > 0
            shown = terminal.render(self._run, width=_REPORT_WIDTH, colour=colour, verbose=verbose)
            terminalreporter.write_line(shown.rstrip("\n"))

    def _write_lockfile(self) -> None:
        entries = self._eval_session.new_entries
        if not entries:
            return
        path, merge = self._settings.lock_path, self._eval_session.merge
        if self._eval_session.interrupted:
            self._withdraw_lock_notes(_INTERRUPTED)
        elif not self._attempt(partial(update_lock, path, entries, merge[0] if merge else None)):
            self._withdraw_lock_notes("The lockfile could not be written.")
        elif merge:
            self._run = replace(self._run, notes=[*self._run.notes, *merge.notes])

    def _withdraw_lock_notes(self, note: str) -> None:
        """Replace what the reports say was locked with the reason why nothing was."""
        entries = self._eval_session.new_entries
        evals = [
            each.unlocked(note) if each.problem.name in entries else each
            for each in self._run.evals
        ]
        self._run = replace(self._run, evals=evals)

    def _keep_for_later(self) -> None:
        run = self._run
        if any(report.table for report in run.evals):
            note = keep_run(self._settings, self._config.rootpath, run.spent_usd, run.evals)
            self._run = replace(run, notes=[*run.notes, note]) if note else run

    def _write_reports(self) -> None:
        written = [
            self._shown(path)
            for kind, path in self._settings.report_paths.items()
            if self._attempt(partial(write_reports, self._run, {kind: path}))
        ]
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            self._attempt(partial(self._append_markdown, Path(summary)))
        if written:
            self._run = replace(self._run, notes=[*self._run.notes, f"Wrote {', '.join(written)}."])

    def _append_markdown(self, path: Path) -> None:
        from pytest_agentopt.report.views import markdown

        try:
            with path.open("a", encoding="utf-8", errors="replace") as file:
                file.write(f"\n{markdown.render(self._run)}\n")
        except OSError as error:
            raise AgentoptError(f"cannot write {path}: {error.strerror}") from error

    def _attempt(self, write: Callable[[], object]) -> bool:
        """Return whether `write` worked. A failure must not cost the user the other files."""
        try:
            write()
        except AgentoptError as error:
            self._run = replace(self._run, problems=[*self._run.problems, str(error)])
            return False
        return True

    def _shown(self, path: Path) -> str:
        here = self._config.invocation_params.dir
        return str(path.relative_to(here) if path.is_relative_to(here) else path)
