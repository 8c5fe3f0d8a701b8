"""This is the entry point that pytest loads in every run, so it imports nothing heavy."""

import pytest

from pytest_agentopt import hookspecs
from pytest_agentopt.core import real_time  # noqa: F401  # Before a conftest can freeze time.
from pytest_agentopt.runner import options
from pytest_agentopt.runner.collection import Collection
from pytest_agentopt.runner.fixtures import combo, datapoint, trial
from pytest_agentopt.runtime.errors import missing_package

__all__ = ["combo", "datapoint", "trial"]


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_options(parser)


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    options.refuse_misspelt_flags(args)
    if options.needs_no_key(early_config):
        from pytest_agentopt.runner.startup import stand_in_for_keys

        stand_in_for_keys(early_config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "agentopt(models, dataset, ...): an eval, run once for each combo of models and datapoint "
        "that a search or the gate asks for.",
    )
    config.pluginmanager.register(
        Collection(config, options.mode_of(config)), "agentopt-collection"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    if options.mode_of(session.config):
        from pytest_agentopt.runner.startup import start_run

        try:
            start_run(session)
        except ModuleNotFoundError as error:
            raise pytest.UsageError(missing_package("running evals", error)) from None
