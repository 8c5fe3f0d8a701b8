"""Runs every combo on every datapoint."""

from collections.abc import Iterator

from pytest_agentopt.search.selectors.base import Cells, StepwiseSelector


class BruteForce(StepwiseSelector):
    def steps(self) -> Iterator[Cells]:
        if self.objective.needs_cost or self.objective.needs_latency:
            # One datapoint goes first, so that the search can stop if these prove unknown.
            yield self.evidence.up_to(self.space.combos, 1)
        yield self.evidence.up_to(self.space.combos, len(self.order))
