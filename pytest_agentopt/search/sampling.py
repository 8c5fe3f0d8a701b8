"""Draws samples of a space that leave no candidate out."""

from collections.abc import Collection, Sequence

import numpy as np

from pytest_agentopt.core.problem import Combo, Space


def covering_sample(
    space: Space, combos: Sequence[Combo], count: int, seed: int, besides: Collection[Combo] = ()
) -> list[Combo]:
    """Return `count` of `combos` at random, plus enough others to cover every candidate.

    A candidate of a combo in `besides` counts as covered.
    """
    if len(combos) <= count:
        return list(combos)
    order = np.random.default_rng(seed).permutation(len(combos))
    sample = [combos[index] for index in order[:count]]
    missing = [
        set(labels) - {combo[role] for combo in (*sample, *besides)}
        for role, labels in enumerate(space.candidates.values())
    ]
    for index in order[count:]:
        if not any(missing):
            break
        pairs = list(zip(combos[index], missing, strict=True))
        if any(label in labels for label, labels in pairs):
            sample.append(combos[index])
            for label, labels in pairs:
                labels.discard(label)
    return sample
