"""Two tail probabilities. SciPy has them, but importing it would slow every search's end."""

from math import exp, lgamma, log


def at_most_by_coin(heads: int, tosses: int) -> float:
    """The chance of so few heads, or fewer, from a fair coin."""
    every = lgamma(tosses + 1) - tosses * log(2)
    return sum(exp(every - lgamma(k + 1) - lgamma(tosses - k + 1)) for k in range(heads + 1))


def at_least_by_luck(events: int, expected: float) -> float:
    """The chance of so many rare, independent events, or more: Poisson's tail."""
    if not expected:
        return float(not events)
    return 1 - sum(exp(k * log(expected) - expected - lgamma(k + 1)) for k in range(events))
