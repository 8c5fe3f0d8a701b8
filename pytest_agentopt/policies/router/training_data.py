"""Gathers what a router learns from, a trial table and logged outcomes, into arrays with gaps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import Flags, Floats
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.policies.logged_decisions import LoggedDecision


@dataclass(frozen=True)
class TrainingData:
    """Scores and costs, with a row for each query and a column for each combo. NaN is unknown."""

    roles: tuple[str, ...]
    combos: Sequence[Combo]
    texts: Sequence[str]
    scores: Floats
    costs: Floats
    from_table: Flags  # Whether each row is from the trial table, and not from a log.
    chances: Floats  # In a logged row, the probability that each combo's score would be seen.

    def weights(self, fixed: int, other: int) -> tuple[Floats, Floats]:
        """Return how many queries each score stands for, when these two columns are compared.

        A column's scores from the table have equal weights that add up to the table's size, which
        assumes that its gaps are at random. If at least half of `other`'s scores there are paired
        with one of `fixed`, only the pairs count.

        A logged score has its inverse propensity as its weight. It counts only if both combos had a
        chance of being scored on that query.
        """
        seen = np.isfinite(self.scores[:, [fixed, other]])
        in_table = seen & self.from_table[:, None]
        both = in_table.all(axis=1)
        # Scores on the same datapoints cancel the datapoints' difficulty, so they are preferred.
        if 2 * both.sum() >= in_table[:, 1].sum():
            in_table = np.column_stack([both, both])
        weights = in_table * self.from_table.sum() / np.maximum(in_table.sum(axis=0), 1)
        # Where one of the two had no chance, the logging policy picked the sample, which biases it.
        chances = self.chances[:, [fixed, other]]
        fair = seen & (chances > 0).all(axis=1, keepdims=True)
        weights = weights + np.divide(1, chances, out=np.zeros_like(chances), where=fair)
        return weights[:, 0], weights[:, 1]


def gather(
    table: TrialTable,
    combos: Sequence[Combo],
    prompts: Mapping[str, str],
    logged: Sequence[LoggedDecision] = (),
) -> TrainingData:
    """Return a row for each datapoint in `prompts`, and then one for each logged decision.

    A datapoint's score and cost are means over its repeats. A logged row has no cost.
    """
    shape = (len(prompts) + len(logged), len(combos))
    scores, costs, chances = np.full(shape, np.nan), np.full(shape, np.nan), np.zeros(shape)
    rows = {datapoint: row for row, datapoint in enumerate(prompts)}
    for column, combo in enumerate(combos):
        for datapoint, outcome in table.outcomes(combo).items():
            if datapoint in rows:
                scores[rows[datapoint], column] = outcome.score
                costs[rows[datapoint], column] = outcome.cost_usd
    labels = [frozenset(zip(table.roles, combo, strict=True)) for combo in combos]
    for row, decision in enumerate(logged, start=len(prompts)):
        scores[row] = [decision.scores.get(each, np.nan) for each in labels]
        if len(decision.scores) > 1:  # Someone compared combos here, so no draw hid one of them.
            chances[row] = [each in decision.scores for each in labels]
        else:
            chances[row] = [decision.chances.get(each, 0.0) for each in labels]
    texts = [*prompts.values(), *(decision.text for decision in logged)]
    from_table = np.arange(shape[0]) < len(prompts)
    return TrainingData(table.roles, combos, texts, scores, costs, from_table, chances)
