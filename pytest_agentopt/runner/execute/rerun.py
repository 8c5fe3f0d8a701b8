"""Runs a trial that is named by its id as an ordinary test, which fails with its traceback."""

from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from functools import cached_property

import pytest

from pytest_agentopt.commands.past_runs import RERUN, keep_run
from pytest_agentopt.core import text
from pytest_agentopt.core.parting import first_parting, is_transcribed
from pytest_agentopt.core.trial import End, Job, Trial
from pytest_agentopt.metering.cache.reproduction import Reproduction
from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.runner.collect.evals import Eval
from pytest_agentopt.runner.collect.items import VERDICT_ID, EvalItem, lines_to_show
from pytest_agentopt.runner.collect.trial_ids import id_part, parse_trial_id
from pytest_agentopt.runner.execute.alarm import Alarm
from pytest_agentopt.runner.execute.attempt import PytestTrial
from pytest_agentopt.runner.execute.trial_hooks import TrialHooks
from pytest_agentopt.runner.settings import make_meter, settings_of
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.store.database import StoreError
from pytest_agentopt.store.runs import RunStore

_NAMED = pytest.StashKey[tuple[Eval, Job]]()
_PLUGIN_NAME = "agentopt-rerun"


def named_items(
    found: Eval, typed: Sequence[str], failed: Sequence[str], *, skip_others: bool
) -> list[pytest.Item]:
    """Return items for the trial ids on the command line, and those of `--lf` that still exist."""
    others = {VERDICT_ID, *(id_part(datapoint) for datapoint in found.datapoints)}
    jobs = [parse_trial_id(id, found.space, found.datapoints) for id in typed if id not in others]
    for id in failed:
        with suppress(AgentoptError):
            jobs.append(parse_trial_id(id, found.space, found.datapoints))
    items: list[pytest.Item] = []
    for job in dict.fromkeys(jobs):
        items.append(found.trial_item(job))
        items[-1].stash[_NAMED] = (found, job)
    if skip_others:
        case = next(iter(found.anchors.values()))
        names = (
            f"{case.originalname}[{id}]" for id in dict.fromkeys((*typed, *failed)) if id in others
        )
        items += [EvalItem.skip_for(case, name) for name in names]
    config = found.verdict.config
    if jobs and not config.pluginmanager.has_plugin(_PLUGIN_NAME):
        config.pluginmanager.register(_Rerun(config), _PLUGIN_NAME)
    return items


class _Rerun:
    """This plugin meters a named trial, and says whether it went as it did when it was reported."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._own_loop = TrialHooks.of(config).own_loop
        self._trials: list[Trial] = []

    @cached_property
    def _meter(self) -> Meter:
        return make_meter(self._config)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if _NAMED not in item.stash:
            return (yield)
        assert isinstance(item, pytest.Function)
        found, job = item.stash[_NAMED]
        earlier = self._earlier(item.nodeid)
        again = Reproduction(earlier.calls) if earlier else None
        with self._meter:
            attempt = PytestTrial(
                found, job, self._meter, self._own_loop, Alarm(), item, reproduction=again
            )
            try:
                return (yield)
            finally:
                self._trials.append(attempt.finish())
                self._describe(item, self._trials[-1], earlier)

    def pytest_sessionfinish(self) -> None:
        if self._trials:
            spent = sum(trial.spent_usd for trial in self._trials)
            config = self._config
            note = keep_run(settings_of(config), config.rootpath, spent, (), self._trials)
            lines_to_show(config).extend([note] if note else [])

    def _earlier(self, trial_id: str) -> Trial | None:
        """Return the stored trial that a report last showed under this id."""
        directory = settings_of(self._config).store_dir
        with suppress(StoreError), closing(RunStore(directory, only_reads=True)) as store:
            seen = [x for x in store.sightings(trial_id) if x.run.facts["mode"] != RERUN]
            return store.load(seen[0]) if seen else None
        return None

    def _describe(self, item: pytest.Item, trial: Trial, earlier: Trial | None) -> None:
        replayed = sum(call.replayed for call in trial.calls)
        score = "no score" if trial.score is None else f"score {trial.score:g}"
        line = (
            f"{item.name}: {score}, cost {text.usd(trial.cost_usd)},"
            f" {text.seconds(trial.latency_s)}, {text.count(len(trial.calls), 'call')}"
            f" ({replayed} replayed), spent {text.usd(trial.spent_usd)}"
        )
        notes = [trial.message] if trial.end is End.UNGRADED else []
        notes += _whether_reproduced(trial, earlier)
        lines = [line, *(f"  {text.plain(note)}" for note in (*notes, *trial.warnings))]
        lines_to_show(self._config).extend(map(text.without_ci_commands, lines))


def _whether_reproduced(trial: Trial, earlier: Trial | None) -> list[str]:
    is_afresh = not all(call.replayed for call in trial.calls)
    if earlier is None or not (is_transcribed(trial) and is_transcribed(earlier)):
        why = "calls were made afresh, and no transcript of this trial is stored to compare with"
        return [f"Perhaps not reproduced: {why}."] if is_afresh else []
    was = "had no score" if earlier.score is None else f"scored {earlier.score:g}"
    if parting := first_parting(earlier, trial):
        return [f"Not reproduced: the reported trial {was}, and first differs at {parting.place}."]
    if trial.score != earlier.score:
        return [f"Not reproduced: the reported trial {was}, with the same prompts and replies."]
    if {x.conversation for x in trial.calls} != {x.conversation for x in earlier.calls}:
        return [
            "Reproduced, but for the ids and times in its prompts. If you changed one on purpose, "
            "add --agentopt-cache=off."
        ]
    return ["Reproduced: its prompts, replies and score are those that were reported."]
