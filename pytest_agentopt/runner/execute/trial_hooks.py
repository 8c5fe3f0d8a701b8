"""Holds the hooks that every metered trial needs, in a search or named on the command line."""

import asyncio
from collections.abc import Generator
from contextlib import nullcontext
from functools import cache
from typing import Any

import pytest

from pytest_agentopt.metering.ledger import OWNER
from pytest_agentopt.runner.execute.attempt import ATTEMPT
from pytest_agentopt.runner.execute.interference import REFUSE
from pytest_agentopt.wire.patches import Setting

PLUGIN_NAME = "agentopt-trials"


class TrialHooks:
    """This plugin gives a fixture's calls to its trial, and notes errors in set-up."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.own_loop = cache(self._make_loop)

    @classmethod
    def of(cls, config: pytest.Config) -> "TrialHooks":
        hooks = config.pluginmanager.get_plugin(PLUGIN_NAME) or cls(config)
        if not config.pluginmanager.is_registered(hooks):
            config.pluginmanager.register(hooks, PLUGIN_NAME)
        assert isinstance(hooks, cls)
        return hooks

    def _make_loop(self) -> asyncio.Runner:
        """Make one loop for all async evals, since a module's client is tied to its first loop."""
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._config.add_cleanup(runner.close)
        return runner

    # A wider fixture serves many trials, so its calls are not those of the first to need it.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
        attempt = request.node.stash.get(ATTEMPT, None)
        if attempt:
            with attempt.ledger.owning():
                value = yield
            if request.fixturename == "subtests" and hasattr(value, "test"):
                value.test = attempt.eval_call.subtest
            return value
        owner = OWNER.get()
        # pytest would keep a refusal as the fixture's error for good.
        with Setting(REFUSE, None), owner.ledger.unowned() if owner else nullcontext():
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        if call.excinfo and call.when != "teardown" and ATTEMPT in item.stash:
            item.stash[ATTEMPT].note_error(call.excinfo.value)
