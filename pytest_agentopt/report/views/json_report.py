"""Writes the run as JSON. Programs read it, so keys may be added but never renamed or removed."""

import json
import math
from collections.abc import Mapping
from typing import Any

from pytest_agentopt.core.calls import Rates, Unowned
from pytest_agentopt.core.flakiness import Flakiness
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.summary import ComboSummary
from pytest_agentopt.decision.change import ProposedSwitch
from pytest_agentopt.decision.result import Advice
from pytest_agentopt.discovery.roles import Discovery
from pytest_agentopt.gate.verdict import Verdict
from pytest_agentopt.policies.result import Point, PolicyResult
from pytest_agentopt.report.analysis.advice import AdviceText
from pytest_agentopt.report.analysis.comparison import ComboComparison
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.report.analysis.groups import GroupDigest, groups_among
from pytest_agentopt.report.analysis.steps import StepUse
from pytest_agentopt.report.model import RunReport
from pytest_agentopt.report.views.columns import COLUMNS
from pytest_agentopt.search.result import Estimate, SearchResult

VERSION = 1


def render(run: RunReport) -> str:
    digests = [Digest(report, run.include_outputs) for report in run.evals]
    document = {
        "version": VERSION,
        "mode": run.mode,
        "spent_usd": run.spent_usd,
        "budget_usd": run.budget_usd,
        "evals": list(map(_eval, digests)),
        "groups": list(map(_group, groups_among(digests))),
        "unowned_calls": [
            _fields(call, "provider model cost_usd") | {"why": call.unowned or Unowned.STRAY}
            for call in run.unowned_calls
        ],
        "problems": run.problems,
        "notes": run.notes,
    }
    return json.dumps(strict(document), indent=2, allow_nan=False) + "\n"


def strict(value: Any) -> Any:
    """Return the value with NumPy's scalars made plain, and with None for NaN and infinity."""
    if isinstance(value, Mapping):
        return {key: strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [strict(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return strict(value.item()) if hasattr(value, "item") else value


def _eval(digest: Digest) -> dict[str, Any]:
    report, spend = digest.report, digest.spend
    scored = sum(trial.score is not None for trial in report.table)
    return {
        "name": report.problem.name,
        "group": report.problem.group or None,
        "selector": report.search.selector if report.search else None,
        "chosen": _combo(digest, digest.chosen),
        "trials": scored,
        "unscored_trials": len(report.table) - scored,
        "spent_usd": report.spent_usd,
        "passed": not report.failure,
        "datapoints": len(report.problem.datapoints),
        "locked_before": report.locked_before,
        "lock_notes": report.lock_notes,
        **(_search(digest, report.search) if report.search else {}),
        **_fields(spend, "calls replayed_calls unpriced_calls uncached_usd warmed_usd"),
        "prices": {model: _rates(rates) for model, rates in sorted(spend.prices.items())},
        "verdict": _verdict(report.verdict, digest.include_outputs) if report.verdict else None,
        "estimate": _estimate(report.estimate) if report.estimate else None,
        "policy": _policy(digest, report.policy) if report.policy else None,
        "per_step": [_steps(each) for each in digest.steps],
        **({"roles": _roles(report.discovery)} if report.discovery else {}),
        "findings": [
            {"kind": each.kind, "text": each.text, **each.data} for each in digest.findings
        ],
        "troubles": [_fields(each, "kind text trials rerun_id") for each in digest.troubles],
        "combos": [_summary(digest, each) for each in digest.combos if _is_a_combo(digest, each)],
    }


def _is_a_combo(digest: Digest, summary: ComboSummary) -> bool:
    """Return false for the agent as it stands, which has no labels and is in `against_current`."""
    return len(summary.combo) == len(digest.report.table.roles)


def _search(digest: Digest, search: SearchResult) -> dict[str, Any]:
    return {
        "seed": search.seed,
        "ending": search.ending,
        "why": digest.why(search),
        "confidence": search.confidence,
        "unmeasured_rival": search.unmeasured_rival or None,
        "kept_locked": search.chosen is not None and search.chosen == digest.locked,
        "nearest": _combo(digest, search.nearest),
        "holdout": _summary(digest, search.holdout) if search.holdout else None,
        "classes": [
            {"combo": _combo(digest, combo), "class": name}
            for combo, name in search.classes.items()
        ],
        "cheapest_tie": _comparison(digest, digest.tie),
        "against_current": _against_current(digest.advice),
        "against_locked": _comparison(digest, digest.chosen_against(digest.locked)),
        "against_dearest": _comparison(digest, digest.chosen_against(digest.dearest)),
        "brute_force_usd": digest.spend.brute_force_usd,
        "baseline_spent_usd": digest.spend.parts_usd.get("baseline", 0.0),
        "rounds": [
            _fields(each, "number phase combos trials spent_usd cost_usd") for each in search.rounds
        ],
        "notes": search.notes,
    }


def _group(group: GroupDigest) -> dict[str, Any]:
    return {
        "name": group.search.problem.name,
        "evals": [each.report.problem.name for each in group.sides],
        "chosen": group.chosen,
        "spent_usd": group.spent_usd,
        "against_current": _against_current(group.advice),
    }


def _against_current(text: AdviceText | None) -> dict[str, Any] | None:
    if text is None:
        return None
    decision, challenger = text.decision, text.decision.challenger
    names = (
        "datapoints current_score score_change score_interval worst_loss fresh_score "
        "current_cost_usd cost_usd cost_change monthly_volume monthly_saving_usd "
        "monthly_saving_interval"
    )
    policy = challenger.option.policy if challenger else None
    return {
        "switch": decision.advice is Advice.SWITCH,
        **_fields(decision, "advice current datapoints_needed price_to_settle_usd"),
        "challenger": challenger.labels if challenger else None,
        "challenger_policy": policy.kind if policy else None,
        **_fields(decision.subject, names),
        "payback_days": text.payback_days,
        "by_labels": _by_labels(decision.rival),
    }


def _by_labels(rival: ProposedSwitch | None) -> dict[str, Any] | None:
    """Return the corrected change of one eval. A group leaves that to each of its evals."""
    found = rival.stakes[0].paired.by_labels if rival and len(rival.stakes) == 1 else None
    if not (rival and found):
        return None
    return {"combo": rival.labels, **_fields(found, "labels agreement score_change score_interval")}


def _steps(use: StepUse) -> dict[str, Any]:
    shares = [{"model": x.model, "step_share": x.steps, "cost_share": x.cost} for x in use.shares]
    return _fields(use, "role label trials steps escalated redone") | {"models": shares}


def _roles(found: Discovery) -> list[dict[str, Any]]:
    return [
        _fields(role, "name match calls cost_usd models cheaper left_out") for role in found.roles
    ]


def _fields(record: object, names: str) -> dict[str, Any]:
    """Return the record's attributes that `names` lists, with spaces between.

    They are named one by one, so that a new field does not join the format by accident.
    """
    return {name: getattr(record, name) for name in names.split()}


def _verdict(verdict: Verdict, include_outputs: bool) -> dict[str, Any]:
    change = "name kind datapoints before after change interval limit p_value regressed"
    reason = "cause text command" + (" detail" if include_outputs else "")
    return {
        **_fields(
            verdict,
            "passed mode combo policy datapoints ran compared stopped_early score cost_usd added "
            "removed edited missing detectable_drop too_small notes passed_early broken "
            "extra_trials new_scores metrics what_changed certain_rise runaways",
        ),
        "fall": verdict.fall and _fields(verdict.fall, "chosen now regressed"),
        **_flakiness(verdict.flakiness),
        "reasons": [_fields(each, reason) for each in verdict.reasons],
        "explanations": [
            {"datapoint": each.datapoints[0], **_fields(each, "datapoints text quotes command")}
            for each in (verdict.explanations if include_outputs else ())
        ],
        "changes": [_fields(each, change) for each in verdict.changes],
        "slices": [_fields(each, change) for each in verdict.slices],
        "flips": [
            _fields(each, "datapoint before after again rerun_id" + " reason" * include_outputs)
            for each in verdict.flips
        ],
        "roles": [_fields(each, "role what before after") for each in verdict.roles],
        "prices": [
            {"model": each.model, "before": _rates(each.before), "after": _rates(each.after)}
            for each in verdict.prices
        ],
    }


def _rates(rates: Rates) -> dict[str, Any]:
    return _fields(rates, "entry input output cache_read cache_write")


def _estimate(estimate: Estimate) -> dict[str, Any]:
    return _fields(
        estimate,
        "selector trials trials_range cost_usd cost_range seconds concurrency brute_force_trials "
        "brute_force_usd stored_trials pilot_trials pilot_spent_usd notes",
    )


def _policy(digest: Digest, policy: PolicyResult) -> dict[str, Any]:
    return {
        **_fields(
            policy,
            "kind pays why tolerance datapoints saving escalation_rate missed_escalations rules "
            "spent_usd notes",
        ),
        "held_out": _point(policy.held_out),
        "fixed": _point(policy.fixed),
        "fixed_combo": _combo(digest, policy.fixed_combo),
        "mix": _point(policy.mix),
        "oracle": _point(policy.oracle),
        "shares": [
            {"combo": _combo(digest, combo), "share": share}
            for combo, share in policy.shares.items()
        ],
    }


def _point(point: Point | None) -> dict[str, Any] | None:
    names = "score cost_usd latency_s score_interval cost_interval cost_per_success_usd"
    return _fields(point, names) if point else None


def _combo(digest: Digest, combo: Combo | None) -> dict[str, str] | None:
    return None if combo is None else digest.report.problem.space.by_role(combo)


def _summary(digest: Digest, summary: ComboSummary) -> dict[str, Any]:
    names = " ".join(f"{each.field} {each.interval} {each.bounds}" for each in COLUMNS)
    figures = _fields(summary, f"{names} pareto datapoints latency_p95_s metrics")
    figures["breaks"] = digest.broken_constraints(summary)
    return {"combo": _combo(digest, summary.combo), **figures, **_flakiness(summary.flakiness)}


def _flakiness(found: Flakiness | None) -> dict[str, Any]:
    names = "pass_all pass_k flaky"
    return _fields(found, names) if found else dict.fromkeys(names.split())


def _comparison(digest: Digest, found: ComboComparison | None) -> dict[str, Any] | None:
    if found is None:
        return None
    return {
        "combo": _combo(digest, found.combo),
        "other": _combo(digest, found.other),
        **_fields(found, "datapoints score_change score_interval cost_usd other_cost_usd"),
    }
