"""Shows how a run is going, as one live line in place of a letter for each trial."""

import sys
from collections.abc import Sequence

import pytest

from pytest_agentopt.commands.spec import Watcher
from pytest_agentopt.core import real_time, text
from pytest_agentopt.core.trial import End
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runner.execute.attempt import END_ATTRIBUTE
from pytest_agentopt.search.result import Progress

_REDRAW_S = 0.1
_LOG_LINE_S = 15.0
_ROUNDS_ALWAYS_LOGGED = 8
_CATEGORIES = {
    End.PASSED: "passed",
    End.WRONG: "wrong",
    End.AGENT_ERROR: "crashed",
    End.OVER_LIMIT: "over limit",
    End.PROVIDER_ERROR: "unanswered",
}


class LiveProgress(Watcher):
    """This plugin redraws the line on a terminal, and writes it now and then to a log."""

    def __init__(self, session: pytest.Session) -> None:
        self._session = session
        self._terminal: pytest.TerminalReporter | None = session.config.pluginmanager.get_plugin(
            "terminalreporter"
        )
        of_tests = pytest.Config.VERBOSITY_TEST_CASES
        self._verbose = bool(self._terminal) and session.config.get_verbosity(of_tests) > 0
        self._live = sys.stdout.isatty() and not self._verbose
        self._eval: tuple[str, Sequence[Rounds]] | None = None
        self._round: Progress | None = None
        self._shown_at = 0.0
        self._line_open = False
        self._showed_paths = False
        self._expected = 0  # pytest's percentage counts these tests, and the listed trials.
        self._listed_trials = 0
        session.config.pluginmanager.register(self, "agentopt-progress")

    def expect(self, tests: int) -> None:
        """Set the number of tests from which pytest works out its percentage."""
        self._expected = self._session.testscollected = tests

    def begin(self, name: str, rounds: Sequence[Rounds]) -> None:
        self._eval, self._round, self._shown_at = (name, rounds), None, real_time.monotonic()
        if self._terminal:
            self._showed_paths = self._terminal.showfspath
            self._terminal.showfspath = False

    def on_round(self, progress: Progress) -> None:
        self._round = progress
        if self._verbose:
            self._session.testscollected = self._expected + self._listed_trials + progress.trials
        if self._live or progress.round <= _ROUNDS_ALWAYS_LOGGED:
            self._show()

    def on_trial(self) -> None:
        if real_time.monotonic() - self._shown_at >= (_REDRAW_S if self._live else _LOG_LINE_S):
            self._show()

    def end(self) -> None:
        self._clear()
        self._eval = None
        self._session.testscollected = self._expected + self._listed_trials
        if self._terminal:
            self._terminal.showfspath = self._showed_paths

    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """Count a trial under how it ended, such as "wrong", and print no letter for it."""
        end = getattr(report, END_ATTRIBUTE, None)
        if end is None or report.failed or (report.passed and report.when != "call"):
            return None
        category = _CATEGORIES[end] if report.passed and end in _CATEGORIES else report.outcome
        if end == End.UNGRADED:
            category = end
        return category, "", category.upper() if self._verbose else ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not hasattr(report, END_ATTRIBUTE):
            return
        if report.failed:
            self._clear()
        if report.when == "setup" if self._verbose else report.failed:
            self._listed_trials += 1
            counted = self._expected + self._listed_trials
            self._session.testscollected = max(self._session.testscollected, counted)

    def _show(self) -> None:
        self._shown_at = real_time.monotonic()
        if (
            not self._terminal
            or not self._eval
            or (self._terminal.verbosity < 0 and not self._live)
        ):
            return
        if not self._live:
            self._terminal.write_line(self._line())
            return
        if not self._line_open:
            self._terminal.ensure_newline()
            self._terminal.write("\n" if self._terminal.verbosity < 0 else "")
        width = self._session.config.get_terminal_writer().fullwidth - 1
        self._terminal.write(f"\r{self._line()[:width]:{width}}", flush=True)
        self._line_open = True

    def _clear(self) -> None:
        if self._terminal and self._line_open:
            width = self._session.config.get_terminal_writer().fullwidth - 1
            self._terminal.write(f"\r{'':{width}}\r", flush=True)
            self._line_open = False

    def _line(self) -> str:
        assert self._eval is not None
        (name, rounds), now = self._eval, self._round
        history = [each for own in rounds for each in own.whole_history]
        trials = text.count(sum(each.trials for each in history), "trial")
        parts = [f"{trials}, spent {text.usd(sum(each.spent_usd for each in history))}"]
        if now:
            left = f"{text.count(now.combos_left, 'combo')} left"
            parts.insert(0, f"round {now.round}, {left if now.phase == 'search' else now.phase}")
        if now and now.leader:
            parts.append(f"leader {' + '.join(now.leader)} ({text.percent(now.leader_score, 0)})")
        return text.plain(f"{name}: {', '.join(parts)}")
