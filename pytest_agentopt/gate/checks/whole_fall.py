"""Sets a run against the scores at which its combo was chosen, and not only against the baseline.

Each of several pull requests may lose too little to tell from noise, and each may be rebased.
"""

from collections.abc import Container

import numpy as np

from pytest_agentopt.core.objective import ROUNDING
from pytest_agentopt.gate.pairing import Pairing
from pytest_agentopt.gate.statistics.selection_bias import allow_for, near_rivals
from pytest_agentopt.gate.statistics.significance import p_value
from pytest_agentopt.gate.verdict import Fall

SHARE_OF_ALPHA = 0.25


def whole_fall(
    pairing: Pairing, most: float | None, alpha: float, without: Container[str] = ()
) -> Fall | None:
    """Return None if no rebase has changed a score, as the baseline then tells it all."""
    baseline, column = pairing.baseline, pairing.column(lambda sample: sample.score)
    column = column.part([at for at, key in enumerate(column.ids) if key not in without])
    if not baseline.chosen_scores.keys() & column.ids:
        return None
    chosen = np.array(list(map(baseline.chosen_scores.get, column.ids, column.before.tolist())))
    drops = chosen - column.after
    rivals = near_rivals(baseline.chosen_rivals.get("score", {}), drops)
    is_significant = allow_for(rivals, p_value(drops, of_scores=True)) <= SHARE_OF_ALPHA * alpha
    is_past_limit = most is not None and drops.mean() > most + ROUNDING
    return Fall(float(chosen.mean()), float(column.after.mean()), is_significant and is_past_limit)
