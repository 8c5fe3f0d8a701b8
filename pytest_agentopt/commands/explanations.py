"""Says where the datapoints that got worse first differ from the baseline's own trials."""

import shlex
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace

from pytest_agentopt.commands.spec import CommandSettings
from pytest_agentopt.core.parting import first_parting, is_transcribed, spoken
from pytest_agentopt.core.text import excerpt
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.gate.baseline import Baseline, sample_of
from pytest_agentopt.gate.verdict import Explanation
from pytest_agentopt.store.database import StoreError
from pytest_agentopt.store.runs import RunStore

_QUOTED_CHARS = 160
_MODES_THAT_LOCK = ("search", "rebase", "accept")


def explain(
    settings: CommandSettings, baseline: Baseline, failed: Iterable[Trial]
) -> list[Explanation]:
    """Return an explanation for each place where failed trials first differ, commonest first."""
    by_text: dict[str, Explanation] = {}
    with closing(RunStore(settings.store_dir, only_reads=True)) as store:
        for trial in failed:
            before = None
            with suppress(StoreError):
                before = _in_the_baseline(store, baseline, trial)
            own = _explanation(trial, *before) if before else _without_a_comparison(trial)
            first = by_text.get(own.text)
            ids = (*first.datapoints, trial.datapoint) if first else own.datapoints
            by_text[own.text] = replace(first or own, datapoints=ids)
    return sorted(by_text.values(), key=lambda each: -len(each.datapoints))


def _in_the_baseline(store: RunStore, baseline: Baseline, trial: Trial) -> tuple[Trial, str] | None:
    """Return a better trial of this datapoint from the baseline's run, and that run's id.

    The lockfile does not name the run. So the trial is found in the store by its score, cost and
    latency, since two runs hardly ever share a latency to four digits.
    """
    row = baseline.rows.get(trial.datapoint)
    wanted = [x[:3] for x in row.samples if x and x.score > (trial.score or 0.0)] if row else []
    same_datapoint = trial.rerun_id.partition("[")[0] + f"[{trial.datapoint}-"
    sightings = (
        *store.sightings(trial.rerun_id),
        *store.sightings(same_datapoint, any_ending=True),
    )
    for each in sightings if wanted else ():
        if each.run.facts.get("mode") in _MODES_THAT_LOCK and each.score:
            sample = sample_of(found := store.load(each))
            if sample and sample[:3] in wanted and is_transcribed(found):
                return found, each.run.id
    return None


def _without_a_comparison(trial: Trial) -> Explanation:
    replies = (call.conversation.reply for call in trial.agent_calls if call.conversation)
    last = [spoken(reply) for reply in replies if reply][-1:]
    text = "the store has no better trial from the baseline's run to compare with."
    lines = [f"last reply: {excerpt(each, _QUOTED_CHARS)}" for each in last]
    return Explanation([trial.datapoint], text, lines, _command("show", trial.rerun_id))


def _explanation(trial: Trial, before: Trial, run: str) -> Explanation:
    """Return where the trial first differs from `before`, which is a trial of `run`."""
    command = _command("diff", *dict.fromkeys([before.rerun_id, trial.rerun_id]), "--run", run)
    if (parting := first_parting(before, trial)) is None:
        text = "every prompt and reply is as before, but for any ids and times. Look at the code."
        lines = [excerpt(trial.error_text, _QUOTED_CHARS)] if trial.error_text else []
        return Explanation([trial.datapoint], text, lines, command)
    pairs = (each.on_one_line(_QUOTED_CHARS) for each in (parting.lookalike, parting) if each)
    lines = [line for old, new in pairs for line in (f"before: {old}", f"now:    {new}")]
    return Explanation([trial.datapoint], f"first differs at {parting.place}.", lines, command)


def _command(*words: str) -> str:
    return shlex.join(["agentopt", *words])
