"""Classifies every combo as above or below a threshold, then finds the best of those above."""

from collections.abc import Iterator
from itertools import compress

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.search.selectors.base import Cells, Findings, Setup
from pytest_agentopt.search.selectors.elimination.base import EliminatingSelector, widths
from pytest_agentopt.search.selectors.elimination.bounds import bound_for
from pytest_agentopt.search.selectors.options import Positive, Probability, Score

ABOVE, BELOW, UNDECIDED = "above", "below", "undecided"

_USUAL_THRESHOLD = 0.5
# Both of these are set by hand. Each batch is this many times as large as the last.
_GROWTH = 1.5
_WINNER_Z = 1.0  # This many standard errors eliminate a combo in the final race.


class ThresholdSe(EliminatingSelector):
    """Successive elimination for a thresholding bandit.

    A combo is sampled until its bound clears the threshold on one side. With `delta`, all classes
    are right with probability 1 - delta. That does not cover the race for the winner.
    """

    max_combos = 20_000

    def __init__(
        self,
        setup: Setup,
        *,
        threshold: Score | None = None,
        z: Positive = 2.5,
        delta: Probability | None = None,
    ) -> None:
        super().__init__(setup, _WINNER_Z)
        choices = (threshold, self.objective.min_score, _USUAL_THRESHOLD)
        self._threshold = next(each for each in choices if each is not None)
        self._delta = delta
        self._class_bound = bound_for(delta, z, claims=len(self.space), datapoints=len(self.order))
        self._classes: dict[Combo, str] = {}

    def steps(self) -> Iterator[Cells]:
        self.alive = self.space.combos
        for width in widths(len(self.order), growth=_GROWTH):
            yield self.evidence.up_to(self.alive, width)
            undecided = self.evidence.running(self.alive)
            if undecided and width < len(self.order):
                scores = self.evidence.block(undecided, width).score
                above = self._class_bound.above(scores, self._threshold, lowest=0.0)
                below = self._class_bound.above(-scores, -self._threshold)
                self._classes |= dict.fromkeys(compress(undecided, above), ABOVE)
                self._classes |= dict.fromkeys(compress(undecided, below), BELOW)
            self.alive = [combo for combo in undecided if combo not in self._classes]
        classes = self._classified()
        finalists = [combo for combo, side in classes.items() if side == ABOVE] or list(classes)
        yield from self.eliminate(finalists)

    def _classified(self) -> dict[Combo, str]:
        """Return each combo's class. A complete row goes by its mean, and a tie counts as above."""
        classes = {}
        for combo in self.evidence.running(self.space.combos):
            row = self.evidence.row(combo)
            if row.scored and self.evidence.complete(combo):
                classes[combo] = ABOVE if row.score >= self._threshold - ROUNDING else BELOW
            else:
                classes[combo] = self._classes.get(combo, UNDECIDED)
        return classes

    def findings(self, chosen: Combo | None) -> Findings:
        classes = self._classified()
        above = sum(side == ABOVE for side in classes.values())
        note = f"{above} of {len(classes)} combos score at or above {self._threshold:g}."
        if self._delta is not None:
            note += f" The chance that any is in the wrong class is at most {self._delta:g}."
        return Findings(classes=classes, notes=[note])
