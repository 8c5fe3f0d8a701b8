"""Defines a side, which is one eval of a search. Only a group's search has several."""

from collections.abc import Sequence
from typing import NamedTuple

from pytest_agentopt.core.problem import Combo, Problem
from pytest_agentopt.rounds.rounds import Rounds


class Side(NamedTuple):
    """An eval's problem, with the rounds that run its trials."""

    problem: Problem
    rounds: Rounds

    def part(self, combo: Combo, roles: Sequence[str]) -> Combo:
        """Return this eval's own labels from a combo of `roles`."""
        return combo and tuple(combo[roles.index(role)] for role in self.problem.space.roles)
