"""Holds what fitting a policy found, as plain data for the report and the lockfile."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import Interval
from pytest_agentopt.core.trial import Trial


@dataclass(frozen=True)
class Point:
    """A place on the Pareto chart: means per datapoint. `None` always means unknown."""

    score: float
    cost_usd: float
    score_interval: Interval | None = None
    cost_interval: Interval | None = None
    latency_s: float | None = None
    latency_p95_s: float | None = None

    @property
    def cost_per_success_usd(self) -> float | None:
        return self.cost_usd / self.score if self.score else None


@dataclass(frozen=True)
class PolicyResult:
    """A fitted policy, and how it did on held-out datapoints.

    Each datapoint is scored by a policy that was neither fitted nor tuned on it. Where no policy
    could be fitted, `held_out` and its comparisons are `None`, and `why` says what is missing.
    """

    kind: str  # "router" or "cascade".
    pays: bool  # Whether it is worth serving. If so, `document` and `baseline` are there.
    why: str  # One sentence: what it saves, why it does not pay, or what is missing.
    tolerance: float = 0.0
    datapoints: int = 0  # How many the points below are means over.
    held_out: Point | None = None  # The policy's own means.
    fixed_combo: Combo | None = None  # The fixed combo that it has to beat.
    fixed: Point | None = None
    best_fixed_score: float = 0.0  # The better score of that combo and the policy's last resort.
    mix: Point | None = None  # The best random mix of fixed combos that costs no more.
    oracle: Point | None = None  # With hindsight, each datapoint's cheapest best combo.
    escalation_rate: float | None = None  # The share of datapoints that got the strongest combo.
    missed_escalations: float | None = None  # The share that did not, and scored less for it.
    shares: Mapping[Combo, float] = field(default_factory=dict)  # Each combo's share of answers.
    rules: Sequence[str] = ()  # The policy in words, a line for each step.
    spent_usd: float = 0.0  # What the trials cost that the search had not run.
    notes: Sequence[str] = ()
    document: Mapping[str, Any] | None = None  # The policy file's content.
    held_out_trials: Sequence[Trial] = ()  # The trials that `held_out` averages.
    baseline: Sequence[Trial] = ()  # What `measure_policy` gives on this run's trials.

    @property
    def saving(self) -> float | None:
        """Return the share of the fixed combo's cost that the policy does not spend."""
        if self.held_out is None or self.fixed is None or not self.fixed.cost_usd:
            return None
        return 1 - self.held_out.cost_usd / self.fixed.cost_usd
