"""Finds what went wrong in an eval's trials, and groups it so that each cause is said once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.problem import Space
from pytest_agentopt.core.text import count, excerpt, listed
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.report.analysis.group_by import group_by
from pytest_agentopt.report.model import EvalReport
from pytest_agentopt.wire.outcome import CallStatus

_FAILURES = {
    End.AGENT_ERROR: "The agent raised in {}, scored 0",
    End.OVER_LIMIT: "{} passed a limit, scored 0",
    End.PROVIDER_ERROR: "The provider failed {} even after retries, scored 0",
    End.UNGRADED: "{} ungraded, and left out of the means",
    End.BROKEN: "{} broke, not scored",
}
_UNSCORED = (End.SKIPPED, End.BROKEN)
_TURNED_DOWN = (CallStatus.REJECTED, CallStatus.REFUSED)
_FEW_REPLAYED = 0.5  # Warn if the changed requests number this share of the datapoints.


@dataclass(frozen=True)
class Trouble:
    """One warning, with how many trials it affects and the id that reruns one of them."""

    kind: str  # A trial's end, or the name of another kind, such as "unknown_cost".
    text: str
    trials: int
    rerun_id: str = ""


def troubles(report: EvalReport, include_outputs: bool) -> list[Trouble]:
    """Return all of an eval's warnings, in the order in which the views show them."""
    return [
        *_refusals(report),
        *_failures(report, include_outputs),
        *_hidden_rejections(report, include_outputs),
        *_failed_asserts(report),
        *_token_limits(report),
        *_coverage(report),
        *_unknown_costs(report),
        *_not_replayed(report),
        *_warnings(report),
        *_current_combo_troubles(report, include_outputs),
    ]


def _current_combo_troubles(report: EvalReport, include_outputs: bool) -> Iterator[Trouble]:
    """Report what went wrong in measuring the agent as it is today."""
    if table := report.as_it_stands:
        own = EvalReport(replace(report.problem, space=Space({})), table, 0.0)
        for each in (*_refusals(own), *_failures(own, include_outputs), *_unknown_costs(own)):
            yield replace(each, text=f"With nothing swapped: {each.text}")
    if report.current and report.current.is_gone:
        text = "The current combo could not be measured, so the choice is not compared with it."
        yield Trouble("current_unmeasured", text, 0)


def _refusals(report: EvalReport) -> Iterator[Trouble]:
    groups: dict[str, list[Trial]] = defaultdict(list)
    messages: dict[str, str] = {}
    for trial in report.table:
        if refusal := trial.refusal:
            labels = report.problem.space.by_role(trial.combo)
            for who in [f"{role}={labels[role]}" for role in refusal.roles] or [refusal.model]:
                groups[who].append(trial)
                messages.setdefault(who, refusal.message)
    # A bad key refuses every candidate in the same words.
    for message, names in group_by(groups, messages.__getitem__).items():
        trials = {id(trial) for who in names for trial in groups[who]}
        text = f"The provider refused {listed(names)}: {excerpt(message, 400)}"
        yield Trouble(End.REFUSED, text, len(trials), groups[names[0]][0].rerun_id)


def _failures(report: EvalReport, include_outputs: bool) -> Iterator[Trouble]:
    failed = [trial for trial in report.table if trial.end in _FAILURES]
    groups = group_by(failed, lambda trial: (trial.end, trial.cause))
    for (end, cause), trials in sorted(groups.items(), key=lambda group: -len(group[1])):
        message = excerpt(trials[0].message) if include_outputs else ""
        if end is End.PROVIDER_ERROR and all(trial.failed_alone for trial in trials):
            message += " (It answered other requests meanwhile, so look at what these send.)"
        reason = [message] if cause in message else [cause, message]
        which = count(len(trials), "trial") + _shared_candidates(report, trials)
        what = _FAILURES[end].format(which)
        text = ": ".join(filter(None, [what, *reason]))
        yield Trouble(end, text, len(trials), trials[0].rerun_id)


def _shared_candidates(report: EvalReport, trials: list[Trial]) -> str:
    """Name the candidates that all of these trials share, as they are the likely cause."""
    combos = {trial.combo for trial in trials}
    shared = [
        f"{role}={trials[0].combo[index]}"
        for index, (role, labels) in enumerate(report.problem.space.candidates.items())
        if len(labels) > 1 and len({combo[index] for combo in combos}) == 1
    ]
    return f" of {', '.join(shared)}" if shared else ""


def _by_model(
    report: EvalReport, is_affected: Callable[[Trial, Call], bool]
) -> Iterator[tuple[list[tuple[Trial, Call]], int]]:
    """Yield each model's affected calls with the number of all its calls, most affected first."""
    calls = [(trial, call) for trial in report.table for call in trial.calls]
    totals = Counter(call.model for _, call in calls)
    affected = group_by((pair for pair in calls if is_affected(*pair)), lambda pair: pair[1].model)
    for model, found in sorted(affected.items(), key=lambda pair: -len(pair[1])):
        yield found, totals[model]


def _hidden_rejections(report: EvalReport, include_outputs: bool) -> Iterator[Trouble]:
    """Report rejected calls that the agent swallowed, which would pass for wrong answers."""

    def is_hidden(trial: Trial, call: Call) -> bool:
        # The agent passed the rejection on if its own error quotes the end of the provider's.
        if call.status not in _TURNED_DOWN or trial.score is None:
            return False
        return trial.end is not End.AGENT_ERROR or call.message[-40:] not in trial.message

    for found, total in _by_model(report, is_hidden):
        trial, call = found[0]
        words = Counter(each.message for _, each in found).most_common(1)[0][0]
        words = excerpt(words, 400) if include_outputs else words.partition(":")[0]
        text = (
            f"The provider rejected {len(found):,} of {count(total, 'call')} to {call.model}, and "
            f"the agent did not pass that on: {words}"
        )
        yield Trouble("rejected", text, len({id(each) for each, _ in found}), trial.rerun_id)


def _failed_asserts(report: EvalReport) -> Iterator[Trouble]:
    chosen = report.search.chosen if report.search else None
    trials = [trial for trial in report.table if trial.combo == chosen]
    if failed := [t for t in trials if t.end is End.WRONG and t.score]:
        text = (
            f"The chosen combo failed an assert in {len(failed):,} of its {len(trials):,} trials "
            "and kept its grade. To have that score 0, assert before trial.score()."
        )
        yield Trouble("failed_asserts", text, len(failed), failed[0].rerun_id)


def _token_limits(report: EvalReport) -> Iterator[Trouble]:
    for found, total in _by_model(report, lambda _, call: call.hit_token_limit):
        trial, call = found[0]
        text = (
            f"The token limit cut {len(found):,} of {total:,} replies of {call.model}. If that "
            "costs it answers, raise max_tokens."
        )
        yield Trouble("token_limit", text, len({id(each) for each, _ in found}), trial.rerun_id)


def _not_replayed(report: EvalReport) -> Iterator[Trouble]:
    """Say where requests differ from the stored ones, if that kept most from being replayed."""
    calls = [(trial, call) for trial in report.table for call in trial.calls]
    changed = [(trial, call) for trial, call in calls if call.not_replayed]
    # Combos also replay what this run has stored, which says nothing of the earlier one.
    bought = {call.request for _, call in calls if not call.replayed}
    old = {call.request for _, call in calls if call.replayed} - bought
    datapoints = {trial.datapoint for trial in report.table}
    if len(old) > len(bought) or len(changed) < _FEW_REPLAYED * len(datapoints) or not changed:
        return
    where = Counter(call.not_replayed for _, call in changed).most_common(1)[0][0]
    text = (
        f"Little was replayed from earlier runs: on {count(len(changed), 'datapoint')}, a request "
        f"differs from the stored one, most often in {where}."
    )
    yield Trouble("not_replayed", text, len(changed), changed[0][0].rerun_id)


def _coverage(report: EvalReport) -> Iterator[Trouble]:
    """Report skipped trials, and warn if they leave combos with scores on different datapoints."""
    unscored = [trial for trial in report.table if trial.end in _UNSCORED]
    skipped = [trial for trial in unscored if trial.end is End.SKIPPED]
    scored = {trial.datapoint for trial in report.table if trial.score is not None}
    gaps = Counter(trial.combo for trial in unscored if trial.datapoint in scored)
    if not gaps or len(report.table.combos) == 1:
        if skipped:
            text = f"{count(len(skipped), 'trial')} skipped, and left out of the means."
            yield Trouble(End.SKIPPED, text, len(skipped), skipped[0].rerun_id)
        return
    chosen = report.search.chosen if report.search else None
    shown = chosen if chosen is not None and chosen in gaps else gaps.most_common(1)[0][0]
    trials = report.table.trials_of(shown)
    name = "The chosen combo" if shown == chosen else report.problem.space.describe(shown)
    yield Trouble(
        "coverage",
        f"Uneven coverage: {count(len(gaps), 'combo')} skipped or broke on datapoints that others "
        f"answered, so their means are over different datapoints. {name} has a score on "
        f"{sum(trial.score is not None for trial in trials):,} of its "
        f"{count(len(trials), 'trial')}.",
        gaps.total(),
        next(trial.rerun_id for trial in trials if trial.end in _UNSCORED),
    )


def _unknown_costs(report: EvalReport) -> Iterator[Trouble]:
    unknown = [each for each in report.table if each.score is not None and each.cost_usd is None]
    groups = group_by(unknown, lambda trial: trial.unknown_cost or "no cost was recorded")
    for why, trials in groups.items():
        what = "Cost known only within bounds" if trials[0].cost_bounds else "Unknown cost"
        text = f"{what} in {count(len(trials), 'trial')}: {why}"
        yield Trouble("unknown_cost", text, len(trials), trials[0].rerun_id)


def _warnings(report: EvalReport) -> Iterator[Trouble]:
    groups: dict[str, list[Trial]] = defaultdict(list)
    for trial in report.table:
        for warning in dict.fromkeys(trial.warnings):
            groups[warning].append(trial)
    for warning, trials in sorted(groups.items(), key=lambda group: -len(group[1])):
        text = f"Warning in {count(len(trials), 'trial')}: {warning}"
        yield Trouble("warning", text, len(trials), trials[0].rerun_id)
