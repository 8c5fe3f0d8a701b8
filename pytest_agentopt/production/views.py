"""Puts a status into words, a table and JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from pytest_agentopt.core import text
from pytest_agentopt.core.text import UNKNOWN, count, described, percent, points, usd
from pytest_agentopt.decision.canary import CanaryAdvice
from pytest_agentopt.production.canary import CanaryStatus
from pytest_agentopt.production.combos import ServedCombo
from pytest_agentopt.production.status import EvalStatus, ProductionStatus

HEADINGS = ("combo", "tasks", "graded", "score", "cost", "latency", "errors", "unmatched")


def period_of(status: EvalStatus) -> str:
    return f"{status.first:%Y-%m-%d %H:%M} to {status.last:%Y-%m-%d %H:%M} UTC"


def name_of(served: ServedCombo, status: EvalStatus) -> str:
    """Describe a combo with the part that it plays now."""
    choice = status.locked.choice if status.locked else None
    parts = [f"by the {served.policy}"] if served.policy else []
    if choice and not served.policy:
        parts += ["locked"] * (served.combo == choice.combo)
        parts += ["challenger"] * (choice.combo != served.combo == choice.challenger)
    parts += ["single calls"] * served.is_calls
    roles = (*(choice.combo if choice else ()), *served.combo)
    in_order = {role: served.combo[role] for role in roles if role in served.combo}
    return described(in_order) + (f" ({', '.join(parts)})" if parts else "")


def rows_of(served: ServedCombo, status: EvalStatus) -> Iterator[list[str]]:
    """Yield the cells of a combo in production, and then those of what the eval measured."""
    own = served.totals
    yield [
        *(name_of(served, status), f"{own.tasks:,}", f"{own.graded:,}", percent(own.score)),
        *(usd(own.cost_usd), text.seconds(own.latency_s), percent(own.errors / own.tasks)),
        f"{own.unmatched_calls:,}",
    ]
    if was := served.searched:
        errors = percent(was.errors / was.trials) if was.errors is not None and was.trials else ""
        yield [
            *("  in the eval", f"{was.trials:,}" if was.trials else "", "", percent(was.score)),
            *(usd(was.cost_usd), text.seconds(was.latency_s), errors or UNKNOWN, ""),
        ]


def saving_words(status: EvalStatus) -> str:
    if not (saving := status.saving):
        return ""
    against = described(saving.against)
    if saving.usd is None:
        return f"The saving against {against} is unknown, because a cost is."
    where = "the eval" if saving.is_by_the_search else "production"
    amount = f"Saved {usd(saving.usd)}" if saving.usd >= 0 else f"Spent {usd(-saving.usd)} more"
    return f"{amount} against {against}, at its cost in {where}."


def canary_words(canary: CanaryStatus) -> list[str]:
    """Return the advice, and then a sentence for each of its reasons and its next step."""
    words = [f"Canary: {canary.advice}. The challenger is {described(canary.challenger)}."]
    if canary.score_change is not None:
        worst, tolerance = canary.worst_loss * 100, canary.tolerance * 100
        risk = f"it could lose up to {worst:.1f} points, and the tolerance is {tolerance:g}"
        words.append(
            f"It scores {points(canary.score_change)} points on "
            f"{count(canary.graded, 'graded task')}. At 90% confidence, "
            f"{risk if worst else 'any loss is ruled out'}."
        )
    if canary.advice is CanaryAdvice.PROMOTE:
        return [*words, "To promote it, run: pytest --agentopt-accept"]
    if canary.advice is CanaryAdvice.ROLL_BACK:
        shown = "raise more errors" if canary.has_more_errors else "score less"
        return [*words, f"It is shown to {shown}. To withdraw it, run: agentopt rollback"]
    if canary.uneven_feedback:
        return [*words, "It cannot be promoted while feedback is uneven."]
    if canary.tasks_needed is None:
        return [*words, "While the scores are this close, only a tolerance can settle it."]
    return [*words, f"About {canary.tasks_needed:,} more graded tasks would settle it."]


def as_json(status: ProductionStatus) -> str:
    return json.dumps({"evals": list(map(_eval, status.evals)), "notes": status.notes}, indent=2)


def _eval(status: EvalStatus) -> dict[str, Any]:
    canary, saving = status.canary, status.saving
    return {
        "name": status.name,
        "first": status.first.isoformat(),
        "last": status.last.isoformat(),
        "alerts": status.alerts,
        "notes": status.notes,
        "canary": canary and canary.advice,
        "canary_evidence": canary and asdict(canary),
        "saved_usd": saving and saving.usd,
        "saved_against": saving and saving.against,
        "combos": [
            {"combo": each.combo, "policy": each.policy or None, "single_calls": each.is_calls}
            | asdict(each.totals)
            | {"in_the_eval": each.searched and asdict(each.searched)}
            for each in status.combos
        ],
    }
