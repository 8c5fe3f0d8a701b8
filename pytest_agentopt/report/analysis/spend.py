"""Adds up where an eval's money went, and puts that into words.

Spend is what this run was billed. Cost is what production would pay for the same calls.
"""

from collections.abc import Iterable, Iterator, Sequence

from pytest_agentopt.core.calls import AGENT, Call, Unowned
from pytest_agentopt.core.text import count, listed, percent, usd
from pytest_agentopt.core.trial import Ending
from pytest_agentopt.decision.result import Current
from pytest_agentopt.gate.verdict import Verdict
from pytest_agentopt.report.analysis.brute_force import (
    brute_force_trials,
    brute_force_usd,
    uncached_usd,
)
from pytest_agentopt.report.model import EvalReport, RunReport
from pytest_agentopt.search.result import SearchResult

_WORTH_SAYING = 0.01  # The prompt cache's effect is mentioned above this share of the cost.
_UNOWNED = {
    Unowned.STRAY: "belonged to no trial, so a combo's cost may be too low. Look for a thread "
    "that outlives its trial, or that was started before it.",
    Unowned.LATE: "ended after the trial was stopped: spend, but no combo's cost.",
    Unowned.SHARED: "came from a fixture that trials share: spend, but no combo's cost.",
}
_PHASES = {
    "baseline": "completing the winner's row",
    "current": "measuring the current combo",
    "samples": "the baseline's fresh samples",
    "holdout": "the holdout",
    "proposal": "the proposal",
    "policy": "the policy",
}


class Spend:
    """The totals of an eval's trials and calls. An amount of None is unknown."""

    def __init__(self, report: EvalReport) -> None:
        search, calls = report.search, [call for trial in report.trials for call in trial.calls]
        self.spent_usd = report.spent_usd
        # If this is true, something was paid that `spent_usd` lacks.
        self.partly_unknown = _has_unknown_spend(report)
        self.trials, self.calls = len(report.trials), len(calls)
        self.replayed_calls = sum(call.replayed for call in calls)
        self.unpriced_calls = len(_unpriced([*calls, *report.discarded_calls]))
        self.uncached_usd = _known_sum([uncached_usd(trial) for trial in report.trials])
        self.judges_usd = sum(call.cost_usd or 0.0 for call in calls if call.purpose != AGENT)
        # What was spent outside the search itself, under the keys of `_PHASES`.
        self.parts_usd = _spend_by_phase(search, report.current) if search else {}
        self.parts_usd |= {"policy": report.policy.spent_usd} if report.policy else {}
        self.brute_force_usd = brute_force_usd(search) if search else None
        self.brute_force_trials = brute_force_trials(search) if search else None
        if search and report.current and not report.current.combo:
            # Brute force would run the agent as it stands too, though it is none of the combos.
            own = [uncached_usd(trial) for trial in report.current.table.trials_of(())]
            self.brute_force_trials = (self.brute_force_trials or 0) + len(own)
            self.brute_force_usd = _known_sum([self.brute_force_usd, *own])
        self.prices = {call.model: call.rates for call in calls if call.rates}
        # The provider's prompt cache saved this much only because other trials ran.
        self.warmed_usd = sum(call.warmed_usd for call in calls)

    @property
    def text(self) -> str:
        """Word the spend, without passing off a partly unknown amount as the whole."""
        if not self.partly_unknown:
            return usd(self.spent_usd)
        return f"at least {usd(self.spent_usd)}" if self.spent_usd else "an unknown amount"


def price_of_finding_out(reports: Sequence[EvalReport]) -> float | None:
    """Return what this run spent, plus what earlier runs paid for the replies that it replayed.

    Each stored reply counts once. Return None if any part is unknown.
    """
    calls = [call for report in reports for trial in report.trials for call in trial.calls]
    paid = {call.key for call in calls if not call.replayed}
    earlier = {call.key: call.cost_usd for call in calls if call.key not in paid}
    if None in earlier.values() or any(map(_has_unknown_spend, reports)):
        return None
    return sum(report.spent_usd for report in reports) + sum(filter(None, earlier.values()))


def _spend_by_phase(search: SearchResult, current: Current | None) -> dict[str, float]:
    """Return what was spent on each phase outside the search itself.

    Completing the row of a combo that then lost counts as searching, as it does in `replay`.
    """
    phases = {each.number: each.phase for each in search.rounds}
    parts = {"baseline": 0.0, "holdout": 0.0, "proposal": search.proposal_spent_usd}
    for trial in search.table:
        if trial.combo == search.chosen and (phase := phases.get(trial.round)) in parts:
            parts[phase] += trial.spent_usd
    if current:
        own = current.table.trials_of(current.combo)
        measured = (x for x in own if not current.combo or phases.get(x.round) == "current")
        parts["current"] = sum(trial.spent_usd for trial in measured)
    return parts | {"samples": sum(trial.spent_usd for trial in search.table if trial.is_extra)}


def spend_sentences(report: EvalReport, spend: Spend) -> list[str]:
    """Say what an eval spent, and how caches, judges and brute force bear on that."""
    parts = [f"{usd(part)} on {_PHASES[phase]}" for phase, part in spend.parts_usd.items() if part]
    of_which = f", of which {' and '.join(parts)}" if parts else ""
    sentences = [f"Spent {spend.text} on {count(spend.trials, 'trial')}{of_which}."]
    if spend.replayed_calls and not report.verdict:  # A verdict says so itself.
        without = f"; without it these trials cost {usd(spend.uncached_usd)}"
        sentences.append(
            f"Replayed {spend.replayed_calls:,} of {count(spend.calls, 'call')} "
            f"({percent(spend.replayed_calls / spend.calls, 0)}) from the cache, "
            f"which combos and runs share{'' if spend.uncached_usd is None else without}."
        )
    sentences += perhaps_billed(report)
    if abs(spend.warmed_usd) > _WORTH_SAYING * (spend.uncached_usd or 0.0):
        way = "less" if spend.warmed_usd > 0 else "more"
        sentences.append(
            f"The provider's prompt cache made these trials' bill {usd(abs(spend.warmed_usd))} "
            f"{way} than production would pay. Their costs are production's."
        )
    if report.verdict and (volume := report.problem.monthly_volume):
        sentences += _monthly_bill(report.verdict, volume)
    if spend.judges_usd:
        sentences.append(f"Judges and checks cost {usd(spend.judges_usd)}, not the agent's cost.")
    scored = any(trial.score is not None for trial in report.table)
    if scored and spend.brute_force_trials and spend.trials < spend.brute_force_trials:
        sentences.append(_against_brute_force(report, spend, spend.brute_force_trials))
    return sentences


def perhaps_billed(report: EvalReport) -> Iterator[str]:
    """Warn of calls in discarded tries that may be on the bill, though not in the spend."""
    if failed := _unpriced(report.discarded_calls):
        most = sum(call.held_usd for call in failed)
        yield (
            f"{count(len(failed), 'call')} in tries that were not kept may have been billed too, "
            f"for up to about {usd(most)}."
        )


def _monthly_bill(verdict: Verdict, volume: float) -> Iterator[str]:
    if verdict.cost_usd is None:
        return
    bill = f"At {volume:,.0f} tasks a month, the agent costs about {usd(verdict.cost_usd * volume)}"
    cost = next((each for each in verdict.changes if each.kind == "cost"), None)
    if cost and cost.regressed and cost.before is not None and cost.after is not None:
        bill += f", of which this change adds about {usd((cost.after - cost.before) * volume)}"
    yield f"{bill}."


def _against_brute_force(report: EvalReport, spend: Spend, trials: int) -> str:
    if spend.brute_force_usd is None:
        return f"Brute force would run {count(trials, 'trial')}, at an unknown cost."
    sentence = f"Brute force would cost about {usd(spend.brute_force_usd)} ({trials:,} trials)"
    search = report.search
    if search and search.chosen and search.ending is Ending.COMPLETE and spend.uncached_usd:
        # Both sides are without the cache, which would serve brute force too.
        saved = 1 - (spend.uncached_usd + search.proposal_spent_usd) / spend.brute_force_usd
        aside = ", the cache aside" if spend.replayed_calls else ""
        if saved > 0.005:
            return f"{sentence}: this run saved {percent(saved, 0)}{aside}."
    return f"{sentence}."


def like_for_like(search: SearchResult, spend: Spend) -> str:
    """Set a search's cost against brute force's, for the page.

    Brute force is priced without the cache, so the search is too.
    """
    whole, trials = spend.brute_force_usd, count(spend.trials, "trial")
    if not whole or spend.trials >= (spend.brute_force_trials or 0):
        whole = None
    if not spend.replayed_calls:
        theirs = f" Brute force would cost about {usd(whole)}." if whole else ""
        return f"It ran {trials}.{theirs}"
    if spend.uncached_usd is None:
        return f"It ran {trials}, with help from the cache."
    ours = usd(spend.uncached_usd + search.proposal_spent_usd)
    theirs = f", and brute force about {usd(whole)}" if whole else ""
    return f"Without the cache it would have cost {ours}{theirs}."


def price_phrases(spend: Spend) -> list[str]:
    """Word each model's price entry, with its input and output rates per million tokens."""
    phrases = []
    for model, rates in sorted(spend.prices.items()):
        entry = "yours" if rates.entry == f"prices[{model!r}]" else rates.entry
        source = "" if entry == model else f" ({entry})"
        phrases.append(f"{model} {usd(rates.input)}/{usd(rates.output)}{source}")
    return phrases


def run_sentences(run: RunReport) -> list[str]:
    """Report the calls that no trial owns, and the run's total unless its one eval gives that."""
    sentences = []
    for why, wording in _UNOWNED.items():
        if calls := [call for call in run.unowned_calls if (call.unowned or Unowned.STRAY) is why]:
            models = listed(dict.fromkeys(call.model for call in calls))
            sentences.append(f"{count(len(calls), 'call')} to {models} ({_total(calls)}) {wording}")
    if len(run.evals) > 1 or run.unowned_calls or run.budget_usd is not None:
        unknown = _unpriced(run.unowned_calls) or any(map(_has_unknown_spend, run.evals))
        floor = "at least " if unknown else ""
        budget = "" if run.budget_usd is None else f" of its {usd(run.budget_usd)} budget"
        sentences.append(f"The run spent {floor}{usd(run.spent_usd)}{budget}.")
    return sentences


def _has_unknown_spend(report: EvalReport) -> bool:
    """Return whether the eval may have paid for something whose price is unknown."""
    return bool(_unpriced(report.discarded_calls)) or any(
        trial.unseen or (_unpriced(trial.calls) if trial.calls else uncached_usd(trial) is None)
        for trial in report.trials
    )


def _known_sum(amounts: Sequence[float | None]) -> float | None:
    """Return the sum, or None if any amount is unknown."""
    return None if None in amounts else sum(filter(None, amounts))


def _unpriced(calls: Iterable[Call]) -> list[Call]:
    """Return the calls of unknown cost that were really sent, and so may have been billed."""
    return [call for call in calls if call.cost_usd is None and not call.replayed]


def _total(calls: Sequence[Call]) -> str:
    if _unpriced(calls):
        return "cost unknown"
    return usd(sum(call.cost_usd or 0.0 for call in calls if not call.replayed))
