"""Rules out a drop in score before every datapoint has run, however often it is asked.

This is a sequential test by betting, for the mean of a finite population that is sampled without
replacement. It assumes that the datapoints are drawn in a random order, and that no drop is over 1.
The null hypothesis is that a whole run would show a mean drop of `drop` or more.

The test bets that each datapoint's drop is less than what the remaining ones would have to average
under the null. Under the null, its wealth is a nonnegative supermartingale. So by Ville's
inequality, the chance that the wealth ever grows 1/alpha times is at most alpha.
"""

import math
from collections.abc import Sequence

# These three are set by hand. They only size the bets, so they change the power and not the level.
# The first is a prior for the mean square of a datapoint's drop.
_PRIOR_MEAN_SQUARE = 0.1
_PRIOR_WEIGHT = 10  # The prior counts as this many datapoints.
_MOST_AT_RISK = 0.8  # The largest share of the wealth that one bet can lose.


def rules_out(
    drop: float, alpha: float, chosen: Sequence[float], drawn: Sequence[float], total: int
) -> bool:
    """Return whether a mean drop of `drop` over all `total` datapoints is rejected at `alpha`.

    `chosen` has the drops of the datapoints that were run first on purpose. They are no random
    sample, so they count towards the total but get no bet. `drawn` has the drops of the others, in
    the order in which they were drawn.
    """
    lost, left = math.fsum(chosen), total - len(chosen)
    squares, log_wealth = _PRIOR_MEAN_SQUARE * _PRIOR_WEIGHT, 0.0
    for seen, each in enumerate(drawn):
        needed = (drop * total - lost) / (left - seen)
        if needed >= 1:
            return True
        if needed > 0:
            # This approximates the Kelly bet for the case in which the true mean drop is 0.
            kelly = needed / (squares / (seen + _PRIOR_WEIGHT) + needed**2)
            log_wealth += math.log1p(min(kelly, _MOST_AT_RISK / (1 - needed)) * (needed - each))
        lost, squares = lost + each, squares + each**2
    return log_wealth >= -math.log(alpha)
