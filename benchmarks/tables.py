"""Generated tables. The target is a random sum of Gaussian bumps, each on one to three columns."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

N_BUMPS = 24
N_INFORMATIVE = 30


class Sample(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray


def numbers(n_rows, n_columns, rng):
    """A float32 array in which every fourth column has a long tail."""
    X = rng.standard_normal((n_rows, n_columns), np.float32)
    causes = X[:, :N_INFORMATIVE].copy()
    X[:, 3::4] = np.sinh(2 * X[:, 3::4])
    return X, causes


def flags(n_rows, n_columns, rng):
    """Twelve numeric columns, then one category written as columns of 0 and 1."""
    measured, causes = numbers(n_rows, 12, rng)
    codes, causes[:, 0] = _draw_category(n_rows, n_columns - 12, rng)
    return np.hstack([measured, np.eye(n_columns - 12, dtype=np.float32)[codes]]), causes


def categories(n_rows, n_columns, rng):
    """A pandas frame: half numbers with gaps, half categories of 4 to 240 levels."""
    X, causes = numbers(n_rows, n_columns, rng)
    X[rng.random(X.shape, np.float32) < 0.03] = np.nan
    frame = named(X)
    for position, n_levels in enumerate(np.geomspace(4, 240, n_columns // 2).astype(int)):
        codes, causes[:, position] = _draw_category(n_rows, n_levels, rng)
        levels = [f"level {code}" for code in range(n_levels)]
        frame[frame.columns[position]] = pd.Categorical.from_codes(codes, levels)
    return frame, causes


def words(n_rows, n_columns, rng):
    """A CSR matrix like TF-IDF: 30 words a row, drawn by Zipf's law."""
    drawn = (n_columns ** rng.random((n_rows, 30))).astype(np.int32).ravel() - 1
    rows = np.arange(n_rows, dtype=np.int32).repeat(30)
    weights = rng.exponential(size=len(drawn)).astype(np.float32)
    X = scipy.sparse.csr_matrix((weights, (rows, drawn)), (n_rows, n_columns))
    return X, 2 * np.sqrt(X[:, :N_INFORMATIVE].toarray()) - 1


@dataclass(frozen=True)
class Shape:
    rows: int
    columns: int = 20
    classes: int = 2  # 0 for a numeric target
    features: Any = numbers

    def scaled(self, factor):
        return replace(self, rows=round(self.rows * factor))

    def draw(self, seed):
        """`rows` training rows, and a fifth as many test rows but at least 10,000."""
        rng = np.random.default_rng(seed)
        n_test = max(self.rows // 5, 10_000)
        X, causes = self.features(self.rows + n_test, self.columns, rng)
        y = _draw_target(causes, self.classes, rng)
        return Sample(X[: self.rows], y[: self.rows], X[self.rows :], y[self.rows :])


def named(X):
    return pd.DataFrame(X, columns=[f"c{position}" for position in range(X.shape[1])])


def _draw_category(n_rows, n_levels, rng):
    """Codes of unequal frequency, and the effect of each row's level."""
    codes = rng.choice(n_levels, n_rows, p=rng.dirichlet(np.full(n_levels, 2.0)))
    return codes, rng.standard_normal(n_levels)[codes]


def _draw_target(causes, n_classes, rng):
    bumps = np.empty((N_BUMPS, len(causes)), np.float32)
    for bump in bumps:
        chosen = causes[:, rng.choice(causes.shape[1], rng.integers(1, 4), replace=False)]
        centre = rng.standard_normal(chosen.shape[1], np.float32)
        bump[:] = np.exp(-0.5 * np.square(chosen - centre).sum(axis=1))
    scores = np.einsum("kb,bn->kn", rng.uniform(-1, 1, (n_classes or 1, N_BUMPS)), bumps)
    scores = (scores - scores.mean(axis=1, keepdims=True)) / scores.std(axis=1, keepdims=True)
    scores += rng.normal(scale=0.6, size=scores.shape)
    if not n_classes:
        return scores[0]
    labels = scores.argmax(axis=0)
    labels[:n_classes] = range(n_classes)  # so that a short sample has every class
    return labels
