"""Estimates a mean loss from a grader's verdicts on all datapoints and people's labels on a few.

This is prediction-powered inference with power tuning, which is survey sampling's regression
estimator. The labelled datapoints must be a simple random sample of those that need labels. The
grader may be as biased as it likes: a poor one only gets less weight.

The textbook interval is too narrow with few labels, since they often all agree with the grader by
chance. Three repairs widen it: Student's t, a padded variance, and a floor for disagreements that
were never seen. benchmarks/labels.py measures the coverage on real labels.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from pytest_agentopt.core.statistics import Flags, Floats, t_quantile

FEWEST_PAIRS = 3  # Fitting the mean and the grader's weight leaves no freedom with fewer.
# This is added to the residuals' sum of squares, as if half a datapoint had differed by 1. It is
# half of Agresti and Min's padding for paired proportions, because the floor does the rest.
_PADDING = 0.5
_RIDGE = 1.0  # This shrinks the grader's weight by one datapoint's worth. It is a judgement.


class LossEstimate(NamedTuple):
    """A mean loss over tasks like the datapoints, with what is needed to bound it."""

    mean: float
    error: float  # The standard error.
    freedom: int
    pairs: int  # The number of labelled datapoints.
    unlabelled: float  # This share of the datapoints needs labels and has none.

    def margin(self, risk: float) -> float:
        """Return how far the truth may be from `mean` on one side, at this risk.

        It is at least the Clopper-Pearson bound on the share of the unlabelled datapoints that
        could be wholly misjudged, though none of the labelled ones was.
        """
        unseen = self.unlabelled * (1 - float(risk ** (1 / self.pairs)))
        return max(t_quantile(self.freedom, 1 - risk) * self.error, unseen)


def estimate(by_grader: Floats, by_people: Floats, is_open: Flags) -> LossEstimate:
    """Estimate the mean of `by_people`, which is NaN on the datapoints that have no labels.

    Where a datapoint is not `is_open`, its value is known without labels. The variance is that of
    two-phase sampling: the dataset is drawn from production, and the labels from the open part.
    """
    labelled, known = is_open & ~np.isnan(by_people), by_people[~is_open]
    size, opens, pairs = len(by_grader), int(is_open.sum()), int(labelled.sum())
    graded, truth = by_grader[labelled], by_people[labelled]
    centred = graded - graded.mean()
    weight = float(np.clip(centred @ truth / (centred @ centred + _RIDGE), 0, 1))
    residuals = truth - weight * graded
    freedom = pairs - 1 - (weight > 0)
    residual_variance = (pairs * float(residuals.var()) + _PADDING) / freedom

    share = opens / size
    open_mean = float(residuals.mean() + weight * by_grader[is_open].mean())
    mean = share * open_mean + float(known.sum()) / size
    open_variance = residual_variance + weight**2 * float(by_grader[is_open].var())
    spread = share * (open_variance + (open_mean - mean) ** 2) + ((known - mean) ** 2).sum() / size
    variance = spread / size + share**2 * residual_variance * (1 / pairs - 1 / opens)
    return LossEstimate(mean, sqrt(variance), freedom, pairs, (opens - pairs) / size)
