"""Works out how each `Escalate` and `Draft` candidate shared its work between its two models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.text import count, percent
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.report.model import EvalReport
from pytest_agentopt.runtime.swap.candidates import Draft, Escalate
from pytest_agentopt.runtime.swap.context import Part
from pytest_agentopt.wire.outcome import CallStatus

_UNANSWERED = (CallStatus.FAILED, CallStatus.REJECTED, CallStatus.REFUSED)


class Share(NamedTuple):
    """One model's part of a candidate's work."""

    model: str
    steps: float  # Its share of the answers that the agent got.
    cost: float | None  # Its share of the dollars, discarded drafts included, or None if unknown.


@dataclass(frozen=True)
class StepUse:
    """How one `Escalate` or `Draft` candidate was used. A step is an answer that the agent got."""

    role: str
    label: str
    trials: int  # This counts only the trials in which the role was called.
    steps: int
    shares: Sequence[Share]
    escalated: float | None  # The share of trials that escalated. It is None for a `Draft`.
    redone: float | None  # The share of steps that were redone. It is None for an `Escalate`.
    never_offered: Sequence[str]  # The risky tools that no call offered, which may be misspelt.

    @property
    def text(self) -> str:
        shares = "; ".join(
            f"{model} {percent(steps, 0)} of steps, {percent(cost, 0)} of dollars"
            for model, steps, cost in self.shares
        )
        how_often = f"escalated in {percent(self.escalated, 0)} of {count(self.trials, 'trial')}"
        if self.redone is not None:
            how_often = f"redid {percent(self.redone, 0)} of {count(self.steps, 'step')}"
        unknown = "".join(f" No call offered the risky tool {x!r}." for x in self.never_offered)
        return f"{self.role}={self.label} {how_often}: {shares}.{unknown}"


def step_uses(report: EvalReport) -> Iterator[StepUse]:
    for role, swap in report.problem.swaps.items():
        at = report.table.roles.index(role)
        for label, plan in swap.candidates.items():
            if isinstance(plan, Escalate | Draft):
                trials = [trial for trial in report.table if trial.combo[at] == label]
                yield from _use(role, label, plan, trials)


def _use(role: str, label: str, plan: Escalate | Draft, trials: list[Trial]) -> Iterator[StepUse]:
    """Yield the candidate's use, or nothing if none of its calls was answered."""
    by_trial = [own for t in trials if (own := [c for c in t.agent_calls if c.roles == (role,)])]
    calls = [call for own in by_trial for call in own]
    first_part = Part.DRAFT if isinstance(plan, Draft) else Part.WHOLE
    first = [call for call in calls if call.part is first_part]
    second = [call for call in calls if call.part is not first_part]
    redone = [call for call in second if call.part is Part.REDO]
    steps = max(_answered(first) - len(redone), 0), _answered(second)
    if not sum(steps):
        return
    spent = [sum(call.known_usd for call in each) for each in (first, second)]
    is_known = sum(spent) > 0 and all(call.cost_usd is not None for call in calls)
    shares = [
        Share(model.name, answered / sum(steps), usd / sum(spent) if is_known else None)
        for model, answered, usd in zip(plan.models, steps, spent, strict=True)
    ]
    about = role, label, len(by_trial), sum(steps), shares
    if isinstance(plan, Escalate):
        escalated = sum(any(call.part is Part.ESCALATED for call in own) for own in by_trial)
        yield StepUse(*about, escalated / len(by_trial), None, ())
    else:
        offered = {tool for call in calls if call.asked for tool in call.asked.tools}
        unknown = [tool for tool in plan.risky if tool not in offered]
        yield StepUse(*about, None, _answered(redone) / sum(steps), unknown)


def _answered(calls: Sequence[Call]) -> int:
    return sum(call.status not in _UNANSWERED for call in calls)
