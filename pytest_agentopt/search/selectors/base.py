"""What every selector is: a seeded ask/tell object with no pytest, I/O or printing."""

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
"""Cells that a round should have to keep a run busy. Fixed, so concurrency changes no path."""


@dataclass(frozen=True)
class Setup:
    problem: Problem
    order: tuple[str, ...]  # The ids that the search may use, in the seeded order.
    seed: int
    propose: Callable[[str, str], str]  # (model, prompt) to the reply.


@dataclass(frozen=True)
class Findings:
    """What a selector has to say beyond its choice."""

    confidence: float | None = None
    classes: Mapping[Combo, str] = field(default_factory=dict)
    notes: Sequence[str] = ()


class Selector(ABC):
    """Write `ask`. Keyword-only arguments of `__init__` are the selector's options."""

    max_combos: ClassVar[int | None] = None
    uses_priors: ClassVar[bool] = False
    # Whether it is run again, for a combo that can be proven, when its pick cannot be.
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
        """The next round's (combo, datapoint id) pairs. Returning no cells ends the search."""

    def tell(self, observations: Sequence[Observation]) -> None:
        """Takes a round's results. They may include cells that were not asked for."""
        for seen in observations:
            self.evidence.add(seen)

    def drop(self, combos: Collection[Combo]) -> None:
        """These were refused or are broken: they get no more trials and cannot be chosen."""
        self.evidence.stopped.update(combos)

    def contenders(self) -> Collection[Combo]:
        """The combos that are still in the race."""
        return self.evidence.running(self.space.combos)

    def standings(self) -> list[Standing]:
        """What each measured combo can be relied on to achieve over the whole dataset."""
        return paired_standings(self.evidence.measured())

    def leader(self) -> Standing | None:
        """The combo to choose if the search ended now."""
        return self._favouring_contenders(self.standings())

    def _favouring_contenders(self, standings: Sequence[Standing]) -> Standing | None:
        racing = set(self.contenders())
        among_contenders = self.objective.choose(each for each in standings if each.combo in racing)
        return among_contenders or self.objective.choose(standings)

    def completing(self, combo: Combo) -> int:
        """How far to take the leader's row before thinking again, in datapoints."""
        return len(self.order)

    def follow_up(self) -> Iterable[Cell]:
        """Like `ask`, but once the leader's row has been taken that far."""
        return ()

    def reconsidered(self) -> Standing | None:
        """Like `leader`, but then: a combo that left the race may be the best after all."""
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
        return Findings()


Cells = Grid | list[Cell]


class StepwiseSelector(Selector):
    """A selector written as one generator, which resumes once it has been told its round."""

    @abstractmethod
    def steps(self) -> Iterator[Cells]: ...

    def ask(self) -> Iterable[Cell]:
        return next(self._rounds, ())

    @cached_property
    def _rounds(self) -> Iterator[Cells]:
        return (cells for cells in self.steps() if len(cells))
