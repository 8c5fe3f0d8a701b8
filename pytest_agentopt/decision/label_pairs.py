"""Pairs two choices' outputs by datapoint, and works out what people's labels say of them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pytest_agentopt.core.flakiness import PASSING_GRADE
from pytest_agentopt.core.problem import Problem
from pytest_agentopt.core.trial import MOST_SPOILT, End, Trial
from pytest_agentopt.decision.prediction_powered import FEWEST_PAIRS, LossEstimate, estimate
from pytest_agentopt.grading.labels import ToLabel
from pytest_agentopt.search.evidence import seeded_order

# If some labels are of other outputs, so few pairs could all be there by the outputs' likeness.
_FEWEST_PAIRS_BESIDE_OTHERS = 10


class Scored(NamedTuple):
    """A trial's score, and its output. That is None if a label could not change the score."""

    score: float
    output: ToLabel | None


class OutputPair(NamedTuple):
    """What the old choice and the new one did on one datapoint."""

    datapoint: str
    old: Scored
    new: Scored

    @property
    def to_label(self) -> list[ToLabel]:
        """Return the outputs that need labels. Two that are the same differ by 0 without any."""
        if self.old.output == self.new.output:
            return []
        return [each.output for each in (self.old, self.new) if each.output]

    def loss(self, labels: Mapping[str, bool] | None = None) -> float:
        """Return the old score less the new one, by the labels if given, or else by the grader."""
        if self.old.output and self.old.output == self.new.output:
            return 0.0
        old, new = (
            float(labels[each.output.id]) if labels and each.output else each.score
            for each in (self.old, self.new)
        )
        return old - new


class Correction(NamedTuple):
    """The loss of score as people's labels correct it."""

    labels: int
    agreement: float  # This share of those labels agrees with the grader.
    loss: LossEstimate

    @property
    def score_change(self) -> float:
        return 0.0 - self.loss.mean

    @property
    def score_interval(self) -> tuple[float, float]:
        """Return the 95% interval of `score_change`."""
        margin = self.loss.margin(0.025)
        return max(self.score_change - margin, -1.0), min(self.score_change + margin, 1.0)


def output_pairs(problem: Problem, old: Iterable[Trial], new: Iterable[Trial]) -> list[OutputPair]:
    """Return a pair for each datapoint that both ran, from the first trial of each."""
    sides = [{x.datapoint: x for x in sorted(side, key=lambda x: -x.repeat)} for side in (old, new)]
    has_grades = any(trial.graded for side in sides for trial in side.values())
    prompts = {each.id: each.prompt or "" for each in problem.datapoints}

    def scored(trial: Trial) -> Scored:
        texts = None
        # A crash, or an assert before the grade, is a failure whatever the output says.
        if trial.end in (End.PASSED, End.WRONG):
            if trial.graded:
                texts = trial.graded.input, trial.graded.output
            elif trial.output and not has_grades:
                texts = prompts[trial.datapoint], trial.output
        return Scored(trial.score or 0.0, texts and ToLabel(problem.name, trial.datapoint, *texts))

    shared = sorted(sides[0].keys() & sides[1].keys())
    return [OutputPair(id_, scored(sides[0][id_]), scored(sides[1][id_])) for id_ in shared]


def correction(
    pairs: Sequence[OutputPair], labels: Mapping[str, Mapping[str, bool]]
) -> Correction | None:
    """Return the corrected loss, or None if too few pairs have their labels."""
    labelled = _fair_sample(pairs, labels)
    if len(labelled) < FEWEST_PAIRS:
        return None
    by_people = np.array(
        [
            x.loss(labels[x.datapoint])
            if x.datapoint in labelled
            else np.nan
            if x.to_label
            else x.loss()
            for x in pairs
        ]
    )
    agrees = [
        (side.score >= PASSING_GRADE) == labels[each.datapoint][side.output.id]
        for each in pairs
        for side in (each.old, each.new)
        if side.output and each.datapoint in labelled
    ]
    is_open = np.array([bool(each.to_label) for each in pairs])
    loss = estimate(np.array([each.loss() for each in pairs]), by_people, is_open)
    return Correction(len(agrees), sum(agrees) / len(agrees), loss)


def _fair_sample(pairs: Sequence[OutputPair], labels: Mapping[str, Mapping[str, bool]]) -> set[str]:
    """Return the datapoints with labelled pairs, as far as they are a random sample.

    Labels that were drawn for other outputs fit these only where the outputs happen to be the same,
    which is mostly on easy datapoints. So the labelled datapoints are taken in the order in which
    `agentopt label` fills such gaps, as far as at most `MOST_SPOILT` of them have one.
    """
    wanted = {x.datapoint: {y.id for y in x.to_label} for x in pairs if x.datapoint in labels}
    complete: list[str] = []
    gaps = usable = 0
    for id_ in seeded_order([id_ for id_ in wanted if wanted[id_]], 0):
        if wanted[id_] <= labels[id_].keys():
            complete.append(id_)
            if gaps <= MOST_SPOILT * (gaps + len(complete)):
                usable = len(complete)
        elif labels[id_].keys() - wanted[id_]:
            gaps += 1
    return set() if gaps and usable < _FEWEST_PAIRS_BESIDE_OTHERS else set(complete[:usable])
