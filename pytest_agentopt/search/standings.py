"""Puts rows of unequal length on one footing, so that luck on a few datapoints cannot win."""

from collections.abc import Sequence
from math import sqrt

from pytest_agentopt.core.objective import Standing
from pytest_agentopt.core.statistics import THIN
from pytest_agentopt.search.evidence import Row

CAUTIOUS = -1.64
HOPEFUL = 1.0


def paired_standings(rows: Sequence[Row], lean: float = CAUTIOUS) -> list[Standing]:
    """Each row's means, with its score carried over to the datapoints of the fullest row.

    The score of a shorter row is moved by `lean` standard errors of what it has not seen.
    """
    if not rows:
        return []
    enough = THIN * max(len(row.scored) for row in rows)
    full = [row for row in rows if len(row.scored) >= enough]
    reference = max(full, key=lambda row: (len(row), row.score))
    return [
        row.standing()
        if len(row.scored) >= enough and len(row) >= len(reference)
        else row.standing()._replace(score=_carried_over(row, reference, lean))
        for row in rows
    ]


def _carried_over(row: Row, reference: Row, lean: float) -> float:
    pairs = [
        (seen.score or 0.0, reference.scored[place].score or 0.0)
        for place, seen in row.scored.items()
        if place in reference.scored
    ]
    shared, unseen = len(pairs), len(reference.scored) - len(pairs)
    if not unseen or not row.score_sum:
        return row.score
    if pairs:
        gap = sum(own - other for own, other in pairs) / shared
        squares = sum((own - other - gap) ** 2 for own, other in pairs)
        rest = (reference.score_sum - sum(other for _, other in pairs)) / unseen + gap
    else:
        shared, squares, rest = len(row.scored), len(row.scored) / 4, row.score
    # The added half keeps a short run of agreement from passing for certainty.
    error = sqrt((squares + 0.5) / shared * (1 / shared + 1 / unseen))
    rest = _clipped(_clipped(rest) + lean * error)
    return (row.score_sum + unseen * rest) / (len(row.scored) + unseen)


def _clipped(score: float) -> float:
    return min(max(score, 0.0), 1.0)
