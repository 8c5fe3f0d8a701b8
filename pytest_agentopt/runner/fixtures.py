"""Defines the fixtures of an eval. Each trial's item carries their values as parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_agentopt.grading.fixture import TrialFixture

RECORDER = pytest.StashKey["TrialFixture"]()


@pytest.fixture
def combo(request: pytest.FixtureRequest) -> Mapping[str, Any]:
    """The candidate for each role in this trial of an agentopt eval, read-only."""
    if not hasattr(request, "param"):
        pytest.fail("`combo` needs @pytest.mark.agentopt(models=...) on the test", pytrace=False)
    chosen: Mapping[str, Any] = request.param
    return chosen


@pytest.fixture
def datapoint(request: pytest.FixtureRequest) -> Any:
    """One row of an agentopt eval's dataset."""
    if not hasattr(request, "param"):
        pytest.fail(
            "`datapoint` needs @pytest.mark.agentopt(dataset=...) on the test", pytrace=False
        )
    return request.param


@pytest.fixture
def trial(request: pytest.FixtureRequest) -> TrialFixture:
    """Grades an agentopt trial, shows its tool calls, and records metrics and costs."""
    if RECORDER not in request.node.stash:
        pytest.fail("`trial` needs @pytest.mark.agentopt on the test", pytrace=False)
    recorder: TrialFixture = request.node.stash[RECORDER]
    return recorder
