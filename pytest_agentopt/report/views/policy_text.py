"""A router or cascade in words, beside what it has to beat."""

from pytest_agentopt.core.problem import Space
from pytest_agentopt.core.text import count, percent, score_range, usd
from pytest_agentopt.policies.result import PolicyResult

POLICY_COLUMNS = ("", "score", "cost", "per success")


def policy_headline(policy: PolicyResult) -> str:
    return policy.why if policy.kind in policy.why else f"{policy.kind.capitalize()}: {policy.why}"


def policy_rows(policy: PolicyResult) -> list[tuple[str, ...]]:
    return [
        (
            name,
            f"{percent(point.score)} {score_range(point.score_interval)}".rstrip(),
            usd(point.cost_usd),
            usd(point.cost_per_success_usd) if point.score else "none",
        )
        for name, point in (
            (f"{policy.kind}, held out", policy.held_out),
            ("best fixed combo", policy.fixed),
            ("random mix at that cost", policy.mix),
            ("hindsight oracle", policy.oracle),
        )
        if point
    ]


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
