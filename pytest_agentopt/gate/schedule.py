"""Sets the order in which a gate runs its datapoints, and the points at which it may stop."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from pytest_agentopt.core.problem import Datapoint
from pytest_agentopt.gate.limits import GateLimits
from pytest_agentopt.gate.locked_run import FIRST_LOOK
from pytest_agentopt.gate.pairing import DatasetDiff, Pairing
from pytest_agentopt.gate.role_records import place_in_order
from pytest_agentopt.gate.statistics.early_pass import rules_out

_LOOKS_TO_PASS = 25  # About how often a gate checks whether it may pass early.


class Batch(NamedTuple):
    """Datapoints to run together, and whether the gate may stop after them with more to go."""

    datapoints: Sequence[Datapoint]
    may_fail: bool
    may_pass: bool


class Schedule:
    """The batches of one gate, with the `must_pass` datapoints first and the new ones last.

    Their sizes and order are fixed, so that neither concurrency nor file order sways a verdict. A
    gate that may pass early has another order for each commit, or it would never reach some rows.
    """

    def __init__(self, diff: DatasetDiff, limits: GateLimits, commit: str = "") -> None:
        self._limits = limits
        commit = commit if limits.pass_early else ""
        order = sorted(diff.compared, key=lambda each: place_in_order(each.id, commit))
        self._order = sorted(order, key=lambda each: each.id not in limits.must_pass)
        self.uncompared = list(diff.added)
        self.looks_to_fail: list[int] = []
        # Past halfway, a whole verdict is worth more than what stopping would save.
        end = FIRST_LOOK
        while limits.stop_early and end <= len(order) / 2:
            self.looks_to_fail.append(end)
            end *= 2

    def __iter__(self) -> Iterator[Batch]:
        size = len(self._order)
        step = max(FIRST_LOOK, size // _LOOKS_TO_PASS)
        to_pass = range(step, size - step + 1, step) if self._limits.pass_early else ()
        ends = sorted({0, *self.looks_to_fail, *to_pass})
        for start, end in pairwise(ends):
            may_pass = end in to_pass and self._order[end].id not in self._limits.must_pass
            yield Batch(self._order[start:end], end in self.looks_to_fail, may_pass)
        yield Batch([*self._order[ends[-1] :], *self.uncompared], may_fail=False, may_pass=False)

    def has_ruled_out_a_drop(self, pairing: Pairing) -> bool:
        """Return whether the datapoints so far rule out a drop in score of `pass_early`.

        A datapoint that has lost its result counts as scoring 0.
        """
        assert self._limits.pass_early
        ids, before, after, *_ = pairing.column(lambda sample: sample.score)
        drops = dict(zip(ids, (before - after).tolist(), strict=True))
        for trial in pairing.missing:
            samples = pairing.wanted[trial.datapoint, trial.repeat]
            drops.setdefault(trial.datapoint, max(each.score for each in samples))
        chosen: list[float] = []
        drawn: list[float] = []
        for each in self._order:
            if each.id in drops:
                (chosen if each.id in self._limits.must_pass else drawn).append(drops[each.id])
        total = len({key for key, _ in pairing.wanted})
        return rules_out(self._limits.pass_early, self._limits.alpha, chosen, drawn, total)
