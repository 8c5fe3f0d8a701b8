"""Keeps each run, and looks in earlier ones for why a datapoint went wrong."""

import os
import shlex
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from pytest_agentopt.commands.spec import CommandSettings
from pytest_agentopt.core.parting import first_parting, is_transcribed, spoken
from pytest_agentopt.core.text import count, excerpt
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.gate.verdict import Explanation
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.report.model import EvalReport
from pytest_agentopt.store.database import StoreError
from pytest_agentopt.store.runs import RunStore

RERUN = "rerun"  # The mode of a trial that was run by its id.
_SHOWN = 160


def keep_run(
    settings: CommandSettings,
    root: Path,
    spent_usd: float,
    reports: Sequence[EvalReport],
    alone: Sequence[Trial] = (),
) -> str:
    """`alone` are trials that were run by their id. Returns what to tell the user, if anything."""
    directory = settings.store_dir
    if settings.cache == "only" and not os.access(directory, os.W_OK):
        return ""
    trials: Iterable[Trial] = [*(trial for each in reports for trial in each.trials), *alone]
    if not settings.include_outputs:
        trials = map(_without_text, trials)
    facts = {"mode": RERUN if alone else settings.mode, **_commit(root), "spent_usd": spent_usd}
    try:
        with closing(RunStore(directory)) as store:
            left_out = store.add(facts | {"evals": list(map(_result, reports))}, trials)
    except StoreError as error:
        return f"This run was not kept for `agentopt show`: {error}"
    return f"{count(left_out, 'trial')} did not fit in the store's history." if left_out else ""


def explain(settings: CommandSettings, failed: Iterable[Trial]) -> Iterator[Explanation]:
    """Sets each against the latest stored trial of its datapoint that scored higher."""
    with closing(RunStore(settings.store_dir, only_reads=True)) as store:
        for trial in failed:
            better = None
            with suppress(StoreError):
                better = _better(store, trial)
            yield _explanation(trial, better)


def _better(store: RunStore, trial: Trial) -> Trial | None:
    same_datapoint = trial.rerun_id.partition("[")[0] + f"[{trial.datapoint}-"
    for each in (
        *store.sightings(trial.rerun_id),
        *store.sightings(same_datapoint, any_ending=True),
    ):
        if each.score is not None and each.score > (trial.score or 0.0):
            found = store.load(each)
            if found.datapoint == trial.datapoint and is_transcribed(found):
                return found
    return None


def _explanation(trial: Trial, better: Trial | None) -> Explanation:
    if better is None:
        replies = (call.conversation.reply for call in trial.agent_calls if call.conversation)
        last = [spoken(reply) for reply in replies if reply][-1:]
        text = "no better trial of it is stored to compare with."
        lines = [f"last reply: {excerpt(each, _SHOWN)}" for each in last]
        return Explanation(trial.datapoint, text, lines, _command("show", trial.rerun_id))
    command = _command("diff", *dict.fromkeys([better.rerun_id, trial.rerun_id]))
    if (parting := first_parting(better, trial)) is None:
        text = "every prompt and reply is as before, but for any ids and times. Look at the code."
        lines = [excerpt(trial.error_text, _SHOWN)] if trial.error_text else []
        return Explanation(trial.datapoint, text, lines, command)
    before, now = (" ".join(each.split()) for each in parting.around(_SHOWN))
    text = f"first differs at {parting.place}."
    return Explanation(trial.datapoint, text, [f"before: {before}", f"now:    {now}"], command)


def _command(*words: str) -> str:
    return shlex.join(["agentopt", *words])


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


def _commit(root: Path) -> dict[str, object]:
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        done = subprocess.run(command, cwd=root, capture_output=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return {"commit": None, "modified": None}
    first, *lines = done.stdout.decode(errors="replace").splitlines()
    commit = first.rpartition(" ")[2]
    is_modified = any(not line.startswith("#") for line in lines)
    return {"commit": commit if commit.isalnum() else None, "modified": is_modified}
