"""Keeps each run, for `agentopt show` and for the explanations of later gates."""

import os
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pytest_agentopt.commands.labelling import to_label
from pytest_agentopt.commands.spec import CommandSettings
from pytest_agentopt.core.text import count
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.report.model import EvalReport
from pytest_agentopt.store.database import StoreError
from pytest_agentopt.store.runs import RunStore

RERUN = "rerun"  # The mode of a trial that was run by its id.


def keep_run(
    settings: CommandSettings,
    root: Path,
    spent_usd: float,
    reports: Sequence[EvalReport],
    alone: Sequence[Trial] = (),
) -> str:
    """Store the run, and return what to tell the user about that, if anything.

    `alone` are trials that were run by their id, outside any command.
    """
    directory = settings.store_dir
    if settings.cache == "only" and not os.access(directory, os.W_OK):
        return ""
    trials: Iterable[Trial] = [*(trial for each in reports for trial in each.trials), *alone]
    if not settings.include_outputs:
        trials = map(_without_text, trials)
    facts = {"mode": RERUN if alone else settings.mode, **commit_at(root), "spent_usd": spent_usd}
    try:
        with closing(RunStore(directory)) as store:
            facts["evals"] = list(map(_result, reports))
            left_out = store.add(facts, trials, list(to_label(settings, reports)))
    except StoreError as error:
        return f"This run was not kept for `agentopt show`: {error}"
    return f"{count(left_out, 'trial')} did not fit in the store's history." if left_out else ""


def _without_text(trial: Trial) -> Trial:
    calls = tuple(replace(call, message="") if call.message else call for call in trial.calls)
    return replace(trial, output="", message="", calls=calls)


def _result(report: EvalReport) -> dict[str, object]:
    search, verdict = report.search, report.verdict
    combo = None
    if search and search.chosen is not None:
        combo = report.problem.space.by_role(search.chosen)
    figures = verdict or Digest(report).summary(search.chosen if search else None)
    return {
        "name": report.problem.name,
        "combo": dict(verdict.combo) if verdict else combo,
        "score": figures.score if figures else None,
        "cost_usd": figures.cost_usd if figures else None,
        "passed": not report.failure,
    }


def commit_at(root: Path) -> dict[str, object]:
    """Return git's current commit and whether tracked files are modified, or None for each."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        done = subprocess.run(command, cwd=root, capture_output=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return {"commit": None, "modified": None}
    first, *lines = done.stdout.decode(errors="replace").splitlines()
    commit = first.rpartition(" ")[2]
    is_modified = any(not line.startswith("#") for line in lines)
    return {"commit": commit if commit.isalnum() else None, "modified": is_modified}
