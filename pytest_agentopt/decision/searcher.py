"""Runs the selector on one eval or on a group, as often as the decision needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.trial import Cell
from pytest_agentopt.search.group.search import search_group, side_of
from pytest_agentopt.search.group.side import Side
from pytest_agentopt.search.loop import Propose, run_search, with_later_trials
from pytest_agentopt.search.plan import SearchPlan
from pytest_agentopt.search.result import Progress, SearchResult
from pytest_agentopt.search.target import Target


@dataclass
class Searcher:
    """Runs searches that start from all the trials so far, and pay only for new ones."""

    plan: SearchPlan
    sides: Sequence[Side]
    warm: Sequence[Sequence[Cell]] = ()  # By eval, the cells that the cache may serve.
    propose: Propose | None = None
    watch: Callable[[Progress], None] | None = None
    _proposals_usd: float = 0.0

    def search(self, target: Target | None = None) -> SearchResult:
        """Return the result for the eval, or for the group's joint problem."""
        warm = self.warm or [()] * len(self.sides)
        if self.sides[1:]:
            result = search_group(
                self.plan,
                self.sides,
                target=target,
                warm=warm,
                propose=self.propose,
                watch=self.watch,
            )
        else:
            [(problem, rounds)] = self.sides
            result = run_search(
                self.plan,
                problem,
                rounds,
                narrowed=target and target.narrowed(problem, *target.least_scores),
                warm=warm[0],
                propose=self.propose,
                watch=self.watch,
            )
        self.warm = ()  # The tables now have them.
        self._proposals_usd += result.proposal_spent_usd
        return result

    def by_eval(self, result: SearchResult, chosen: Combo | None) -> list[SearchResult]:
        """Return each eval's side of the result, with `chosen` and every trial so far."""
        result = replace(result, proposal_spent_usd=self._proposals_usd)
        if not self.sides[1:]:
            return [with_later_trials(result, self.sides[0].rounds, chosen)]
        confidence = result.confidence if chosen == result.chosen else None
        joint = replace(result, chosen=chosen, confidence=confidence)
        return [side_of(joint, side, self.sides) for side in self.sides]
