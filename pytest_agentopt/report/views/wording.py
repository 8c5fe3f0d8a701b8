"""Words an estimate, a policy and a run's overall result, for every view."""

from pytest_agentopt.core.problem import Space
from pytest_agentopt.core.text import count, percent, score_range, usd
from pytest_agentopt.policies.result import PolicyResult
from pytest_agentopt.report.model import RunReport
from pytest_agentopt.search.result import Estimate


def policy_headline(policy: PolicyResult) -> str:
    return policy.why if policy.kind in policy.why else f"{policy.kind.capitalize()}: {policy.why}"


def policy_rows(policy: PolicyResult) -> list[list[str]]:
    """Return a row of titles, and rows for the policy and its yardsticks, if any were scored."""
    rows = []
    for name, point in (
        (f"{policy.kind}, held out", policy.held_out),
        ("best fixed combo", policy.fixed),
        ("random mix at that cost", policy.mix),
        ("hindsight oracle", policy.oracle),
    ):
        if point:
            score = f"{percent(point.score)} {score_range(point.score_interval)}".rstrip()
            per_success = usd(point.cost_per_success_usd) if point.score else "none"
            rows.append([name, score, usd(point.cost_usd), per_success])
    return [["", "score", "cost", "per success"], *rows] if rows else []


def policy_sentences(policy: PolicyResult, space: Space) -> list[str]:
    said = []
    if policy.held_out:
        said.append(
            f"Scored on {count(policy.datapoints, 'datapoint')}, each by a {policy.kind} that was "
            "not fitted or tuned on it."
        )
    if policy.fixed and policy.fixed_combo:
        said.append(f"The best fixed combo is {space.describe(policy.fixed_combo)}.")
    if policy.escalation_rate is not None:
        said.append(
            f"Escalation rate {percent(policy.escalation_rate)}, missed escalations "
            f"{percent(policy.missed_escalations)}."
        )
    return [*said, *(f"{step}. {rule}" for step, rule in enumerate(policy.rules, 1)), *policy.notes]


def estimate_sentences(estimate: Estimate) -> list[str]:
    fewest, most = estimate.trials_range
    trials = count(estimate.trials, "trial")
    if fewest != most:
        trials = f"about {trials} ({fewest:,} to {most:,})"
    cost = "an unknown cost" if estimate.cost_usd is None else f"about {usd(estimate.cost_usd)}"
    if estimate.cost_range and len(ends := dict.fromkeys(map(usd, estimate.cost_range))) > 1:
        cost += f" ({' to '.join(ends)})"
    time = "an unknown time"
    if estimate.seconds is not None:
        time = f"about {_duration(estimate.seconds)} at concurrency {estimate.concurrency}"
    said = [f"The search would take {trials}, {cost} and {time}."]
    if estimate.trials != estimate.brute_force_trials:
        whole = estimate.brute_force_usd
        said.append(
            f"Brute force would take {count(estimate.brute_force_trials, 'trial')} and "
            f"{'an unknown cost' if whole is None else f'about {usd(whole)}'}."
        )
    sources = [
        estimate.stored_trials and count(estimate.stored_trials, "stored trial"),
        estimate.pilot_trials and f"a pilot of {count(estimate.pilot_trials, 'trial')}",
    ]
    if basis := " and ".join(str(each) for each in sources if each):
        said.append(f"Estimated from {basis}, with no help from the cache.")
    return [*said, *estimate.notes]


def _duration(seconds: float) -> str:
    if seconds < 90:
        return count(max(round(seconds), 1), "second")
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:,.1f} hours"


def overall(run: RunReport) -> str:
    """Return the verdict on the whole run, such as "FAILED (1 of 3 evals)"."""
    failures, size = sum(each.has_failed for each in run.evals), len(run.evals)
    status = "FAILED" if failures or run.problems else "passed" if run.mode == "gate" else "done"
    return status + (f" ({failures:,} of {size:,} evals)" if failures and size > 1 else "")
