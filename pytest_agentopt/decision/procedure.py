"""Takes a search from the current combo's trials to a conclusion for each eval.

What is locked is measured only after the searching. So a rerun asks for the trials that the
cache already has, whatever the first run locked.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import THIN
from pytest_agentopt.core.summary import summarise_combo
from pytest_agentopt.core.trial import Ending, Halt
from pytest_agentopt.decision.change import Option
from pytest_agentopt.decision.contest import Contest
from pytest_agentopt.decision.current import cheapest_by_list_price, current_combo
from pytest_agentopt.decision.measurements import Measurements
from pytest_agentopt.decision.policy import measured_again, rejected, vetted
from pytest_agentopt.decision.result import Conclusion, Current, Decision
from pytest_agentopt.decision.searcher import Searcher
from pytest_agentopt.policies.fit import fit_policy
from pytest_agentopt.policies.result import PolicyResult
from pytest_agentopt.policies.wording import score_change
from pytest_agentopt.search.group.problem import merged
from pytest_agentopt.search.result import SearchResult
from pytest_agentopt.search.target import Target
from pytest_agentopt.search.unmeasured import why_unsupported

_PILOT_DATAPOINTS = 3


class PolicyRequest(NamedTuple):
    """The kind of policy to fit after the search, and a production log to fit it on as well."""

    kind: str
    log: Path | None = None
    locked: Mapping[str, Any] | None = None  # The content of the locked policy's file.


def search_and_decide(
    searcher: Searcher,
    *,
    locked: Sequence[Mapping[str, str]] = (),
    samples: Sequence[range] = (),
    policy: PolicyRequest | None = None,
) -> list[Conclusion]:
    """Return a conclusion for each of the searcher's sides.

    `locked` has the evals' locked combos, and `samples` numbers their baselines' fresh samples.
    """
    measurements = Measurements(searcher.plan, searcher.sides, samples)
    combo = merged(locked, measurements.problem.space) if locked else None
    return _Procedure(searcher, measurements, combo or None, policy).run()


@dataclass
class _Procedure:
    """The steps of one decision: measure the current combo, search, and hold the contest."""

    searcher: Searcher
    measurements: Measurements
    locked: Combo | None
    policy: PolicyRequest | None
    fitted: PolicyResult | None = None

    def run(self) -> list[Conclusion]:
        result, decision = self._first_search(), None
        try:
            if result.is_settled:
                result, decision = self._decide(result)
        except Halt as halt:
            result = replace(result, ending=halt.ending, ending_message=str(halt), confidence=None)
        except KeyboardInterrupt:
            result = replace(result, ending=Ending.INTERRUPTED, ending_message="interrupted")
        if self.policy and not self.fitted:
            self._fit_policy(result, result.chosen, has_current=False)
        if decision:
            # The selector's reasons and confidence are about its pick, and not about the advice.
            result = replace(result, why="", nearest=None, confidence=None)
        chosen = decision.served.option.combo if decision else result.chosen
        return [
            Conclusion(
                search,
                self._current_of(at),
                decision and decision.of_eval(at),
                decision if search.group else None,
                self.fitted,
            )
            for at, search in enumerate(self.searcher.by_eval(result, chosen))
        ]

    @property
    def _current(self) -> Combo | None:
        return current_combo(self.measurements.problem, self.searcher.sides)

    def _current_of(self, at: int) -> Current | None:
        if (combo := self._current) is None:
            return None
        _, side, part = list(self.measurements.parts(combo))[at]
        return Current(part, side.rounds.table, self.measurements.is_gone(combo))

    def _first_search(self) -> SearchResult:
        """Measure the current combo, if there is one, and search for what could replace it."""
        measurements, is_group = self.measurements, len(self.searcher.sides) > 1
        try:
            if measurements.problem.current == ():
                # Only a swapped call shows which role the agent asks which model for.
                pilot = cheapest_by_list_price(measurements.problem)
                measurements.run(pilot, "search", _PILOT_DATAPOINTS)
            if (current := self._current) is not None:
                measurements.run(current, "current")
        except Halt as halt:
            for side in self.searcher.sides:
                side.rounds.halt = halt  # The search then ends at its first round, and says why.
            return self.searcher.search()
        if current is not None and not measurements.why_unmeasured(current):
            if measurements.wants_cheapest or (is_group and not measurements.breach(current)):
                return self._search_within_tolerance(current, "the current combo")
            return self.searcher.search()
        result = self.searcher.search()
        if is_group and measurements.wants_cheapest and result.is_settled and result.chosen:
            return self._search_within_tolerance(result.chosen, "the best combo")
        return result

    def _search_within_tolerance(self, reference: Combo, name: str) -> SearchResult:
        """Search among the combos that score within the tolerance of `reference`.

        The selector is given this as a least score, so its reason is reworded for the user.
        """
        pairs = zip(self.measurements.scores(reference), self.searcher.sides, strict=True)
        least = [score - side.problem.objective.tolerance for score, side in pairs]
        result = self.searcher.search(Target(least, self.measurements.wants_cheapest))
        within = f"within the tolerance of {name}"
        if result.chosen is not None:
            return replace(result, why=f"It is the cheapest that looks to be {within}.")
        if result.nearest is not None:
            return replace(result, why=f"{result.why} Here min_score also keeps a combo {within}.")
        return result

    def _decide(self, result: SearchResult) -> tuple[SearchResult, Decision | None]:
        """Gather the remaining evidence, and return the search's result with the decision.

        There is no decision if there is nothing to replace, or if the evidence is spoilt.
        """
        measurements, current, locked = self.measurements, self._current, self.locked
        if current is None and result.chosen is None:
            return result, None
        if why := self._unmeasured("current", current):
            return replace(result, unmeasured_rival=why, confidence=None), None
        contest = None
        if current is not None and not measurements.is_gone(current):
            if result.chosen is None and (inconclusive := self._as_inconclusive(result, current)):
                return inconclusive, None
            Contest(measurements, current, None).seek_proof(self.searcher)
            contest = Contest(measurements, current, locked)
        if locked != result.chosen and (why := self._unmeasured("locked", locked)):
            return replace(result, unmeasured_rival=why, confidence=None), None
        if contest is None:
            if not (result.chosen and locked) or measurements.breach(locked):
                return result, None
            if locked != result.chosen and measurements.is_gone(locked):
                return result, None
            contest = Contest(measurements, locked, locked, result.chosen)
            contest.seek_proof(self.searcher)
        if self.policy and (fixed := contest.decide()):
            self._enter_policies(contest, result, fixed.served.option.combo)
        has_same_policy = not contest.policies and contest.locked_policy in (None, self.fitted)
        if contest.pick == contest.reference and has_same_policy:
            return result, None  # The search found what is locked.
        decision = contest.decide_on_all_evidence()
        if decision is None:
            why = f"The current combo cannot stay: {contest.rule.breach}. No other can replace it."
            of_the_search = "" if result.chosen else result.why
            return replace(result, chosen=None, why=f"{why} {of_the_search}"), None
        return result, decision

    def _unmeasured(self, name: str, combo: Combo | None) -> str:
        """Run the combo, and return why nothing can be compared with it, if that is so."""
        measurements = self.measurements
        if combo is None:
            return ""
        measurements.run(combo, "current")
        if not (why := measurements.why_unmeasured(combo)) or measurements.is_gone(combo):
            return ""
        described = measurements.problem.space.describe(combo)
        return f"The {name} combo, {described}, could not be measured: {why}."

    def _as_inconclusive(self, result: SearchResult, current: Combo) -> SearchResult | None:
        """Return the result marked as inconclusive if the candidates were not truly measured.

        That no candidate looks good then says nothing. Return None if they were measured.
        """
        parts = self.measurements.parts(current)
        for (_, own, part), (problem, rounds) in zip(parts, self.searcher.sides, strict=True):
            standing = summarise_combo(part, own.rounds.table.row(part).values()).standing
            flaw, rival = why_unsupported(problem, rounds.table, standing)
            if flaw or rival:
                return replace(result, why=flaw, is_inconclusive=True, unmeasured_rival=rival)
        return None

    def _enter_policies(self, contest: Contest, result: SearchResult, fixed: Combo) -> None:
        """Measure the locked policy and fit a new one, and enter those that qualify."""
        assert self.policy is not None
        if self.policy.locked:
            contest.locked_policy = measured_again(self.policy.locked, self.searcher.sides[0])
        if not fixed:  # A policy is made of combos, and the agent as it stands is none.
            most = max(each.datapoints for each in result.combos)
            fixed = next(each.combo for each in result.combos if each.datapoints >= THIN * most)
        policy = self._fit_policy(result, fixed, has_current=contest.pick is None)
        if not policy.pays:
            return
        if contest.locked_policy and policy.document == self.policy.locked:
            contest.locked_policy = policy
        elif (change := contest.change(Option(fixed, policy))) and contest.rule.looks_good(change):
            contest.policies = [policy]
        else:
            scores = score_change(change.score_change if change else 0.0)
            self.fitted = rejected(policy, f"it is no better than what runs now, and {scores}")

    def _fit_policy(
        self, result: SearchResult, fixed: Combo | None, *, has_current: bool
    ) -> PolicyResult:
        assert self.policy is not None
        [(problem, rounds)] = self.searcher.sides
        [search] = self.searcher.by_eval(result, fixed)
        fitted = fit_policy(self.policy.kind, search, rounds, log=self.policy.log)
        self.fitted = vetted(fitted, problem, has_current=has_current)
        return self.fitted
