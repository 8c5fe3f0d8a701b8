"""A selected eval as plain data, which a worker can send to a controller that never collects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_agentopt.core.problem import Problem
from pytest_agentopt.gate.limits import GateLimits


@dataclass(frozen=True)
class Study:
    nodeid: str
    problem: Problem
    gate: GateLimits
    prices: Mapping[str, Any]
    pins: Mapping[str, str]  # Those of `--agentopt-combo` that name one of its roles.
    groups: Mapping[str, int]  # By datapoint, where a wide-scoped fixture is parametrized.
    skipped: bool  # By a skip or skipif marker on the whole eval.
    notes: Sequence[str] = ()
