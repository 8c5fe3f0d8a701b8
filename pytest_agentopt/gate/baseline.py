"""Holds a combo's results on each datapoint, rounded as the lockfile keeps them."""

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
    """One role's answered calls in one trial, and their tokens, or None where those are unknown."""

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
    cost_bounds: Bounds | None = None  # It is set where `cost_usd` is None, but bounds are known.
    # It is set only where the score does not tell whether it passed.
    passed_if_graded: bool | None = None

    @property
    def passed(self) -> bool | None:
        """Return whether it scored above 0 and failed no assert, or None if that is unknown."""
        told = self.passed_if_graded
        return {0.0: False, 1.0: True}.get(self.score) if told is None else told

    @property
    def is_a_pass(self) -> bool:
        """Return whether it counts as a pass in streaks and flakiness, which needs a good grade."""
        return is_a_pass(self.score, asserts_hold=self.passed is not False)

    def having_passed(self, passed: bool) -> "Sample":
        """Return the sample with whether its asserts held, unless its score already tells that."""
        is_plain = not self.score or (self.score == 1 and passed)
        return self if is_plain else self._replace(passed_if_graded=passed)

    @property
    def cost_range(self) -> Bounds | None:
        return Bounds.of(self.cost_usd, self.cost_bounds)


class BaselineRow(NamedTuple):
    """One datapoint's samples, with a fingerprint of its content that shows later edits."""

    fingerprint: str
    # There is one for each repeat. It is None if the trial was skipped, or failed by the provider.
    samples: tuple[Sample | None, ...]

    @property
    def score(self) -> float | None:
        scores = [each.score for each in self.samples if each]
        return round(fmean(scores), 4) if scores else None


@dataclass(frozen=True)
class Baseline:
    """The measured results of what is locked, with which a gate compares a new run."""

    combo: Mapping[str, str]  # What was measured, which a hand edit of the entry does not change.
    rows: Mapping[str, BaselineRow]  # By datapoint id.
    prices: Prices = field(default_factory=dict)
    policy: str = ""  # The digest of the policy that was measured in the combo's place.
    candidates: str = ""  # A digest of the space that was searched.
    rivals: Mapping[str, Rivals] = field(default_factory=dict)  # By "score", "cost", "latency".
    # With `samples`, this is the repeat that they are numbered from, as the lower ones are a
    # search's. Otherwise it is 0.
    first_sample: int = 0
    # The challenger's own rivals, which become `rivals` if it is accepted.
    challenger_rivals: Mapping[str, Rivals] = field(default_factory=dict)
    role_records: Mapping[str, RoleRecord] = field(default_factory=dict)
    # Each datapoint's score when the combo was chosen, where a rebase has since changed it.
    chosen_scores: Mapping[str, float] = field(default_factory=dict)
    # The rivals of the search that gave `chosen_scores`.
    chosen_rivals: Mapping[str, Rivals] = field(default_factory=dict)
    graders: frozenset[str] = frozenset()  # These are the digests of those that gave its scores.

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
    graders = frozenset(digest for x in trials if x.graded for digest in x.graded.graders)
    return Baseline(
        combo,
        rows,
        prices,
        policy,
        first_sample=repeats.start,
        role_records=records,
        graders=graders,
    )


def repeats_for_a_baseline(problem: Problem, samples: int) -> range:
    """Return the repeats that a baseline is measured on.

    Samples are numbered after a search's repeats, so that the cache cannot bring its luck back.
    """
    first = problem.repeats
    return range(first, first + samples) if samples > 1 else range(problem.repeats)


def repeats_for_a_gate(problem: Problem, baseline: Baseline | None) -> range:
    """Return the repeats that a gate runs. Against a sampled baseline, it runs only one."""
    first = baseline.first_sample if baseline else 0
    return range(first, first + 1) if first else range(problem.repeats)


def fingerprint_of(datapoint: Datapoint) -> str:
    return datapoint.fingerprint[:_FINGERPRINT_LENGTH] or "-"


def lacks_a_cost(trial: Trial) -> bool:
    """Return whether the trial counts, but has no upper bound on its cost."""
    return trial.is_evidence and (trial.cost_range is None or trial.cost_range.high == math.inf)


def sample_of(trial: Trial, prices: Prices | None = None) -> Sample | None:
    """Return the trial as a sample, at `prices` if given, or None if it is no evidence.

    Both sides of a comparison are rounded here, so equal runs differ by exactly nothing.
    """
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
    """Round the number to this many significant digits."""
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
