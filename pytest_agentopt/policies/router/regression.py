"""Ridge regression from a text's tokens and length to several targets, each with its own gaps."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.runtime.policy.router import familiarity, text_key, tokens

_MOST_TOKENS = 12_000
_LENGTH_WEIGHT = 0.2  # Against tokens, whose vector has length 1.
_PENALTIES = (12.0, 2.0)  # For a faint signal in many words, and for a clear one in few.
_MOST_ITERATIONS = 60
_FEWEST_DISTINCT_TEXTS = 20


class Features:
    """A row for each text: its tokens, weighted by rarity, and then its length."""

    def __init__(self, texts: Sequence[str]) -> None:
        found = [tokens(text) for text in texts]
        counts = Counter(token for each in found for token in each)
        common = [(token, n) for token, n in counts.most_common(_MOST_TOKENS) if n > 1]
        self.vocabulary = {token: column for column, (token, _) in enumerate(common)}
        self.rarity = np.array([1 + math.log(len(texts) / n) for _, n in common])
        known = [[token for token in each if token in self.vocabulary] for each in found]
        self.familiarity = np.array(list(map(familiarity, found, known)))

        rows = np.repeat(np.arange(len(texts)), [len(each) for each in known])
        columns = np.array([self.vocabulary[token] for each in known for token in each], dtype=int)
        values = self.rarity[columns]
        values = values / np.sqrt(np.bincount(rows, values**2, minlength=len(texts)))[rows]
        words = sparse.csr_array((values, (rows, columns)), shape=(len(texts), len(common)))

        self.log_lengths = np.log1p([len(text) for text in texts])
        self.length_scale = _LENGTH_WEIGHT / max(float(self.log_lengths.std()), 0.1)
        lengths = sparse.csr_array(self.length_scale * self.log_lengths[:, None])
        self.matrix = sparse.csr_array(sparse.hstack([words, lengths]))


def folds_of(texts: Sequence[str], count: int, seed: int = 0) -> NDArray[np.intp]:
    """Copies of a text share a fold, unless a few texts are all that there is to learn."""
    keys = [text_key(f"{seed}:{text}") for text in texts]
    distinct, places = np.unique(keys, return_inverse=True)
    if len(distinct) < _FEWEST_DISTINCT_TEXTS:
        places = np.argsort(np.argsort(keys, kind="stable"))
    return places % count


class Regression:
    """`targets` has a column for each thing to predict, with NaN where it is unknown."""

    def __init__(self, features: Features, targets: Floats, folds: NDArray[np.intp]) -> None:
        matrix = features.matrix
        columns = targets.shape[1]
        tiled = np.tile(targets, len(_PENALTIES))
        penalties = np.repeat(_PENALTIES, columns)
        tried = np.zeros_like(tiled)
        for fold in np.unique(folds):
            held = folds == fold
            weights, intercept = _solve(matrix[~held], tiled[~held], penalties)
            tried[held] = matrix[held] @ weights + intercept
        errors = np.nansum((tried - tiled) ** 2, axis=0).reshape(len(_PENALTIES), columns)
        best = errors.argmin(axis=0) * columns + np.arange(columns)
        self.unseen: Floats = tried[:, best]  # Each row's prediction by a fit without its fold.
        self.weights, self.intercept = _solve(matrix, targets, penalties[best])


def _solve(matrix: sparse.csr_array, targets: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    """Conjugate gradients on all columns at once, which SciPy's solvers take one at a time."""
    known = np.isfinite(targets)
    counts = np.maximum(known.sum(axis=0), 1)
    transposed = matrix.T.tocsr()

    def mean(values: Floats) -> Floats:
        return np.asarray(np.where(known, values, 0.0).sum(axis=0) / counts)

    def back(values: Floats) -> Floats:
        return np.asarray(transposed @ np.where(known, values - mean(values), 0.0))

    residual = back(targets)
    weights = np.zeros_like(residual)
    direction = residual.copy()
    size = first_size = (residual**2).sum(axis=0)
    for _ in range(_MOST_ITERATIONS):
        if (size <= 1e-5 * first_size + 1e-18).all():
            break
        image = back(matrix @ direction) + penalties * direction
        step = size / np.maximum((direction * image).sum(axis=0), 1e-300)
        weights += step * direction
        residual -= step * image
        size, before = (residual**2).sum(axis=0), size
        direction = residual + size / np.maximum(before, 1e-300) * direction
    return weights, mean(targets - matrix @ weights)
