"""Runs what is locked, and judges it against its baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.core.problem import Problem
from pytest_agentopt.core.text import listed
from pytest_agentopt.gate import describe
from pytest_agentopt.gate.baseline import repeats_for_a_gate
from pytest_agentopt.gate.changes import AT_THE_LIMIT, BaselineComparison
from pytest_agentopt.gate.checks.hard_limits import broken_hard_limits
from pytest_agentopt.gate.checks.roles import RoleChanges
from pytest_agentopt.gate.checks.runaways import Means, confirmed_runaways
from pytest_agentopt.gate.checks.whole_fall import whole_fall
from pytest_agentopt.gate.confirmation import Confirmation, rule_of
from pytest_agentopt.gate.limits import GateLimits
from pytest_agentopt.gate.locked_run import LockedRun, all_failed
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.pairing import Pairing, diff_dataset
from pytest_agentopt.gate.reasons import Reasons
from pytest_agentopt.gate.schedule import Schedule
from pytest_agentopt.gate.verdict import Change, Reason, Verdict
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError

# Missing trials fail a gate if they could hide a significant drop above this.
_MOST_HIDDEN_DROP = 0.05
# A gate does not pass early while a change past its limit has a p-value under this. Both numbers
# are set by hand.
_SUSPICIOUS_P_VALUE = 0.1
_MOST_NAMED = 10


def run_gate(
    problem: Problem,
    limits: GateLimits,
    entry: LockEntry | None,
    rounds: Rounds,
    *,
    evals_in_run: int,
    lock_path: Path,
    node_id: str = "",
    buys: bool = True,
    commit: str = "",
) -> Verdict:
    """Run the locked combo or policy, and return the verdict on it.

    The `evals_in_run` share alpha equally. `node_id` selects this eval in pytest, so that the
    verdict's commands touch no other. Unless the gate `buys`, a surprise is confirmed only as far
    as the cache allows. `commit` seeds the order of a gate that may pass early.
    """
    why = Reasons(problem, limits, lock_path, "gate", node_id)
    verdict = describe.blank(problem, entry, "gate")
    if entry is None:
        return replace(verdict, reasons=[why.not_locked()])
    try:
        repeats = repeats_for_a_gate(problem, entry.baseline)
        run = LockedRun(problem, entry, rounds, lock_path, "gate", repeats)
        if entry.baseline is None:
            return replace(verdict, reasons=[why.no_baseline()])
        diff = diff_dataset(problem, entry.baseline)
        pairing = Pairing(entry.baseline, diff, repeats)
        verdict = describe.with_diff(verdict, diff)
        if stale := list(why.stale(diff, pairing)):
            return replace(verdict, reasons=stale)
        schedule = Schedule(diff, limits, commit)
        alpha = limits.alpha / max(1, evals_in_run)
        comparison = BaselineComparison(pairing, limits, alpha, looks=len(schedule.looks_to_fail))
        gate = _Gate(problem, limits, entry, run, pairing, comparison, why, alpha)
        gate.measure(schedule)
    except AgentoptError as error:
        if rounds.history:
            raise
        return replace(verdict, reasons=[why.cannot_run(str(error))])
    verdict = describe.with_results(verdict, problem, entry, run.trials, pairing)
    verdict = replace(verdict, stopped_early=bool(gate.certain))
    if unfinished := gate.cut_short(verdict):
        return unfinished
    return gate.confirmed(gate.with_whole_fall(gate.judged(verdict)), buys)


@dataclass
class _Gate:
    """One gate in progress. It measures first, and then each step adds to the verdict."""

    problem: Problem
    limits: GateLimits
    entry: LockEntry
    run: LockedRun
    pairing: Pairing
    comparison: BaselineComparison
    why: Reasons
    alpha: float
    certain: tuple[Change, ...] = ()  # The regressions that stopped it early.
    passed_early: bool = False

    def measure(self, schedule: Schedule) -> None:
        """Run the batches until they end, the run breaks down, or the verdict is certain."""
        for batch in schedule:
            self.pairing.add(self.run.measure(batch.datapoints))
            if self.run.cut_short or self._too_many_missing() or self.pairing.has_another_grader:
                return
            if batch.may_fail and (certain := self.comparison.certain()):
                self.certain = tuple(certain)
                return
            if batch.may_pass and schedule.has_ruled_out_a_drop(self.pairing) and self._is_clear():
                self.passed_early = True
                self.run.measure(schedule.uncompared)
                return

    def cut_short(self, verdict: Verdict) -> Verdict | None:
        """Return a failed verdict if too little of the run is usable to judge it, or else None."""
        why, pairing = self.why, self.pairing
        reasons = list(why.cut_short(self.run))
        reasons += [why.another_grader()] if pairing.has_another_grader else []
        if not reasons and self._too_many_missing():
            reasons += why.missing(pairing.missing, len(pairing.by_trial) + len(pairing.missing))
        if not reasons and not pairing:
            reasons.append(why.nothing_scored())
        if not reasons:
            return None
        found = {change.kind: change for change in self.certain}
        return replace(
            verdict,
            reasons=[*why.regressions(self.certain, pairing), *reasons],
            changes=[found.get(change.kind, change) for change in self.comparison.described()],
            slices=self.comparison.slices(judge=False),
        )

    def judged(self, verdict: Verdict) -> Verdict:
        """Add the tests of the means, and every other check that needs no more trials."""
        why, pairing, comparison = self.why, self.pairing, self.comparison
        has_stopped = bool(self.passed_early or self.certain)
        is_partial = has_stopped or bool(self.problem.deselected)
        found = {change.kind: change for change in self.certain}
        changes = [found.get(x.kind, x) for x in comparison.judged(is_partial=is_partial)]
        slices = comparison.slices(judge=True)
        reasons = list(why.regressions([*changes, *slices], pairing))
        if not changes[0].regressed and comparison.could_hide_drop(_MOST_HIDDEN_DROP):
            reasons += why.missing(pairing.missing, len(pairing.wanted))
        roles = RoleChanges(pairing)
        if self._is_certainly_dearer(changes[1], roles.certain_rise):
            reasons.append(why.certain_rise(roles.certain_rise))
            changes[1] = replace(changes[1], regressed=True)
        if not changes[1].regressed and comparison.cost_regresses_at_worst():
            reasons.append(why.open_cost(pairing))
        reasons += () if self.certain else why.not_called(self.run.rounds.table.trials, self.entry)
        reasons += why.swaps_differ(self.entry)
        reasons += why.mostly_unscored_before(self.run.trials, pairing)
        reasons += self._unknowns_and_hard_limits()
        is_gated = self.limits.max_score_drop is not None and not has_stopped
        drop = comparison.detectable_drop() if is_gated else None
        return replace(
            verdict,
            reasons=reasons,
            changes=changes,
            slices=slices,
            detectable_drop=drop,
            too_small=drop is None and is_gated and not pairing.is_sampled,
            passed_early=self.limits.pass_early if self.passed_early else None,
            notes=[*verdict.notes, *self._note_on_samples()],
            what_changed=list(roles.sentences(changes[1])),
            new_prompts=list(roles.new_prompts()),
            certain_rise=roles.certain_rise,
        )

    def with_whole_fall(self, verdict: Verdict) -> Verdict:
        """Add the check of the fall in score since the combo was chosen."""
        fall = whole_fall(self.pairing, self.limits.max_score_drop, self.alpha)
        if fall and fall.regressed and not verdict.changes[0].regressed:
            verdict = replace(verdict, reasons=[*verdict.reasons, self.why.whole_fall(fall)])
        return replace(verdict, fall=fall)

    def confirmed(self, verdict: Verdict, buys: bool) -> Verdict:
        """Run surprising datapoints again, and add what that shows to the verdict.

        A quantity that has failed on its mean needs no more evidence. The others are still
        confirmed, because the rebase that follows would accept them too.
        """
        again = Confirmation(self.run, self.problem.datapoints, buys=buys)
        required = self.limits.must_pass
        if self.certain:
            # The gate stopped early, so a datapoint that it did not reach is not missing.
            required = frozenset(key for key in again.tries if key in required)
        reasons = [*verdict.reasons, *self.why.must_pass(*again.must_pass(required))]
        notes, (score, *others) = list(verdict.notes), verdict.changes
        if self.pairing.is_sampled and score.limit is not None and not score.regressed:
            baseline, compared = self.pairing.baseline, self.pairing.pairs
            rule = rule_of(baseline, self.comparison.streaks_level)
            broken = again.broken(baseline, compared, rule)
            mended = again.mended(baseline, compared) if broken else []
            lost, most = (len(broken) - len(mended)) / len(compared), -score.limit
            if broken and (lost > most or lost == most == 0):
                reasons.append(self.why.broken({key: again.tries[key] for key in broken}))
                score = replace(score, regressed=True)
            elif broken:
                excuse = (
                    f"{len(mended):,} others were mended" if mended else "max_score_drop allows"
                )
                notes.append(f"Broken, but {excuse}: {listed(broken, _MOST_NAMED)}.")
            is_enough = rule.datapoints == 1 and 1 / len(compared) > most
            streak = rule.failures if is_enough else None
            verdict = replace(verdict, broken=broken, streak_to_fail=streak)
        for at, means in self._runaways(others, again):
            reasons.append(self.why.runaways(others[at], means))
            others[at] = replace(others[at], regressed=True)
            verdict = replace(verdict, runaways=[*verdict.runaways, *means])
        if again.was_needed and not buys:
            notes.append("--agentopt-cache=only buys no fresh samples to confirm a surprise.")
        if again.unconfirmed:
            ids = listed(sorted(again.unconfirmed), _MOST_NAMED)
            notes.append(f"Surprising, but could not be run again to confirm it: {ids}.")
        tries = {key: each[len(self.run.repeats) :] for key, each in again.tries.items()}
        return replace(
            verdict,
            reasons=[*reasons, *self.why.cut_short(self.run)],
            changes=[score, *others],
            flips=[
                replace(flip, again=[each.score or 0.0 for each in tries[flip.datapoint]])
                for flip in verdict.flips
            ],
            extra_trials=sum(map(len, tries.values())),
            notes=notes,
        )

    def _is_certainly_dearer(self, cost: Change, rise: float) -> bool:
        """Return whether new models and longer prompts alone fail a cost that passed its test."""
        if cost.regressed or cost.limit is None or rise <= cost.limit * AT_THE_LIMIT + ROUNDING:
            return False
        return cost.past_limit or not self.comparison.is_made_up_for(rise)

    def _runaways(
        self, changes: Sequence[Change], again: Confirmation
    ) -> Iterator[tuple[int, Means]]:
        """Yield the index and the runaways of each change that a few datapoints make fail."""
        for at, change in enumerate(changes):
            # A noisy run's mean cost may be within the limit by luck, so that is looked at anyway.
            is_cost = change.kind == "cost" and change.limit is not None and bool(change.before)
            if change.regressed or not (is_cost or (change.kind == "metric" and change.past_limit)):
                continue
            means = confirmed_runaways(change, self.pairing, again, self.comparison.runaways_level)
            if means and (
                change.past_limit or not self.comparison.is_made_up_for(0.0, without=means.keys())
            ):
                yield at, means

    def _is_clear(self) -> bool:
        """Return whether the remaining datapoints could hardly fail the gate on any other count."""
        score, *others = self.comparison.judged(is_partial=True)
        changes = [*others, *self.comparison.slices(judge=True)]
        if score.regressed or any(self._unknowns_and_hard_limits()):
            return False
        fall = whole_fall(self.pairing, self.limits.pass_early, self.alpha)
        if fall and fall.chosen - fall.now > (self.limits.pass_early or 0):
            return False
        return not any(x.past_limit and (x.p_value or 0.0) < _SUSPICIOUS_P_VALUE for x in changes)

    def _too_many_missing(self) -> bool:
        pairing = self.pairing
        if not pairing and all_failed(pairing.missing):
            return True
        return len(pairing.missing) > self.limits.max_missing * len(pairing.wanted) + 1e-9

    def _unknowns_and_hard_limits(self) -> Iterator[Reason]:
        """Yield a reason for each gated quantity that is unknown, and each broken hard limit."""
        why, limits, pairing = self.why, self.limits, self.pairing
        if limits.max_cost_rise is not None or self.problem.objective.max_cost is not None:
            yield from why.unknown_cost(self.run.trials)
        if limits.max_cost_rise is not None:
            yield from why.unknown_baseline_cost(pairing)
        if limits.max_score_drop is not None:
            yield from why.unknown_asserts(pairing)
        yield from why.unknown_metrics(pairing)
        if not (self.problem.deselected or self.certain):
            old_prices = pairing.baseline.prices
            yield from broken_hard_limits(self.problem, limits, self.run.trials, old_prices, why)

    def _note_on_samples(self) -> Iterator[str]:
        baseline, wanted = self.pairing.baseline, self.limits.samples
        has = max(len(row.samples) for row in baseline.rows.values())
        if (has if baseline.first_sample else 1) < wanted:
            yield f"The baseline does not have samples={wanted} yet. To measure them, rebase."
