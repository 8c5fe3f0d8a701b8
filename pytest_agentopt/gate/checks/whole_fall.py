"""Compares a run with the scores at which its combo was chosen, and not only with the baseline.

Each of several pull requests may lose too little to tell from noise, and each may be rebased. This
check catches the sum of those losses.
"""

from collections.abc import Container

import numpy as np

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.gate.pairing import Pairing
from pytest_agentopt.gate.statistics.selection_bias import allow_for, near_rivals
from pytest_agentopt.gate.statistics.significance import p_value
from pytest_agentopt.gate.verdict import Fall

# The test's level, as a share of the eval's alpha. It is set by hand, and comes on top of the
# shares in `gate.changes`, because this test seldom fires where the test of the score does not.
SHARE_OF_ALPHA = 0.25


def whole_fall(
    pairing: Pairing, most: float | None, alpha: float, without: Container[str] = ()
) -> Fall | None:
    """Return the fall in score since the combo was chosen, leaving out the ids in `without`.

    The fall is a regression if its mean is over `most` and the paired sign-flip test finds it
    significant, after the correction for the winner's curse. Return None if no rebase has changed a
    score, since the comparison with the baseline then says it all.
    """
    baseline, column = pairing.baseline, pairing.column(lambda sample: sample.score)
    column = column.part([at for at, key in enumerate(column.ids) if key not in without])
    if pairing.has_another_grader or not baseline.chosen_scores.keys() & column.ids:
        return None
    chosen = np.array(list(map(baseline.chosen_scores.get, column.ids, column.before.tolist())))
    drops = chosen - column.after
    rivals = near_rivals(baseline.chosen_rivals.get("score", {}), drops)
    is_significant = allow_for(rivals, p_value(drops, of_scores=True)) <= SHARE_OF_ALPHA * alpha
    is_past_limit = most is not None and drops.mean() > most + ROUNDING
    return Fall(float(chosen.mean()), float(column.after.mean()), is_significant and is_past_limit)
