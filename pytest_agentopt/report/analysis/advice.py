"""Puts a decision into the words that every view uses. Nothing is decided here."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from statistics import fmean

from pytest_agentopt.core.text import cost_change, count, described, percent, points, usd
from pytest_agentopt.decision.change import ProposedSwitch, Stake
from pytest_agentopt.decision.result import Advice, Decision

_DAYS_A_MONTH = 30


@dataclass(frozen=True)
class AdviceText:
    """The sentences that explain a decision to switch, to keep, or to wait for proof."""

    decision: Decision
    search_usd: float | None = None  # What the search cost, or None if that is unknown.

    @property
    def badge(self) -> str:
        return self.decision.advice.capitalize()

    @property
    def payback_days(self) -> float | None:
        """Return the days that the saving takes to repay the search, if there is a proven one."""
        saved = self.decision.subject.monthly_saving_usd
        if self.decision.advice is Advice.UNPROVEN or self.search_usd is None:
            return None
        return _DAYS_A_MONTH * self.search_usd / saved if saved and saved > 0 else None

    @property
    def headline(self) -> str:
        decision, subject = self.decision, self.decision.subject
        if decision.advice is Advice.KEEP:
            return f"Keep what you have: {_name(subject)}."
        if subject.is_same:
            return f"No change for this eval: {_name(subject)}."
        if decision.advice is Advice.SWITCH:
            before, after = _names_of_a_move(decision.unchanged, subject)
            return f"Switch from {before} to {after}."
        before, after = _names_of_a_move(decision.served, subject)
        return f"Unproven: keep {before} for now. The challenger is {after}."

    @property
    def sentences(self) -> list[str]:
        """Return the sentences that follow the headline."""
        decision, subject = self.decision, self.decision.subject
        if subject.is_same:
            return [_as_it_is(subject), *self._labels(), *self._history(), *self._why_kept()]
        last = self._to_settle if decision.advice is Advice.UNPROVEN else self._further_saving
        return [self._dollars(), self._score(), *self._labels(), *self._history(), *last()]

    @property
    def tips(self) -> Iterator[str]:
        """Yield hints on what to add to the marker for a fuller answer."""
        subject = self.decision.subject
        if subject.monthly_volume is None and (subject.cost_change or 0.0) < 0:
            yield "For the saving in dollars a month, add monthly_volume=."
        if self.decision.advice is Advice.UNPROVEN and not subject.option.policy:
            yield "To let production settle it, give apply() a log= and a canary=."

    def _dollars(self) -> str:
        """Say what the change saves or costs: a month if the volume is known, or else a task."""
        subject, would = self.decision.subject, self.decision.advice is Advice.UNPROVEN
        saved, interval = subject.monthly_saving_usd, subject.monthly_saving_interval
        month = f"a month at {subject.monthly_volume or 0:,.0f} tasks"
        if saved is None and interval:
            return f"Its saving is between {usd(interval[0])} and {usd(interval[1])} {month}."
        if saved is None or interval is None:
            return _cost_of_a_task(subject)
        if saved < 0:
            extra = _interval(-interval[1], -interval[0])
            return (
                f"It {'would cost' if would else 'costs'} about {usd(-saved)} more {month}{extra}."
            )
        said = f"It {'would save' if would else 'saves'} about {usd(saved)} {month}"
        said += _interval(*interval)
        if (days := self.payback_days) is None:
            return f"{said}."
        time = "under a day" if days < 1 else count(ceil(round(days, 6)), "day")
        paid = f"Finding out cost {usd(self.search_usd)}."
        return f"{said}, and the search pays for itself in {time}. {paid}"

    def _score(self) -> str:
        """Say how the score changes, and the worst loss that is not ruled out.

        In a group, the loss is that of the eval which is nearest to its tolerance, or furthest past
        it.
        """
        subject = self.decision.subject
        said = (
            f"{'By the grader alone, it' if subject.label_count else 'It'} scores "
            f"{points(subject.score_change)} points from "
            f"{percent(subject.current_score)}, on {count(subject.datapoints, 'datapoint')}."
        )
        by_eval = map(subject.of_eval, range(len(subject.stakes)))
        changed = (each for each in by_eval if not each.is_same)
        nearest = max(changed, key=lambda each: each.worst_loss - each.stakes[0].tolerance)
        worst, [riskiest] = nearest.worst_loss, nearest.stakes
        rivals = round(subject.rivals)
        sure = "At 90% confidence" + f", allowing for luck among {rivals:,} combos" * (rivals > 1)
        if subject.worst_loss == 0:
            return f"{said} {sure}, any loss is ruled out."
        return (
            f"{said} {sure}, it could lose up to {100 * worst:.1f} points"
            f"{_where(subject, riskiest)}, and the tolerance is {100 * riskiest.tolerance:g}."
        )

    def _labels(self) -> Iterator[str]:
        """Say what people's labels make of each option, or that a judge's switch is unchecked."""
        decision, rival, other = self.decision, self.decision.rival, self.decision.runner_up
        if rival is None:
            return
        if other and other.option != rival.option:
            yield from (_by_labels(other, x) for x in other.stakes if x.paired.by_labels)
        for stake in rival.stakes:
            paired, problem = stake.paired, stake.problem
            command = shlex.join(["agentopt", "label", "--eval", problem.name])
            if paired.by_labels:
                yield _by_labels(rival, stake)
            elif problem.human_labels and any(each.to_label for each in paired.output_pairs()):
                yield (
                    f"Too few of your labels are of the outputs of {_name(rival)}. "
                    f"To add some, run: {command}"
                )
            elif paired.by_a_judge and decision.advice is Advice.SWITCH and not paired.is_same:
                yield f"A judge decided this, and no person has checked it. To do so: {command}"

    def _history(self) -> Iterator[str]:
        """Say what else in the run, or in the lockfile, bears on the advice."""
        decision, subject = self.decision, self.decision.subject
        if decision.breach:
            yield f"The current combo cannot stay, because {decision.breach}."
        if (refuted := decision.refuted) and refuted.option != subject.option:
            yield (
                f"The search favoured {_name(refuted)}, but it then scored "
                f"{percent(refuted.fresh_score)} in fresh trials, against the current "
                f"{percent(refuted.current_score)}."
            )
        if subject.fresh_score is not None:
            both = percent(subject.current_score + subject.score_change)
            stops = " They contradict the search." if subject.contradiction else ""
            yield (
                f"Its fresh trials scored {percent(subject.fresh_score)}.{stops} With them it has "
                f"{both}, which the advice uses. The table has only the search's trials."
            )
        if withdrawn := decision.withdrawn:
            back = "returns to the current combo" if decision.served.is_same else "no longer has it"
            yield (
                f"The locked {_name(withdrawn)} is no better choice on this evidence "
                f"({_figures(withdrawn)}), so the lockfile {back}."
            )
        if decision.advice is Advice.UNPROVEN and not decision.served.is_same:
            yield (
                f"These figures are against the current combo, {_name(decision.unchanged)}. What "
                f"is locked has {_figures(decision.served)}."
            )
        if decision.advice is Advice.KEEP and not subject.is_same:
            yield f"That is against {_name(decision.unchanged)}. It stays because it is locked."

    def _why_kept(self) -> Iterator[str]:
        if self.decision.advice is Advice.KEEP and not self.decision.refuted:
            has_tolerance = any(each.tolerance for each in self.decision.unchanged.stakes)
            if has_tolerance:
                yield "No cheaper combo looks to be within the tolerance and the constraints."
            elif self.decision.unchanged.stakes[1:]:
                yield "No other combo looks to be better without a loss in one of the evals."
            else:
                yield "No other combo that meets the constraints looks to be better."

    def _to_settle(self) -> Iterator[str]:
        """Say how many datapoints would prove the challenger, or why none would."""
        decision, subject = self.decision, self.decision.subject
        if (needed := decision.datapoints_needed) is not None:
            more, price = needed - subject.datapoints, decision.price_to_settle_usd
            priced = (
                "" if price is None else f" Running both on {more:,} more costs about {usd(price)}."
            )
            yield f"About {count(needed, 'datapoint')} would settle it.{priced}"
        elif subject.saving_interval is None:
            yield "Without both costs, a saving cannot be shown."
        elif subject.saving_interval[0] <= 0 and (subject.cost_change or 0.0) < 0:
            yield "Its costs vary so much that the saving itself could be luck."
        elif strict := next((each for each in subject.stakes if not each.tolerance), None):
            yield f"No number of datapoints proves a tie{_where(subject, strict)}. Give tolerance=."
        elif subject.label_count:
            yield "More labels could settle it. To add some, run: agentopt label"

    def _further_saving(self) -> Iterator[str]:
        if challenger := self.decision.challenger:
            yield (
                f"The lockfile also names a challenger that is not proven: {_name(challenger)} "
                f"({_figures(challenger)}, and it could lose {100 * challenger.worst_loss:.1f}). "
                "--agentopt-accept takes that risk."
            )


def _name(change: ProposedSwitch) -> str:
    policy = change.option.policy
    return f"the {policy.kind}" if policy else described(change.labels)


def _names_of_a_move(old: ProposedSwitch, new: ProposedSwitch) -> tuple[str, str]:
    """Name both sides of a switch. Between two combos, name only the roles that differ."""
    differing = [role for role in new.labels if old.labels.get(role) != new.labels[role]]
    if old.option.policy or new.option.policy or not old.labels:
        return _name(old), _name(new)
    before, after = ({role: each.labels[role] for role in differing} for each in (old, new))
    return described(before), described(after)


def _as_it_is(change: ProposedSwitch) -> str:
    """Say what the current combo scores and costs."""
    cost, volume = change.current_cost_usd, change.monthly_volume
    price = "an unknown cost" if cost is None else f"{usd(cost)} a task"
    if cost is not None and volume:
        price += f", about {usd(cost * volume)} a month at {volume:,.0f} tasks"
    return f"It scores {percent(change.current_score)} at {price}."


def _cost_of_a_task(change: ProposedSwitch) -> str:
    ours, theirs = change.cost_usd, change.current_cost_usd
    if ours is None or theirs is None:
        return "Its change in cost is not known exactly."
    ratio = f", which is {cost_change(ours, theirs)}" if ours and theirs else ""
    return f"It costs {usd(ours)} a task against {usd(theirs)}{ratio}."


def _figures(change: ProposedSwitch) -> str:
    ours, theirs = change.cost_usd, change.current_cost_usd
    cost = "an unknown cost" if ours is None or theirs is None else cost_change(ours, theirs)
    score = 0.0 - fmean(each.paired.mean_loss for each in change.stakes)
    return f"{points(score)} points{' by the labels' * bool(change.label_count)}, {cost}"


def _interval(low: float, high: float) -> str:
    return "" if usd(low) == usd(high) else f" (90% interval: {usd(low)} to {usd(high)})"


def _where(change: ProposedSwitch, stake: Stake) -> str:
    """Name the eval that a statement is about, if the change covers several."""
    return f" in {stake.problem.name}" if change.stakes[1:] else ""


def _by_labels(change: ProposedSwitch, stake: Stake) -> str:
    found = stake.paired.by_labels
    assert found is not None
    low, high = found.score_interval
    return (
        f"By {count(found.labels, 'label')}{_where(change, stake)}, {_name(change)} scores "
        f"{points(found.score_change)} points (95% interval: {points(low)} to {points(high)}), and "
        f"the advice allows for that. The grader agrees with {percent(found.agreement, 0)} of them."
    )
