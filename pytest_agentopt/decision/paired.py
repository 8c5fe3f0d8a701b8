"""Pairs one eval's results for two choices, on the datapoints that both ran."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np

from pytest_agentopt.core.objective import Objective
from pytest_agentopt.core.problem import Problem
from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.core.trial_table import cell_means
from pytest_agentopt.decision.label_pairs import Correction, OutputPair, correction, output_pairs

_UNKNOWN_COST = (0.0, math.inf)


class Results:
    """A choice's means on each datapoint, over all of the run's trials that are evidence of it.

    Trials are fresh if the search could not pick by them: held-out ones, and the gate's samples.
    """

    def __init__(self, trials: Iterable[Trial], held_out: Container[str]) -> None:
        cells: defaultdict[str, list[Trial]] = defaultdict(list)
        for trial in trials:
            if trial.is_evidence:
                cells[trial.datapoint].append(trial)
        self.trials = [trial for own in cells.values() for trial in own]
        self.outcomes = {id_: cell_means(own) for id_, own in cells.items()}
        self.grading_usd = fmean([x.grading_usd for own in cells.values() for x in own] or [0.0])
        fresh = {id_: [x for x in cells[id_] if x.is_extra or id_ in held_out] for id_ in cells}
        self.fresh_scores = {id_: cell_means(own).score or 0.0 for id_, own in fresh.items() if own}


@dataclass(frozen=True)
class Paired:
    """The results of a new choice beside those of the old one that it is compared with.

    Each array has one entry for each of `ids`, unless its comment says otherwise.
    """

    ids: Sequence[str]
    old_scores: Floats
    losses: Floats  # The old score less the new one.
    old_costs: Floats  # In these two, an entry is the least and the most that the cost can be.
    new_costs: Floats
    penalties: Floats  # How much more the objective's weights take off the new choice's score.
    fresh_scores: Floats  # These two are only for the datapoints that have a fresh trial.
    fresh_losses: Floats
    rerun_usd: float | None  # What running both on one more datapoint would cost.
    is_same: bool  # Both choices are one and the same in this eval.
    by_labels: Correction | None = None
    by_a_judge: bool = False  # Whether a model graded the new choice.
    # This lists the pairs of outputs. It is a function because most callers never need them.
    output_pairs: Callable[[], list[OutputPair]] = list

    @property
    def mean_loss(self) -> float:
        """Return the best estimate of the mean loss, which labels correct if there are any."""
        return self.by_labels.loss.mean if self.by_labels else float(self.losses.mean())

    @property
    def mean_net_loss(self) -> float:
        return self.mean_loss + float(self.penalties.mean())

    @property
    def net_losses(self) -> Floats:
        """Return the losses of score, plus what the objective's weights charge."""
        return self.losses + self.penalties

    @property
    def worst_net_loss(self) -> float:
        """Return the largest net loss that a datapoint is assumed to be able to have.

        It is the loss of the whole score plus the mean penalty, or the largest seen if that is
        more.
        """
        return max(1 + float(self.penalties.mean()), float(self.net_losses.max()))


def pair(old: Results, new: Results, problem: Problem) -> Paired | None:
    """Pair two choices' results by datapoint, or return None if none has a result from both."""
    if not (ids := sorted(old.outcomes.keys() & new.outcomes.keys())):
        return None
    old_scores, new_scores = (np.array([x.outcomes[id_].score for id_ in ids]) for x in (old, new))
    old_costs, new_costs = (
        np.array([x.outcomes[id_].cost_range or _UNKNOWN_COST for id_ in ids]) for x in (old, new)
    )
    fresh = [at for at, id_ in enumerate(ids) if id_ in new.fresh_scores]
    fresh_scores = np.array([new.fresh_scores[ids[at]] for at in fresh])
    both_usd = float((old_costs + new_costs)[:, 1].mean()) + old.grading_usd + new.grading_usd
    outputs = partial(output_pairs, problem, old.trials, new.trials)
    return Paired(
        ids,
        old_scores,
        old_scores - new_scores,
        old_costs,
        new_costs,
        _penalties(old, new, ids, problem.objective),
        fresh_scores,
        old_scores[fresh] - fresh_scores,
        both_usd * problem.repeats if both_usd < math.inf else None,
        old is new,
        correction(outputs(), problem.human_labels) if problem.human_labels else None,
        any(trial.graded and trial.graded.by_a_judge for trial in new.trials),
        outputs,
    )


def _penalties(old: Results, new: Results, ids: Sequence[str], objective: Objective) -> Floats:
    """Return how much more the weights on cost and latency charge the new choice, by datapoint.

    A tolerance is a promise about the score alone, so the weights count only without one. Where a
    weighted amount is unknown, the penalty is 0.
    """
    if objective.tolerance or not objective.weighted:
        return np.zeros(len(ids))
    before, after = (
        np.array([objective.utility(0.0, *x.outcomes[id_][1:3]) for id_ in ids], dtype=float)
        for x in (old, new)
    )
    return np.asarray(np.nan_to_num(before - after))
