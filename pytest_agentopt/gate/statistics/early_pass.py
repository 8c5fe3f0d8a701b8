"""Rules out a drop in score before every datapoint has run, however often it is asked.

It bets, on each datapoint in turn, that its drop is less than the rest would need to average if the
whole dataset had lost `drop`. If it had, the bets are fair at best, and by Ville's inequality the
stake ever grows 1/alpha times with a chance of at most alpha.
"""

import math
from collections.abc import Sequence

_FIRST_GUESS = 0.1  # Of the mean square of a datapoint's drop, worth so many datapoints:
_GUESS_WEIGHT = 10
_MOST_AT_RISK = 0.8


def rules_out(
    drop: float, alpha: float, chosen: Sequence[float], drawn: Sequence[float], total: int
) -> bool:
    """Takes datapoints' drops: of those that were run first by choice, then of those drawn."""
    lost, left = math.fsum(chosen), total - len(chosen)
    squares, log_stake = _FIRST_GUESS * _GUESS_WEIGHT, 0.0
    for seen, each in enumerate(drawn):
        needed = (drop * total - lost) / (left - seen)
        if needed >= 1:
            return True
        if needed > 0:
            best = needed / (squares / (seen + _GUESS_WEIGHT) + needed**2)  # If nothing changed.
            log_stake += math.log1p(min(best, _MOST_AT_RISK / (1 - needed)) * (needed - each))
        lost, squares = lost + each, squares + each**2
    return log_stake >= -math.log(alpha)
