"""Finds what the calls inside trials show: idle roles, cost by role, and long loops.

The thresholds here are judgements.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pytest_agentopt.core.problem import Combo, Space
from pytest_agentopt.core.statistics import binomial_lower_tail
from pytest_agentopt.core.text import count, percent, usd
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.report.analysis.findings.finding import Finding
from pytest_agentopt.wire.outcome import CallStatus

_RARELY = 0.2  # A role is rarely called if it is in at most this share of a combo's trials.
_FEWEST_FOR_A_CAP = 10  # No cap is suggested from fewer trials than this.
_LEAST_SAVING = 0.05  # A cap has to save at least this share of the cost.
_SAVING_PER_LOSS = 2  # A cap has to save twice the share of cost that it loses of score.


def idle_roles(space: Space, table: TrialTable) -> Iterator[Finding]:
    """Report each role that some combos rarely or never call.

    The test is a one-sided exact binomial test against a role that is called in half of the trials,
    at 5% with a Bonferroni correction for the roles and combos. It treats trials as independent,
    even those of one datapoint. Only trials that ran to their end, with every call's role known,
    are counted.
    """
    roles = [role for role in space.roles if role not in space.params]
    finished: Counter[Combo] = Counter()
    called: dict[str | None, Counter[Combo]] = defaultdict(Counter)
    for trial in table if len(roles) > 1 else ():
        seen = {call.role for call in trial.agent_calls}
        if trial.ran_to_its_end and seen and None not in seen:
            finished[trial.combo] += 1
            for each in seen:
                called[each][trial.combo] += 1
    for role in roles:
        rare = [combo for combo in finished if called[role][combo] <= _RARELY * finished[combo]]
        alpha = 0.05 / len(roles) / max(len(finished), 1)
        cause, idle = _shared_cause(space, rare, list(finished)), rare
        if not cause and len(idle) < len(finished):
            idle = [c for c in rare if binomial_lower_tail(called[role][c], finished[c]) < alpha]
        times, trials = sum(called[role][c] for c in idle), sum(finished[c] for c in idle)
        # A role that is called half the time would look this idle only by rare chance.
        if not idle or binomial_lower_tail(times, trials) >= alpha:
            continue
        if len(idle) == len(finished):
            where = "" if len(idle) == 1 else " under any combo"
        else:
            more = f" and {count(len(idle) - 1, 'more combo')}" if len(idle) > 1 else ""
            where = f" with {cause or space.describe(idle[0]) + more}"
        yield Finding(
            "role_rarely_called",
            f"The {role} is {'rarely' if times else 'never'} called{where}: in {times:,} of "
            f"{count(trials, 'trial')}.",
            {"role": role, "called": times, "trials": trials}
            | {"combos": [space.by_role(combo) for combo in idle]},
        )


def _shared_cause(space: Space, rare: list[Combo], every: list[Combo]) -> str:
    """Name the candidate that all of the `rare` combos have and no other has, if there is one."""
    for index, role in enumerate(space.roles if 1 < len(rare) < len(every) else ()):
        if rare == [combo for combo in every if combo[index] == rare[0][index]]:
            return f"{role}={rare[0][index]}"
    return ""


def cost_by_role(trials: Sequence[Trial]) -> Iterator[Finding]:
    """Split the mean cost of a trial among the roles, if every trial's cost is known."""
    if not trials or any(trial.cost_usd is None for trial in trials):
        return
    by_role: dict[str, float] = defaultdict(float)
    for call in (call for trial in trials for call in trial.agent_calls):
        if call.role is not None:
            by_role[call.role] += (call.cost_usd or 0.0) / len(trials)
    total = sum(trial.cost_usd or 0.0 for trial in trials) / len(trials)
    rest = total - sum(by_role.values())
    shares = sorted(by_role.items(), key=lambda item: -item[1])
    if rest > total * 0.001:
        shares.append(("no known role", rest))
    if len(shares) > 1 and total:
        parts = [f"{role} {usd(cost)} ({percent(cost / total, 0)})" for role, cost in shares]
        yield Finding(
            "cost_per_role",
            f"Cost per role: {', '.join(parts)}.",
            {"cost_usd": dict(by_role), "other_usd": max(rest, 0.0)},
        )


def call_cap(trials: Sequence[Trial]) -> Iterator[Finding]:
    """Report the cap on calls that would best have traded score for cost in these trials.

    A trial that passes the cap stops there and scores 0, as under `max_trial_calls`. The cap is
    picked and judged on the same trials, so its gain is optimistic.
    """
    if len(trials) < _FEWEST_FOR_A_CAP or any(trial.cost_usd is None for trial in trials):
        return
    costs = [
        [call.cost_usd or 0.0 for call in trial.agent_calls if call.status != CallStatus.FAILED]
        for trial in trials
    ]
    total = sum(trial.cost_usd or 0.0 for trial in trials)
    score = sum(trial.score or 0.0 for trial in trials)
    caps = []
    for cap in sorted({len(each) for each in costs if each}) if total and score else ():
        cut = [index for index, each in enumerate(costs) if len(each) > cap]
        saving = sum(sum(costs[index][cap:]) for index in cut) / total
        lost = sum(trials[index].score or 0.0 for index in cut)
        if saving >= _LEAST_SAVING and (gain := saving - _SAVING_PER_LOSS * lost / score) > 0:
            caps.append((gain, cap, saving, lost / len(trials), len(cut)))
    if caps:
        _, cap, saving, loss, stopped = max(caps)
        yield Finding(
            "call_cap",
            f"A cap of {count(cap, 'call')} per trial would have saved {percent(saving, 0)} of the "
            f"cost and lost {loss * 100:.1f} points, by stopping {stopped:,} of "
            f"{count(len(trials), 'trial')}.",
            {"calls": cap, "saving": saving, "score_change": -loss, "stopped": stopped},
        )
