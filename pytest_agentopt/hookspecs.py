"""Hooks that a conftest.py or another plugin can implement."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_agentopt.core.trial import Trial
    from pytest_agentopt.report.model import RunReport


@pytest.hookspec
def pytest_agentopt_selectors() -> Mapping[str, type] | None:
    """Adds selectors, by the name that `--agentopt-selector` takes."""


@pytest.hookspec
def pytest_agentopt_formats() -> Sequence[Any] | None:
    """Adds wire formats, which are tried before the built-in ones."""


@pytest.hookspec(firstresult=True)
def pytest_agentopt_price(provider: str, model: str) -> Mapping[str, float] | None:
    """Prices a model in USD per million tokens, or leaves it to the price list with `None`."""


@pytest.hookspec
def pytest_agentopt_trial(name: str, trial: Trial) -> None:
    """Sees each finished trial of the eval `name`. Under xdist, on the controller."""


@pytest.hookspec
def pytest_agentopt_report(report: RunReport) -> None:
    """Sees the result of the run, once the lockfile and the reports are written."""
