"""Defines what every selector is: a seeded ask/tell object with no pytest, I/O or printing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from pytest_agentopt.core.objective import Standing
from pytest_agentopt.core.problem import Combo, Problem
from pytest_agentopt.core.trial import Cell
from pytest_agentopt.search.evidence import Evidence, Grid, Observation, paired_standings

ROUND_WIDTH = 20
"""A round should have this many cells to keep a run busy.

It is fixed, so that concurrency never changes which trials are run.
"""


@dataclass(frozen=True)
class Setup:
    """What a selector is given when it starts."""

    problem: Problem
    order: tuple[str, ...]  # The ids that the search may use, in the seeded order.
    seed: int
    # It takes a model's name and a prompt, and returns the reply.
    propose: Callable[[str, str], str]


@dataclass(frozen=True)
class Findings:
    """What a selector has to say beyond its choice."""

    confidence: float | None = None
    classes: Mapping[Combo, str] = field(default_factory=dict)
    notes: Sequence[str] = ()


class Selector(ABC):
    """The base of all selectors. A subclass needs only to write `ask`.

    The keyword-only arguments of its `__init__` are the selector's options. Once `ask` has no more
    cells, the loop completes the leader's row. `completing`, `follow_up`, `reconsidered` and
    `overlooked` let a selector steer that last stage.
    """

    max_combos: ClassVar[int | None] = None
    uses_priors: ClassVar[bool] = False
    # If True, and the pick cannot be proven good enough, the search is run again for one that can.
    seeks_proof: ClassVar[bool] = False

    def __init__(self, setup: Setup) -> None:
        self.problem = setup.problem
        self.space = setup.problem.space
        self.objective = setup.problem.objective
        self.order = setup.order
        self.rng = np.random.default_rng(setup.seed % 2**64)
        self.evidence = Evidence(setup.order)

    @abstractmethod
    def ask(self) -> Iterable[Cell]:
        """Return the next round's (combo, datapoint id) pairs, or none to end the search."""

    def tell(self, observations: Sequence[Observation]) -> None:
        """Take in a round's results. They may include cells that were not asked for."""
        for seen in observations:
            self.evidence.add(seen)

    def drop(self, combos: Collection[Combo]) -> None:
        """Take these combos out, so that they get no more trials and cannot be chosen."""
        self.evidence.stopped.update(combos)

    def contenders(self) -> Collection[Combo]:
        """Return the combos that are still in the race."""
        return self.evidence.running(self.space.combos)

    def standings(self) -> list[Standing]:
        """Return a cautious estimate of each measured combo's means over the whole dataset."""
        return paired_standings(self.evidence.measured())

    def leader(self) -> Standing | None:
        """Return the combo to choose if the search ended now."""
        return self._favouring_contenders(self.standings())

    def _favouring_contenders(self, standings: Sequence[Standing]) -> Standing | None:
        """Choose among the contenders, or among all combos if no contender will do."""
        racing = set(self.contenders())
        among_contenders = self.objective.choose(each for each in standings if each.combo in racing)
        return among_contenders or self.objective.choose(standings)

    def completing(self, combo: Combo) -> int:
        """Return how many datapoints to take the leader's row to, before choosing again."""
        return len(self.order)

    def follow_up(self) -> Iterable[Cell]:
        """Return more cells to run, now that the leader's row has been taken that far."""
        return ()

    def reconsidered(self) -> Standing | None:
        """Return the leader after that. A combo that left the race may be the best after all."""
        return self.objective.choose(self.standings())

    def overlooked(self) -> Standing | None:
        """Return the choice at face value, where caution may be hiding a cheaper combo.

        With a tolerance and a least score, the combo that is wanted is often close to that score.
        `standings` marks a short row down, so such a combo would never be run to its end.
        """
        if not (self.objective.tolerance and self.objective.min_score):
            return None
        return self._favouring_contenders(paired_standings(self.evidence.measured(), lean=0))

    def findings(self, chosen: Combo | None) -> Findings:
        """Return the selector's confidence in `chosen`, and anything else for the report."""
        return Findings()


Cells = Grid | list[Cell]


class StepwiseSelector(Selector):
    """A selector written as one generator, which resumes once it has been told its round."""

    @abstractmethod
    def steps(self) -> Iterator[Cells]:
        """Yield the cells of each round. Empty rounds are passed over."""

    def ask(self) -> Iterable[Cell]:
        return next(self._rounds, ())

    @cached_property
    def _rounds(self) -> Iterator[Cells]:
        return (cells for cells in self.steps() if len(cells))
