"""A combo's results on each datapoint, rounded as the lockfile keeps them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from pytest_agentopt.core.calls import AGENT, Bounds, Call
from pytest_agentopt.core.flakiness import is_a_pass
from pytest_agentopt.core.problem import Datapoint, Problem
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.gate.prices import Prices, cost_range_at, prices_used
from pytest_agentopt.gate.role_records import RoleRecord, records_of
from pytest_agentopt.runtime.lockfile import NO_ROLE
from pytest_agentopt.wire.outcome import CallStatus

_FINGERPRINT_LENGTH = 8
_ANSWERED = (CallStatus.OK, CallStatus.INCOMPLETE)

Rivals = Mapping[int, float]
"""How far behind a search's winner its 1st, 2nd, 4th, ... nearest rival was."""


class RoleUsage(NamedTuple):
    calls: int = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0


class Sample(NamedTuple):
    """One trial that says something about the agent. `None` always means unknown."""

    score: float
    cost_usd: float | None
    latency_s: float | None
    metrics: Mapping[str, float]
    usage: Mapping[str, RoleUsage]  # By role.
    cost_bounds: Bounds | None = None  # Where `cost_usd` is None, but something is known.
    passed_if_graded: bool | None = None  # Where the score does not tell.

    @property
    def passed(self) -> bool | None:
        """Whether it scored above 0, and failed no assert."""
        told = self.passed_if_graded
        return {0.0: False, 1.0: True}.get(self.score) if told is None else told

    @property
    def is_a_pass(self) -> bool:
        return is_a_pass(self.score, asserts_hold=self.passed is not False)

    def having_passed(self, passed: bool) -> "Sample":
        is_plain = not self.score or (self.score == 1 and passed)
        return self if is_plain else self._replace(passed_if_graded=passed)

    @property
    def cost_range(self) -> Bounds | None:
        return Bounds.of(self.cost_usd, self.cost_bounds)


class BaselineRow(NamedTuple):
    fingerprint: str
    samples: tuple[Sample | None, ...]  # By repeat. None: skipped, or failed by the provider.

    @property
    def score(self) -> float | None:
        scores = [each.score for each in self.samples if each]
        return round(fmean(scores), 4) if scores else None


@dataclass(frozen=True)
class Baseline:
    combo: Mapping[str, str]  # What was measured, which a hand edit of the entry does not change.
    rows: Mapping[str, BaselineRow]  # By datapoint id.
    prices: Prices = field(default_factory=dict)
    policy: str = ""  # The digest of the policy that was measured in the combo's place.
    candidates: str = ""  # A digest of the space that was searched.
    rivals: Mapping[str, Rivals] = field(default_factory=dict)  # By "score", "cost", "latency".
    # With `samples`, the repeat that they are numbered from. Below it are those of a search.
    first_sample: int = 0
    # The challenger's own rivals, which become `rivals` if it is accepted.
    challenger_rivals: Mapping[str, Rivals] = field(default_factory=dict)
    role_records: Mapping[str, RoleRecord] = field(default_factory=dict)
    # Each datapoint's score when the combo was chosen, where a rebase has since changed it.
    chosen_scores: Mapping[str, float] = field(default_factory=dict)
    chosen_rivals: Mapping[str, Rivals] = field(default_factory=dict)

    @property
    def samples(self) -> list[Sample]:
        return [sample for row in self.rows.values() for sample in row.samples if sample]


def baseline_from(
    problem: Problem,
    combo: Mapping[str, str],
    trials: Sequence[Trial],
    policy: str = "",
    repeats: range | None = None,
) -> Baseline:
    repeats = repeats or range(problem.repeats)
    found = {(trial.datapoint, trial.repeat): sample_of(trial) for trial in trials}
    rows = {
        datapoint.id: BaselineRow(
            fingerprint_of(datapoint),
            tuple(found.get((datapoint.id, repeat)) for repeat in repeats),
        )
        for datapoint in problem.datapoints
    }
    prices, records = prices_used(trials), records_of(trials)
    return Baseline(combo, rows, prices, policy, first_sample=repeats.start, role_records=records)


def repeats_for_a_baseline(problem: Problem, samples: int) -> range:
    """Samples come after a search's repeats, so that the cache cannot bring its luck back."""
    first = problem.repeats
    return range(first, first + samples) if samples > 1 else range(problem.repeats)


def repeats_for_a_gate(problem: Problem, baseline: Baseline | None) -> range:
    first = baseline.first_sample if baseline else 0
    return range(first, first + 1) if first else range(problem.repeats)


def fingerprint_of(datapoint: Datapoint) -> str:
    return datapoint.fingerprint[:_FINGERPRINT_LENGTH] or "-"


def lacks_a_cost(trial: Trial) -> bool:
    """Whether a gate can say nothing of how much more than the baseline it may have cost."""
    return trial.is_evidence and (trial.cost_range is None or trial.cost_range.high == math.inf)


def sample_of(trial: Trial, prices: Prices | None = None) -> Sample | None:
    """Both sides of a comparison are rounded here, so equal runs differ by exactly nothing."""
    if trial.score is None or not trial.is_evidence:
        return None
    cost = cost_range_at(prices or {}, trial)
    cost = cost and Bounds(*(significant(end, 5) for end in cost))
    is_exact = trial.cost_usd is not None
    return Sample(
        round(float(trial.score), 4),
        cost.low if cost and is_exact else None,
        None if trial.latency_s is None else significant(trial.latency_s, 4),
        {name: significant(x, 6) for name, x in trial.metrics.items() if math.isfinite(x)},
        _usage(trial.calls),
        None if is_exact else cost,
    ).having_passed(trial.end is End.PASSED)


def significant(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")


def _usage(calls: Iterable[Call]) -> dict[str, RoleUsage]:
    by_role: dict[str, list[Call]] = {}
    for call in calls:
        if call.purpose == AGENT and call.status in _ANSWERED:
            by_role.setdefault(call.role or NO_ROLE, []).append(call)
    return {role: _total(own) for role, own in by_role.items()}


def _total(calls: Sequence[Call]) -> RoleUsage:
    tokens = [call.tokens for call in calls if call.tokens]
    if len(tokens) < len(calls):
        return RoleUsage(len(calls), None, None)
    return RoleUsage(len(calls), sum(each.input for each in tokens), sum(t.output for t in tokens))
