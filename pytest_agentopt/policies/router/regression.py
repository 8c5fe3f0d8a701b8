"""Predicts several targets from a text's tokens and length, by ridge regression."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.runtime.policy.router import familiarity, text_key, tokens

# These constants are set by hand.
_MOST_TOKENS = 12_000
_LENGTH_WEIGHT = 0.2  # The length feature's standard deviation. The tokens' vector has norm 1.
# The first ridge penalty suits a faint signal in many words, and the second a clear one in few.
_PENALTIES = (12.0, 2.0)
_MOST_ITERATIONS = 60
_FEWEST_DISTINCT_TEXTS = 20


class Features:
    """The design matrix, with a row for each text.

    A row holds binary TF-IDF weights scaled to norm 1, where idf = 1 + ln(texts / texts with the
    token), and then the scaled log of the text's length. The vocabulary is the commonest tokens
    that occur in two texts or more. It comes from all the texts, but from no score.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        found = [tokens(text) for text in texts]
        counts = Counter(token for each in found for token in each)
        common = [(token, n) for token, n in counts.most_common(_MOST_TOKENS) if n > 1]
        self.vocabulary = {token: column for column, (token, _) in enumerate(common)}
        self.idf = np.array([1 + math.log(len(texts) / n) for _, n in common])
        known = [[token for token in each if token in self.vocabulary] for each in found]
        self.familiarity = np.array(list(map(familiarity, found, known)))

        rows = np.repeat(np.arange(len(texts)), [len(each) for each in known])
        columns = np.array([self.vocabulary[token] for each in known for token in each], dtype=int)
        values = self.idf[columns]
        values = values / np.sqrt(np.bincount(rows, values**2, minlength=len(texts)))[rows]
        words = sparse.csr_array((values, (rows, columns)), shape=(len(texts), len(common)))

        self.log_lengths = np.log1p([len(text) for text in texts])
        self.length_scale = _LENGTH_WEIGHT / max(float(self.log_lengths.std()), 0.1)
        lengths = sparse.csr_array(self.length_scale * self.log_lengths[:, None])
        self.matrix = sparse.csr_array(sparse.hstack([words, lengths]))


def folds_of(texts: Sequence[str], count: int, seed: int = 0) -> NDArray[np.intp]:
    """Return each text's fold, from 0 to `count` - 1, in an order given by a seeded hash.

    This is grouped K-fold: copies of a text share a fold, so that none is predicted from its own
    copy. With under `_FEWEST_DISTINCT_TEXTS`, the texts are taken to be all that production will
    send, and their copies are spread over the folds.
    """
    keys = [text_key(f"{seed}:{text}") for text in texts]
    distinct, places = np.unique(keys, return_inverse=True)
    if len(distinct) < _FEWEST_DISTINCT_TEXTS:
        places = np.argsort(np.argsort(keys, kind="stable"))
    return places % count


class Regression:
    """A ridge regression for each column of `targets`, on the rows where that column is not NaN.

    The intercept is not penalised. Each column gets the penalty with the least cross-validated
    squared error. `out_of_fold` has each row's prediction by a fit without its fold. It is slightly
    optimistic, because the same folds chose the penalty. `weights` and `intercept` are from a fit
    on all rows.
    """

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
        self.out_of_fold: Floats = tried[:, best]
        self.weights, self.intercept = _solve(matrix, targets, penalties[best])


def _solve(matrix: sparse.csr_array, targets: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    """Return the ridge weights and the intercept for each column of `targets`.

    This solves (X'X + penalty I) w = X'y by conjugate gradients, with X and y centred on the
    column's known rows. It stops when every squared residual norm is 1e-5 of its first, or after
    `_MOST_ITERATIONS`. It is written out because SciPy's solvers take one column at a time.
    """
    known = np.isfinite(targets)
    counts = np.maximum(known.sum(axis=0), 1)
    transposed = matrix.T.tocsr()

    def mean(values: Floats) -> Floats:
        return np.asarray(np.where(known, values, 0.0).sum(axis=0) / counts)

    def project(values: Floats) -> Floats:
        """Return X' times the values, centred and with unknown rows left out."""
        return np.asarray(transposed @ np.where(known, values - mean(values), 0.0))

    residual = project(targets)
    weights = np.zeros_like(residual)
    direction = residual.copy()
    squared_norm = first_norm = (residual**2).sum(axis=0)
    for _ in range(_MOST_ITERATIONS):
        if (squared_norm <= 1e-5 * first_norm + 1e-18).all():
            break
        image = project(matrix @ direction) + penalties * direction
        step = squared_norm / np.maximum((direction * image).sum(axis=0), 1e-300)
        weights += step * direction
        residual -= step * image
        squared_norm, before = (residual**2).sum(axis=0), squared_norm
        direction = residual + squared_norm / np.maximum(before, 1e-300) * direction
    return weights, mean(targets - matrix @ weights)
