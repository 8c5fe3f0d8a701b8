"""Runs a trial that is named by its id as an ordinary test, which fails with its traceback."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import cached_property

import pytest

from pytest_agentopt.core import text
from pytest_agentopt.core.trial import End, Job
from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.runner.collect.evals import Eval
from pytest_agentopt.runner.collect.items import VERDICT_ID, EvalItem, lines_to_show
from pytest_agentopt.runner.collect.trial_ids import id_part, parse_trial_id
from pytest_agentopt.runner.execute.alarm import Alarm
from pytest_agentopt.runner.execute.attempt import Attempt
from pytest_agentopt.runner.execute.trial_hooks import TrialHooks
from pytest_agentopt.runner.settings import make_meter
from pytest_agentopt.runtime.errors import AgentoptError

_NAMED = pytest.StashKey[tuple[Eval, Job]]()
_PLUGIN_NAME = "agentopt-rerun"


def named_items(
    found: Eval, typed: Sequence[str], failed: Sequence[str], *, skip_others: bool
) -> list[pytest.Item]:
    """Items for the ids on the command line, and for those of `--lf` that still exist."""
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
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._own_loop = TrialHooks.of(config).own_loop

    @cached_property
    def _meter(self) -> Meter:
        return make_meter(self._config)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if _NAMED not in item.stash:
            return (yield)
        assert isinstance(item, pytest.Function)
        found, job = item.stash[_NAMED]
        with self._meter:
            attempt = Attempt(found, job, self._meter, self._own_loop, Alarm(), item)
            try:
                return (yield)
            finally:
                self._describe(item, attempt)

    def _describe(self, item: pytest.Item, attempt: Attempt) -> None:
        trial = attempt.finish()
        replayed = sum(call.replayed for call in trial.calls)
        score = "no score" if trial.score is None else f"score {trial.score:g}"
        line = (
            f"{item.name}: {score}, cost {text.usd(trial.cost_usd)},"
            f" {text.seconds(trial.latency_s)}, {text.count(len(trial.calls), 'call')}"
            f" ({replayed} replayed), spent {text.usd(trial.spent_usd)}"
        )
        notes = [trial.message] if trial.end is End.UNGRADED else []
        lines = [line, *(f"  {text.plain(note)}" for note in (*notes, *trial.warnings))]
        lines_to_show(self._config).extend(map(text.without_ci_commands, lines))
