"""Puts into words each way in which a gate fails, with the command that fixes it."""

import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from pytest_agentopt.core.problem import Problem
from pytest_agentopt.core.text import count, figure, listed, rerun_command, usd
from pytest_agentopt.core.trial import End, Ending, Trial
from pytest_agentopt.gate.baseline import lacks_a_cost
from pytest_agentopt.gate.limits import GateLimits
from pytest_agentopt.gate.locked_run import LockedRun
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.pairing import DatasetDiff, Pairing
from pytest_agentopt.gate.verdict import Cause, Change, Fall, Reason
from pytest_agentopt.rounds.not_called import why_not_called
from pytest_agentopt.runtime.errors import unknown_name
from pytest_agentopt.runtime.lockfile import LOCK_NAME

_MOST_NAMED = 10
_IF_INTENDED = "If that is intended, accept it"
_WHEN_BACK = "When the provider is back, run"
_CRASHES = (End.AGENT_ERROR, End.OVER_LIMIT)


_trials = partial(count, noun="trial")


def pytest_words(node_ids: Sequence[str], lock_path: Path) -> list[str]:
    """Return the start of a command that touches these evals and this lockfile alone."""
    lock = [f"--agentopt-lock={_from_here(lock_path)}"] if lock_path.name != LOCK_NAME else []
    return ["pytest", *filter(None, node_ids), *lock]


class Reasons:
    """Makes the reasons for which one eval's gate or rebase fails.

    A method that returns a reason only words it. Most of those that yield also make the check, and
    yield nothing if it passes.
    """

    def __init__(
        self, problem: Problem, limits: GateLimits, lock_path: Path, mode: str, node_id: str
    ) -> None:
        self._problem = problem
        self._limits = limits
        self._lock_path = lock_path
        words = pytest_words([node_id], lock_path)
        self._again, self._rebase, self._search = (
            shlex.join([*words, f"--agentopt-{option}"])
            for option in (mode, "rebase", "selector=auto" if problem.space.roles else "rebase")
        )

    def not_locked(self) -> Reason:
        text = f"{self._lock_path.name} has no entry for {self._problem.name}."
        if not self._lock_path.exists():
            text = f"There is no lock entry: {_from_here(self._lock_path)} does not exist."
        first = "Search" if self._problem.space.roles else "Measure a baseline"
        return Reason(Cause.NOT_LOCKED, text, f"{first}, then commit the lockfile", self._search)

    def no_baseline(self) -> Reason:
        text = "The lock entry has a combo but no baseline to compare with."
        return Reason(Cause.NOT_LOCKED, text, "Measure one", self._rebase)

    def cannot_run(self, why: str) -> Reason:
        return Reason(Cause.NOT_A_CANDIDATE, why, "To choose again, run", self._search)

    def filtered(self) -> Reason:
        left_out = len(self._problem.deselected)
        text = f"A baseline needs every datapoint, and {left_out:,} were deselected."
        return Reason(Cause.UNFINISHED, text, "Run it with no filter", self._rebase)

    def stale(self, diff: DatasetDiff, pairing: Pairing) -> Iterator[Reason]:
        """Yield a reason if too little of the dataset is as the baseline had it."""
        whole = len(self._problem.datapoints)
        if not self._problem.deselected:
            whole = max(whole, len(pairing.baseline.rows))
        if not pairing.wanted or len(diff.unchanged) < self._limits.min_compared * whole:
            text = (
                f"The baseline is stale: only {len(diff.unchanged):,} of {whole:,} datapoints are "
                f"unchanged ({len(diff.added):,} added, {len(diff.edited):,} edited, "
                f"{len(diff.removed):,} removed)."
            )
            if diff.unchanged and not pairing.wanted:
                text = "The baseline is stale: it has no score for any of these datapoints."
            yield Reason(Cause.STALE, text, "Measure a new one", self._rebase)

    def another_grader(self) -> Reason:
        text = "The baseline's grades are stale: a rubric or a judge's model has changed since."
        return Reason(Cause.STALE, text, "To grade it anew, run", self._rebase)

    def mostly_unscored_before(self, trials: Sequence[Trial], pairing: Pairing) -> Iterator[Reason]:
        """Yield a reason if the baseline has no score for too many of the scored datapoints."""
        scored = len({trial.datapoint for trial in trials if trial.is_evidence})
        known = len({datapoint for datapoint, _ in pairing.wanted})
        if known < self._limits.min_compared * scored:
            text = (
                f"The baseline is stale: it has a score for only {known:,} of the {scored:,} "
                "datapoints that have one now."
            )
            yield Reason(Cause.STALE, text, "Measure a new one", self._rebase)

    def cut_short(self, run: LockedRun) -> Iterator[Reason]:
        """Yield a reason for each refused model, for broken fixtures, and for a halt of the run."""
        for (role, label), message in run.rounds.refused.items():
            text = f"The provider refused the locked {role}={label}."
            advice = "Check the key. If the model is gone, take it off the marker, and run"
            yield Reason(Cause.REFUSED, text, advice, self._search, message)
        if broken := [trial for trial in run.rounds.table if trial.end is End.BROKEN]:
            text = f"A fixture broke in {_trials(len(broken))}."
            command = rerun_command(broken[0].rerun_id)
            yield Reason(Cause.MISSING, text, "To see why", command, broken[0].message)
        if halt := run.halt:
            cause, text, advice = {
                Ending.OUTAGE: (Cause.OUTAGE, "The provider has an outage.", _WHEN_BACK),
                Ending.REFUSED: (
                    Cause.REFUSED,
                    "The provider refused a model that is in no role.",
                    "Check its name and key, then run",
                ),
                Ending.ACCOUNT: (
                    Cause.REFUSED,
                    "The account can make no more calls. That is no fault of the change.",
                    "Check its credit, its spend limit and the key, then run",
                ),
                Ending.BUDGET: (
                    Cause.UNFINISHED,
                    "The budget stopped the run before its end.",
                    "With a larger --agentopt-budget, run",
                ),
                Ending.UNCACHED: (
                    Cause.UNFINISHED,
                    "A call was not in the cache.",
                    "With --agentopt-cache=on, run",
                ),
                Ending.INTERRUPTED: (Cause.UNFINISHED, "The run was interrupted.", "Run it again"),
            }.get(halt.ending, (Cause.UNFINISHED, "An error ended the run.", "Mend it, then run"))
            yield Reason(cause, text, advice, self._again, str(halt))

    def missing(self, trials: Sequence[Trial], among: int) -> Iterator[Reason]:
        """Yield a reason for each kind of trial without a usable score, out of `among` trials.

        The caller has already found that there are too many to go on without.
        """
        failed = [trial for trial in trials if trial.met_an_outage]
        skipped = [trial for trial in trials if trial.end is End.SKIPPED]
        if failed:
            text = (
                f"Provider outage: it failed {len(failed):,} of {_trials(among)} even after "
                "retries. That is no fault of the change, but too much is missing to pass."
            )
            yield Reason(Cause.OUTAGE, text, _WHEN_BACK, self._again, failed[0].message)
        if ungraded := [trial for trial in trials if trial.end is End.UNGRADED]:
            text = (
                f"Ungraded: {len(ungraded):,} of {_trials(among)}. That is not held against the "
                "agent, but too much is missing for a verdict."
            )
            advice = "When the judge or the grading is mended, run"
            yield Reason(Cause.UNGRADED, text, advice, self._again, ungraded[0].message)
        if skipped:
            text = f"Newly skipped: {len(skipped):,} of {_trials(among)}, too many to pass."
            yield Reason(Cause.MISSING, text, _IF_INTENDED, self._rebase, skipped[0].message)

    def not_called(self, trials: Sequence[Trial], entry: LockEntry) -> Iterator[Reason]:
        """Yield a reason if the agent did not call the locked models."""
        models: Collection[str] = ()
        roles: set[str] = set()
        if (baseline := entry.baseline) and baseline.combo == entry.combo:
            models = baseline.prices
            roles = {role for sample in baseline.samples for role in sample.usage}
        if text := why_not_called(self._problem, trials, usual_models=models, usual_roles=roles):
            yield Reason(Cause.NOT_CALLED, text, "Then run", self._again)

    def swaps_differ(self, entry: LockEntry) -> Iterator[Reason]:
        """Yield a reason for each role whose swap in the marker is not the locked one.

        An eval runs the marker's swaps and production runs the lockfile's, so they must agree.
        """
        problem, locked = self._problem, entry.swaps
        for role in {**locked, **problem.swaps}:
            was, now = locked.get(role), problem.swaps.get(role)
            if was and now and was.match == now.match and entry.children == problem.children:
                both = was.candidates.keys() & now.candidates.keys()
                served = both if entry.policy else {x.get(role) for x in entry.fallbacks} & both
                labels = {*served, entry.combo.get(role, "")} & now.candidates.keys()
                if all(was.candidates.get(label) == now.candidates[label] for label in labels):
                    continue
            text = f"The swap of {role} is not the lockfile's, so `apply` would serve another."
            yield Reason(Cause.STALE, text, "To lock the marker's, run", self._rebase)

    def nothing_scored(self) -> Reason:
        text = "No trial gave a score, so there is nothing to go by."
        return Reason(Cause.MISSING, text, "Stop skipping them, then run", self._again)

    def regressions(self, changes: Iterable[Change], pairing: Pairing) -> Iterator[Reason]:
        crashed = [pair.trial for pair in pairing.by_trial if pair.trial.end in _CRASHES]
        failed = [pair.trial for pair in pairing.by_trial if pair.trial.failed_alone]
        for change in changes:
            if change.regressed:
                text, detail = _regression(change), ""
                if change.kind == "score" and crashed:
                    text += f" The agent raised or passed a limit in {_trials(len(crashed))}."
                    detail = crashed[0].error_text
                elif change.kind == "score" and failed:
                    text += (
                        f" The provider failed the requests of {_trials(len(failed))} on every "
                        "try, while it answered others."
                    )
                    detail = failed[0].message
                elif change.kind == "asserts":
                    newly = (x for x in pairing.every if x.before.passed and not x.after.passed)
                    detail = next(newly).trial.message
                yield Reason(Cause.REGRESSION, text, _IF_INTENDED, self._rebase, detail)

    def certain_rise(self, rise: float) -> Reason:
        text = (
            f"Dearer models or longer prompts add {rise:.1%} to the cost, past the limit of "
            f"{(self._limits.max_cost_rise or 0) * 100:g}%. That part is no luck."
        )
        return Reason(Cause.REGRESSION, text, _IF_INTENDED, self._rebase)

    def runaways(self, change: Change, means: Mapping[str, tuple[float, float]]) -> Reason:
        shown = usd if change.kind == "cost" else figure
        named = [f"{key} ({shown(old)} to {shown(new)})" for key, (old, new) in means.items()]
        what = "cost" if change.kind == "cost" else f"metric {change.name!r}"
        text = (
            f"The {what} has run away on {listed(named, _MOST_NAMED)}, and stays so in fresh "
            "samples. That alone takes its mean past the limit."
        )
        return Reason(Cause.REGRESSION, text, _IF_INTENDED, self._rebase)

    def whole_fall(self, fall: Fall) -> Reason:
        text = (
            f"Small losses have added up: the score has fallen {100 * (fall.chosen - fall.now):.1f}"
            f" points since the combo was chosen, from {fall.chosen:.1%} to {fall.now:.1%}."
        )
        command = f"{self._rebase} --agentopt-accept"
        return Reason(Cause.REGRESSION, text, "To accept the whole fall, run", command)

    def broken(self, tries: Mapping[str, Sequence[Trial]]) -> Reason:
        named = listed([f"{key} ({len(each)} times)" for key, each in tries.items()], _MOST_NAMED)
        text = (
            f"{count(len(tries), 'datapoint')} passed every time in the baseline, and failed every "
            f"time now: {named}."
        )
        first = next(iter(tries.values()))[0]
        return Reason(Cause.REGRESSION, text, _IF_INTENDED, self._rebase, first.error_text)

    def must_pass(self, failed: Sequence[Trial], unknown: Sequence[str]) -> Iterator[Reason]:
        if failed:
            ids = listed([trial.datapoint for trial in failed], _MOST_NAMED)
            text, first = f"In must_pass, but failed and failed again: {ids}.", failed[0]
            command = rerun_command(first.rerun_id)
            yield Reason(Cause.MUST_PASS, text, "To see why", command, first.error_text)
        if unknown:
            text = (
                "In must_pass, but with no result, or with a failure that could not be tried "
                f"again: {listed(unknown, _MOST_NAMED)}."
            )
            yield Reason(Cause.MISSING, text, "When it can be run, run", self._again)

    def unknown_cost(self, trials: Sequence[Trial]) -> Iterator[Reason]:
        unknown = [trial for trial in trials if lacks_a_cost(trial)]
        if unknown:
            why = unknown[0].unknown_cost.rstrip(".") or "no call was seen"
            text = f"Cost is gated, but unknown in {_trials(len(unknown))}: {why}."
            off = 'gate={"max_cost_rise": None}'
            if self._problem.objective.max_cost is not None:
                off += " and no max_cost"
            advice = f"Make it known, or stop gating cost with {off}, then run"
            yield Reason(Cause.UNKNOWN_COST, text, advice, self._again)

    def open_cost(self, pairing: Pairing) -> Reason:
        """Return the reason for a cost that passes at one end of its bounds, but not the other."""
        trials = [pair.trial for pair in pairing.by_trial if pair.after.cost_bounds]
        advice, command = "When that is mended, run", self._again
        if trials:
            cause = f"in {_trials(len(trials))}, {trials[0].unknown_cost.rstrip('.')}"
        elif any(pair.before.cost_bounds for pair in pairing.every):
            cause, advice = "the baseline's is known only within bounds", "Measure it again"
            command = self._rebase
        else:
            cause = "datapoints that were left out may share these prompts in the provider's cache"
            advice = "Run it with no filter"
        text = f"The cost may have risen past its limit, but is not known closely enough: {cause}."
        return Reason(Cause.UNKNOWN_COST, text, advice, command)

    def unknown_baseline_cost(self, pairing: Pairing) -> Iterator[Reason]:
        if unknown := sum(pair.before.cost_range is None for pair in pairing.by_trial):
            text = f"Cost is gated, but the baseline's is unknown in {_trials(unknown)}."
            yield Reason(Cause.UNKNOWN_COST, text, "Once it is known, measure it", self._rebase)

    def unknown_asserts(self, pairing: Pairing) -> Iterator[Reason]:
        """Yield a reason if every trial fails an assert, and the baseline may have done so too.

        A stored baseline with grades but no `failed_asserts` does not say which trials passed.
        """
        pairs = pairing.every
        is_unknown = any(pair.before.passed is None and pair.after.score for pair in pairs)
        if is_unknown and all(pair.trial.end is End.WRONG for pair in pairs):
            text = "Every trial fails an assert, and the baseline does not say whether it did too."
            yield Reason(Cause.STALE, text, _IF_INTENDED, self._rebase, pairs[0].trial.message)

    def unknown_metrics(self, pairing: Pairing) -> Iterator[Reason]:
        """Yield a reason for each gated metric that the run or the baseline lacks."""
        pairs = [pair for pair in pairing.by_trial if pair.trial.ran_to_its_end]
        reported = {name for pair in pairs for name in pair.after.metrics}
        for name in {**self._limits.metrics, **self._limits.metric_ranges} if pairs else ():
            had = [pair for pair in pairs if name in pair.before.metrics]
            lost = sum(name not in pair.after.metrics for pair in had)
            advice, command = "Report it with trial.metric, then run", self._again
            if lost > self._limits.max_missing * len(had):
                text = f"The gated metric {name!r} is missing in {_trials(lost)} that had it."
            elif had or name not in self._limits.metrics:
                continue
            elif name in reported:
                text = f"The baseline does not have the gated metric {name!r}."
                advice, command = "Measure it", self._rebase
            else:
                text = f"The gate names an {unknown_name('metric', name, sorted(reported))}"
            yield Reason(Cause.MISSING, text, advice, command)

    def hard_limit(self, text: str) -> Reason:
        advice = "Mend the agent, change the limit, or search for a combo that meets it"
        return Reason(Cause.HARD_LIMIT, text, advice, self._search)

    def run_again(self, cause: Cause, text: str, when: str = _WHEN_BACK) -> Reason:
        return Reason(cause, text, when, self._again)


def _regression(change: Change) -> str:
    before, after, size = change.before or 0.0, change.after or 0.0, abs(change.change or 0.0)
    if change.kind in ("score", "slice"):
        where = f" in the slice {change.name!r}" if change.kind == "slice" else ""
        return (
            f"The score dropped {size * 100:.1f} points{where}, from {before:.1%} to {after:.1%}."
        )
    if change.kind == "asserts":
        return f"The trials that pass every assert dropped from {before:.1%} to {after:.1%}."
    if change.kind == "metric":
        way = "rose" if after > before else "dropped"
        return f"The metric {change.name!r} {way} from {before:.4g} to {after:.4g}."
    by = "from nothing" if change.change is None else f"{size:.1%}"
    return f"The {change.name} rose {by}, past the limit of {(change.limit or 0) * 100:g}%."


def _from_here(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
