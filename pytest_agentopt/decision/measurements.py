"""Reads the trials of a search's evals for the decision, and runs any more that it needs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from pytest_agentopt.core.calls import Refusal
from pytest_agentopt.core.metrics import breaches, metric_means
from pytest_agentopt.core.problem import Combo, Problem
from pytest_agentopt.core.statistics import THIN
from pytest_agentopt.core.summary import summarise_combo
from pytest_agentopt.core.trial import MOST_SPOILT, Cell, End, Ending, Halt
from pytest_agentopt.decision.change import Option, ProposedSwitch, Stake
from pytest_agentopt.decision.paired import Results, pair
from pytest_agentopt.policies.measure import measure_policy, policy_trials
from pytest_agentopt.policies.result import PolicyResult
from pytest_agentopt.runtime.policy.plan import Plan, from_document
from pytest_agentopt.search import reasons
from pytest_agentopt.search.group.problem import joint_problem
from pytest_agentopt.search.group.side import Side
from pytest_agentopt.search.plan import SearchPlan
from pytest_agentopt.search.unmeasured import account_of_lost
from pytest_agentopt.wire.blame import Fault


class Measurements:
    """The trials of one eval or of a group, by combo.

    A combo here has the roles of `problem`, which for a group are those of all its evals. The empty
    combo is the agent as it stands.
    """

    def __init__(self, plan: SearchPlan, sides: Sequence[Side], samples: Sequence[range]) -> None:
        """`samples` numbers the fresh samples that each eval's baseline is to have, if any."""
        self.sides = sides
        members = [side.problem for side in sides]
        self.problem: Problem = joint_problem(members) if sides[1:] else members[0]
        self.wants_cheapest = any(each.objective.tolerance for each in members)
        self._orders, held_out = zip(*map(plan.split, members), strict=True)
        self._held_out = list(map(frozenset, held_out))
        self._samples = samples or [range(0)] * len(sides)
        self._results: dict[tuple[int, Combo, int], tuple[int, Results]] = {}

    def parts(self, combo: Combo) -> Iterator[tuple[int, Side, Combo]]:
        """Yield each eval's index, its side with the rounds that run the combo, and its labels."""
        for at, side in enumerate(self.sides):
            part = side.part(combo, self.problem.space.roles)
            yield at, side._replace(rounds=side.rounds.of(part)), part

    def run(self, combo: Combo, phase: str, first: int | None = None) -> None:
        """Run the combo on the search's datapoints, or on the `first` few. May raise `Halt`."""
        for at, side, part in self.parts(combo):
            try:
                side.rounds.run((Cell(part, id_) for id_ in self._orders[at][:first]), phase)
            except Halt as halt:
                # The agent's own model is no candidate, so its refusal does not stop the search.
                if combo or halt.ending is not Ending.REFUSED:
                    raise

    def run_holdout(self, combo: Combo) -> None:
        """Run the combo on the held-out datapoints that it still lacks. This may raise `Halt`."""
        for at, side, part in self.parts(combo):
            if lacking := sorted(self._held_out[at] - side.rounds.table.row(part).keys()):
                side.rounds.run([Cell(part, id_) for id_ in lacking], "holdout")

    def run_samples(self, option: Option) -> None:
        """Run the fresh samples that the option's baseline would have.

        A baseline can do without them, so a halt, such as running out of money, is not raised.
        """
        for at, side, part in self.parts(option.combo):
            datapoints, repeats = side.problem.datapoints, self._samples[at]
            with suppress(Halt):
                if repeats and option.policy:
                    plan, rounds = _plan_of(option.policy), self.sides[at].rounds
                    measure_policy(plan, datapoints, rounds, "samples", repeats=repeats)
                elif repeats:
                    cells = [Cell(part, each.id) for each in datapoints]
                    side.rounds.run(cells, "samples", repeats=repeats)

    @property
    def trial_count(self) -> int:
        return sum(each.trials for side in self.sides for each in side.rounds.whole_history)

    def tried(self) -> list[Combo]:
        """Return the working combos that have a trial in every eval."""

        def has_run(combo: Combo) -> bool:
            parts = ((side.rounds, part) for _, side, part in self.parts(combo))
            return all(own.table.row(part) and not own.stopped(part) for own, part in parts)

        combos = self.problem.space.combos if self.sides[1:] else self.sides[0].rounds.table.combos
        return list(filter(has_run, combos))

    def share_run(self, combo: Combo) -> float:
        """Return the least share, in any eval, of the search's datapoints that it has run."""
        return min(
            len(side.rounds.table.row(part).keys() - self._held_out[at]) / len(self._orders[at])
            for at, side, part in self.parts(combo)
        )

    def scores(self, combo: Combo) -> list[float]:
        """Return its mean in each eval on the search's datapoints, as a selector would see it."""
        found = []
        for at, side, part in self.parts(combo):
            row = side.rounds.table.sound_outcomes(part)
            scores = [x.score or 0.0 for id_, x in row.items() if id_ not in self._held_out[at]]
            found.append(sum(scores) / max(len(scores), 1))
        return found

    def is_gone(self, combo: Combo) -> bool:
        """Return whether the provider says that one of its models is no longer served."""
        return any(each.fault is Fault.MODEL for each in self._refusals(combo))

    def why_unmeasured(self, combo: Combo) -> str:
        """Return why its trials do not show what it can do, or nothing if they do."""
        if refusal := next(self._refusals(combo), None):
            return f"the provider refused it ({refusal.message.partition(':')[0]})"
        for _, side, part in self.parts(combo):
            tried = [x for x in side.rounds.table.trials_of(part) if x.end is not End.SKIPPED]
            if len(lost := [x for x in tried if not x.is_evidence]) > MOST_SPOILT * len(tried):
                spoilt = [trial for trial in lost if trial.is_unmeasured]
                return account_of_lost(spoilt, len(tried)) if spoilt else "its trials broke"
            if not tried or side.rounds.stopped(part):
                return "none of its trials had a score"
        return ""

    def breach(self, combo: Combo) -> str:
        """Return the first constraint that it breaks, in words, or nothing if it breaks none."""
        for at, side, part in self.parts(combo):
            row = side.rounds.table.row(part)
            searched = (x for id_ in self._orders[at] for x in row.get(id_, ()))
            sound = [trial for trial in searched if trial.is_evidence]
            summary = summarise_combo(part, ([trial] for trial in sound))
            standing = summary.standing
            if summary.cost_bounds:
                standing = standing._replace(cost_usd=summary.cost_bounds.high)
            why = reasons.describe_breaches(standing, side.problem.objective)
            if why := why or next(breaches(side.problem.metric_ranges, metric_means(sound)), ""):
                return f"in {side.problem.name}, {why}" if self.sides[1:] else why
        return ""

    def change(self, option: Option, current: Combo) -> ProposedSwitch | None:
        """Return the paired comparison of the option with `current`.

        Return None if, in some eval, no datapoint has a result from both.
        """
        stakes = []
        for (at, side, new), (_, _, old) in zip(
            self.parts(option.combo), self.parts(current), strict=True
        ):
            own, problem = Option(new, option.policy), side.problem
            before, after = self._results_of(at, Option(old)), self._results_of(at, own)
            if (paired := pair(before, after, problem)) is None:
                return None
            stakes.append(Stake(problem, own, paired))
        return ProposedSwitch(option, stakes)

    def is_sound_option(self, change: ProposedSwitch, unchanged: ProposedSwitch) -> bool:
        """Return whether a combo is measured well enough to be served, and meets the constraints.

        One that skipped most of the current combo's datapoints may have skipped the hard ones.
        """
        combo, both = change.option.combo, zip(change.stakes, unchanged.stakes, strict=True)
        return (
            self.share_run(combo) == 1
            and all(len(new.paired.ids) >= THIN * len(old.paired.ids) for new, old in both)
            and change.current_score + change.score_change > 0
            and not (self.why_unmeasured(combo) or self.breach(combo))
        )

    def _refusals(self, combo: Combo) -> Iterator[Refusal]:
        """Yield the provider's refusals that keep this combo from running.

        A candidate is refused only once, so the trial that shows it may be another combo's.
        """
        for _, (_, rounds), part in self.parts(combo):
            labels = rounds.space.by_role(part)
            for trial in rounds.table if rounds.stopped(part) or not part else ():
                if refusal := trial.refusal:
                    theirs = rounds.space.by_role(trial.combo)
                    is_shared = all(theirs[role] == labels[role] for role in refusal.roles)
                    if trial.combo == part or (refusal.roles and is_shared):
                        yield refusal

    def _results_of(self, at: int, option: Option) -> Results:
        """Return the option's results in one eval.

        They are cached until more trials run. `pair` relies on that: it knows that two options are
        the same by their results being the same object.
        """
        side, policy = self.sides[at], option.policy
        table = (side.rounds if policy else side.rounds.of(option.combo)).table
        key = at, option.combo, id(policy)
        if key not in self._results or self._results[key][0] != len(table):
            if policy:
                plan, datapoints = _plan_of(policy), side.problem.datapoints
                extras = policy_trials(plan, datapoints, table, self._samples[at])
                trials = [*policy.held_out_trials, *extras]
            else:
                extras = [trial for cell in table.extras(option.combo).values() for trial in cell]
                trials = [*table.trials_of(option.combo), *extras]
            self._results[key] = len(table), Results(trials, self._held_out[at])
        return self._results[key][1]


def _plan_of(policy: PolicyResult) -> Plan:
    return from_document(policy.document, policy.kind)
