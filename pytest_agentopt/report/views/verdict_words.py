"""Words a gate's verdict, for the terminal, the pull request comment and the page."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from pytest_agentopt.core.text import (
    count,
    described,
    excerpt,
    figure,
    listed,
    percent,
    points,
    rerun_command,
    seconds,
    usd,
)
from pytest_agentopt.gate.verdict import (
    Cause,
    Change,
    Flip,
    PriceChange,
    Reason,
    RoleChange,
    Verdict,
)

COLUMNS = ("baseline", "now", "change", "95% interval", "limit", "result")
MOST_SLICES = 20
_MOST_IDS = 10
_MOST_REASONS = 5
_LONGEST_PROMPT = 600
_SAMPLES = 3  # The report suggests this value of `samples` for a gate that is too blunt.
_MOST_ROLE_CHANGES = 6


def outcome(verdict: Verdict) -> str:
    """Return the verdict in a few words, naming the gravest cause of a failure."""
    if verdict.mode == "rebase":
        return "new baseline accepted" if verdict.passed else "rebase FAILED, lockfile unchanged"
    if verdict.mode == "accept":
        return "challenger accepted" if verdict.passed else "accept FAILED, lockfile unchanged"
    if verdict.passed:
        return "gate passed"
    causes = {reason.cause for reason in verdict.reasons}
    if Cause.REGRESSION in causes:
        return "gate FAILED: regression"
    if Cause.MUST_PASS in causes:
        return "gate FAILED: must_pass"
    return "gate FAILED: hard limit" if Cause.HARD_LIMIT in causes else "gate FAILED: cannot judge"


def reasons(verdict: Verdict) -> Iterator[tuple[Reason, bool]]:
    """Yield each reason, and whether to give its fix. A shared fix follows only the last."""
    last = {(reason.advice, reason.command): reason for reason in verdict.reasons}
    for reason in verdict.reasons:
        yield reason, bool(reason.command) and last[reason.advice, reason.command] is reason


def subject(verdict: Verdict) -> str:
    """Say what ran, and on how many datapoints."""
    if not verdict.combo and not verdict.ran:
        return ""
    what = f"the {verdict.policy}" if verdict.policy else described(verdict.combo)
    if not verdict.ran:
        return f"Locked: {what}. Nothing ran."
    ran = f"Ran {what} on {verdict.ran:,} of {count(verdict.datapoints, 'datapoint')}"
    if not verdict.compared and verdict.score is not None:
        return f"{ran}: {percent(verdict.score)}, at a mean cost of {usd(verdict.cost_usd)}."
    if verdict.compared == verdict.ran:
        return f"{ran}."
    return f"{ran}, and compared {verdict.compared:,} with the baseline."


def compared(verdict: Verdict) -> Sequence[Change]:
    """Return the changes to show, of which there are none if no datapoint was compared."""
    return verdict.changes if verdict.compared else ()


def name_of(change: Change, verdict: Verdict) -> str:
    """Name a change, with its count of datapoints if it is a slice or does not cover them all."""
    whole = change.kind != "slice" and change.datapoints in (0, verdict.compared)
    return change.name if whole else f"{change.name} (n={change.datapoints:,})"


def cells(change: Change) -> list[str]:
    """Return the change's text for each of `COLUMNS`."""
    interval = " to ".join(_change(change.kind, end) for end in change.interval or ())
    return [
        _value(change.kind, change.before),
        _value(change.kind, change.after),
        "" if change.change is None else _change(change.kind, change.change, unit=True),
        interval,
        _limit(change),
        _result(change),
    ]


def remarks(verdict: Verdict) -> Iterator[str]:
    """Yield the sentences that follow the tables. None of them quotes the agent."""
    if verdict.stopped_early:
        yield (
            "Stopped early, as the regression is certain. Its size may be overstated: "
            'gate={"stop_early": False} runs every datapoint.'
        )
    if verdict.passed_early:
        yield (
            f"Stopped early, as a drop of {verdict.passed_early * 100:g} points is ruled out. "
            "Everything else was judged on the datapoints that ran."
        )
    if verdict.extra_trials:
        yield f"Ran {count(verdict.extra_trials, 'more trial')}, to confirm what was surprising."
    if verdict.metrics and not compared(verdict):
        means = [f"{name} {figure(mean)}" for name, mean in verdict.metrics.items()]
        yield f"Metrics: {listed(means, _MOST_IDS)}."
    yield from verdict.what_changed
    if (fall := verdict.fall) and not fall.regressed and fall.now < fall.chosen:
        yield (
            f"Since the combo was chosen, the score has fallen from {percent(fall.chosen)} to "
            f"{percent(fall.now)}."
        )
    if verdict.roles:
        changes = map(_role_change, verdict.roles[:_MOST_ROLE_CHANGES])
        yield f"Per trial: {'; '.join(changes)}."
    if verdict.prices:
        yield (
            f"The price list changed: {'; '.join(map(_price_change, verdict.prices))}. That is "
            "not held against the change: costs are compared at the baseline's prices. At "
            f"today's, a trial costs {usd(verdict.cost_usd)}."
        )
    for what, ids in (
        ("Added", verdict.added),
        ("Removed", verdict.removed),
        ("Skipped, ungraded or failed by the provider", verdict.missing),
    ):
        if ids:
            yield f"{what}, so not compared ({len(ids):,}): {listed(ids, _MOST_IDS)}."
    if ids := verdict.edited:
        yield (
            f"Edited, and still compared ({len(ids):,}): {listed(ids, _MOST_IDS)}. A rebase "
            "accepts a row that was made harder on purpose."
        )
    if scores := verdict.new_scores:
        each = [f"{key} {scores[key]:.3g}" for key in sorted(scores, key=scores.__getitem__)]
        mean = percent(sum(scores.values()) / len(scores))
        yield f"The new datapoints scored {mean}: {listed(each, _MOST_IDS)}."
    if verdict.flakiness:
        yield f"In the baseline: {verdict.flakiness.text[0].lower()}{verdict.flakiness.text[1:]}"
    if verdict.passed and verdict.mode == "gate":
        yield from _on_power(verdict)
    if verdict.replayed_calls:
        yield (
            f"{verdict.replayed_calls:,} of {count(verdict.calls, 'call')} were replayed from the "
            "cache, and cannot show a change in the model itself. For that, add "
            "--agentopt-cache=refresh."
        )
    yield from verdict.notes


def quoted(verdict: Verdict) -> Iterator[tuple[str, str, Sequence[str], str]]:
    """Yield the subject, text, quotes and command of each explanation that quotes the agent."""
    for each in verdict.explanations:
        yield listed(each.datapoints, _MOST_IDS), each.text, each.quotes, each.command
    by_reason: dict[str, list[Flip]] = {}
    for flip in () if verdict.passed else verdict.flips:
        if flip.reason and flip.after < flip.before:
            by_reason.setdefault(excerpt(flip.reason, _LONGEST_PROMPT), []).append(flip)
    for reason, flips in list(by_reason.items())[:_MOST_REASONS]:
        ids = listed([each.datapoint for each in flips], _MOST_IDS)
        yield ids, "the grader says:", [reason], rerun_command(flips[0].rerun_id)
    is_explained = any("prompt in" in each.text for each in verdict.explanations)
    for new in () if verdict.passed or is_explained else verdict.new_prompts:
        command = shlex.join(["agentopt", "show", new.rerun_id])
        yield new.role, f"its {new.place} is now:", [excerpt(new.text, _LONGEST_PROMPT)], command


def now(flip: Flip) -> str:
    """Word a flipped datapoint's new score, and its scores when it was run again."""
    again = ", ".join(f"{score:.3g}" for score in flip.again)
    return f"{flip.after:.3g}" + (f" (then {again})" if again else "")


def flip_counts(verdict: Verdict) -> str:
    worse = sum(flip.after < flip.before for flip in verdict.flips)
    return f"{count(worse, 'datapoint')} got worse, and {len(verdict.flips) - worse:,} better"


def _on_power(verdict: Verdict) -> Iterator[str]:
    """Say how small a drop this gate could have detected, and how to make it sharper."""
    size = count(verdict.compared, "datapoint")
    if verdict.too_small:
        yield (
            f"With {size} at this score, the dataset is too small to detect any drop reliably: "
            "this pass says little. Add datapoints."
        )
    elif verdict.detectable_drop is not None:
        yield (
            f"With {size}, this gate could detect a drop of about "
            f"{verdict.detectable_drop * 100:.1f} points or more (4 times in 5)."
        )
    if verdict.streak_to_fail:
        yield (
            "It would also fail if one datapoint that always passed failed "
            f"{verdict.streak_to_fail} times running."
        )
    elif not verdict.has_samples and (verdict.too_small or (verdict.detectable_drop or 0) > 0.1):
        trials = _SAMPLES * verdict.datapoints
        price = "" if verdict.cost_usd is None else f", about {usd(trials * verdict.cost_usd)}"
        yield (
            f'With gate={{"samples": {_SAMPLES}}} it would catch single datapoints that break. '
            f"That takes a rebase of {count(trials, 'trial')}{price}, and adds up to about a tenth "
            "to each gate."
        )
    for change in verdict.changes:
        if change.rivals and change.change and (change.change < 0) == (change.kind == "score"):
            yield (
                f"The baseline won a search against {count(change.rivals, 'near-equal combo')}, "
                f"so its {change.name} was probably lucky, and the test allows for that. For a "
                "sharper gate, run: pytest --agentopt-rebase --agentopt-cache=refresh"
            )
            return


def _limit(change: Change) -> str:
    if change.limit is None:
        return ""
    return _change(change.kind, change.limit, unit=True) if change.limit else "0"


def _result(change: Change) -> str:
    if change.regressed:
        return "REGRESSED"
    if change.p_value is None:
        return "not gated" if change.limit is None else "not judged"
    return "within noise" if change.past_limit else "ok"


def _value(kind: str, value: float | None) -> str:
    if kind == "metric":
        return figure(value)
    return usd(value) if kind == "cost" else seconds(value) if kind == "latency" else percent(value)


def _change(kind: str, change: float, unit: bool = False) -> str:
    """Word a signed change: a metric as it is, cost and latency in percent, the rest in points."""
    if kind == "metric":
        return f"{change:+,.0f}" if 100 <= abs(change) < 1e9 else f"{change + 0.0:+.3g}"
    if kind in ("cost", "latency"):
        return f"{points(change)}%" if change < 10 else f"{change:+,.0%}"
    return points(change) + (" pts" if unit else "")


def _role_change(change: RoleChange) -> str:
    digits = 2 if change.what == "calls" else 1
    before, after = (f"{round(each, digits):,.9g}" for each in (change.before, change.after))
    share = f"{change.after / change.before - 1:+.0%}" if change.before else "new"
    return f"{change.role} {change.what} {before} -> {after} ({share})"


def _price_change(change: PriceChange) -> str:
    before, after = asdict(change.before), asdict(change.after)
    moved = (
        f"{key.replace('_', ' ')} {usd(before[key])} -> {usd(after[key])}"
        for key in before
        if key != "entry" and before[key] != after[key]
    )
    return f"{change.model} {', '.join(moved)} per million tokens"
