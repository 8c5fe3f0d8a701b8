"""Tells when an outage or a failing judge, and not the combos, may have decided a search."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from statistics import fmean

from pytest_agentopt.core.objective import Objective, Standing
from pytest_agentopt.core.problem import Combo, Problem, Space
from pytest_agentopt.core.statistics import known_mean, p95, score_interval
from pytest_agentopt.core.trial import MOST_SPOILT, End, Trial
from pytest_agentopt.core.trial_table import TrialTable, cell_means
from pytest_agentopt.rounds.not_called import why_not_called


def why_unsupported(problem: Problem, table: TrialTable, winner: Standing) -> tuple[str, str]:
    """Return why the winner cannot stand, and why another combo may be better.

    Each is "" if there is no such reason, which is the usual case.
    """
    space = problem.space
    if flaw := why_not_called(problem, table) or _why_ungraded(table, winner.combo, space):
        return flaw, ""
    return "", _why_a_rival_is_open(table, winner, problem.objective, space)


def _why_ungraded(table: TrialTable, winner: Combo, space: Space) -> str:
    """Return why there is no verdict if too many of the winner's trials are ungraded, or ""."""
    trials = table.trials_of(winner)
    ungraded = [trial for trial in trials if trial.end is End.UNGRADED]
    if len(ungraded) <= MOST_SPOILT * len(trials):
        return ""
    return (
        f"{space.describe(winner)} leads, but {account_of_lost(ungraded, len(trials))}, which is "
        "too many for a verdict."
    )


def _why_a_rival_is_open(
    table: TrialTable, winner: Standing, objective: Objective, space: Space
) -> str:
    """Return which combo could have won had its many lost trials gone well, or ""."""
    winners_scores = {id_: each.score or 0.0 for id_, each in table.outcomes(winner.combo).items()}
    failing_anyway = {t.datapoint for t in table.trials_of(winner.combo) if t.failed_alone}
    for combo in table.combos:
        trials = [trial for trial in table.trials_of(combo) if trial.end is not End.SKIPPED]
        lost = _lost(trials, failing_anyway)
        if combo == winner.combo or len(lost) <= MOST_SPOILT * len(trials):
            continue
        hope = _at_best(trials, lost, winner, winners_scores)
        if objective.choose([winner, hope]) is hope:
            return (
                f"{space.describe(combo)} may be better, but {account_of_lost(lost, len(trials))}."
            )
    return ""


def _lost(trials: Sequence[Trial], failing_anyway: Set[str]) -> list[Trial]:
    """Return the trials that say nothing of their combo.

    If one datapoint keeps failing while the provider answers others, the request is at fault. If
    several do, and they do not fail for the winner, the cause may be a provider's limit on large
    requests, so those count as lost.
    """
    alone = {trial.datapoint for trial in trials if trial.failed_alone} - failing_anyway
    excused = alone if len(alone) > 1 else set()
    return [t for t in trials if t.is_unmeasured or (t.failed_alone and t.datapoint in excused)]


def _at_best(
    trials: Sequence[Trial],
    lost: Sequence[Trial],
    winner: Standing,
    winners_scores: Mapping[str, float],
) -> Standing:
    """Return an optimistic standing for a combo, some of whose trials were lost.

    Each lost score is imputed as the upper end of the 95% Agresti-Coull interval of its other
    scores. This is a sensitivity analysis, and not the worst case. A combo with no other score is
    given the best possible standing.
    """
    combo, unknown = trials[0].combo, set(map(id, lost))
    sound = [trial for trial in trials if trial.score is not None and id(trial) not in unknown]
    if not sound:
        return Standing(combo, 1.0, 0.0, 0.0, 0.0)
    scores = [trial.score or 0.0 for trial in sound]
    _, hoped = score_interval(scores, fmean(scores)) or (0.0, 1.0)
    # It is paired with the winner, because the few datapoints that it met may have been easy.
    gap = fmean(
        (hoped if id(trial) in unknown or trial.score is None else trial.score)
        - winners_scores.get(trial.datapoint, winner.score)
        for trial in trials
    )
    means = cell_means(sound)
    cost = means.cost_range.low if means.cost_range else None
    times = [trial.latency_s for trial in sound if trial.latency_s is not None]
    slow = p95(times) if times else None
    return Standing(combo, min(winner.score + gap, 1.0), cost, known_mean(times), slow)


def account_of_lost(lost: Sequence[Trial], among: int) -> str:
    """Return a clause that says how many of `among` trials were lost, and the commonest cause."""
    kinds = {"ungraded" if t.end is End.UNGRADED else "failed by the provider" for t in lost}
    cause = Counter(trial.cause for trial in lost).most_common(1)[0][0]
    return f"{len(lost):,} of its {among:,} trials were {' or '.join(sorted(kinds))} ({cause})"
