"""Random tables for other libraries to fit, and the comparison with what they predict."""

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import is_classifier

N_ROWS = 400


def numbers(seed, gaps=True):
    """Columns with gaps, with zeros, with few values and with a large offset; and a signal."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N_ROWS, 5))
    X[:, 1] *= rng.random(N_ROWS) < 0.6
    X[:, 2] = rng.integers(-2, 3, N_ROWS)
    signal = X @ rng.uniform(0.5, 1, 5) + 2 * (X[:, 1] == 0) - 3 * (X[:, 2] == 0)
    X[:, 3] += 1e5
    if gaps:
        X[rng.random(N_ROWS) < 0.2, 0] = np.nan
        signal += 2 * np.isnan(X[:, 0])
    return X, signal


def target(kind, signal):
    ranks = signal.argsort().argsort() / len(signal)
    return {
        "number": signal,
        "positive": np.exp(signal / 4),
        "fraction": ranks,
        "two": (ranks > 0.6).astype(int),
        "three": np.digitize(ranks, [0.2, 0.6]),
        "labels": np.column_stack([ranks > 0.3, ranks > 0.8, ranks % 0.5 > 0.3]).astype(int),
        "pair": np.column_stack([signal, signal**2 / 4]),
    }[kind]


def frame(seed):
    rng = np.random.default_rng(seed)
    towns, shops = ["Oslo", "Lima", "Bern", "Pune", "Kobe", "Faro"], [35, 10, 20, 2]
    X = pd.DataFrame(
        {
            "mean size": rng.normal(size=N_ROWS),
            "town": pd.Categorical.from_codes(rng.integers(-1, 6, N_ROWS), towns),
            "age": rng.uniform(20, 70, N_ROWS),
            "shop": pd.Categorical(rng.choice(shops, N_ROWS), shops),
        }
    )
    by_town, by_shop = rng.normal(size=7) * 2, rng.normal(size=4) * 2
    return X, X["mean size"].to_numpy() + by_town[X.town.cat.codes] + by_shop[X.shop.cat.codes]


def coded(seed):
    """A matrix whose first column holds codes; and rows with new, negative and fractional ones."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.choice([0, 1, 2, 4, 7, 40, np.nan], N_ROWS), rng.normal(size=N_ROWS)])
    effects = rng.normal(size=42) * 2
    signal = effects[np.nan_to_num(X[:, 0], nan=41).astype(int)] + X[:, 1]
    new = X.copy()
    new[::2, 0] = rng.choice([-3, -1, 0.5, 2.7, 3, 39, 41, 42, 500], N_ROWS // 2)
    return X, signal, new


def hard_rows(model, X, gaps=True):
    """X, then rows on and beside every threshold in both precisions, and zeros and gaps."""
    rng, nodes, rows = np.random.default_rng(0), model.model_.forest.nodes, X.repeat(3, axis=0)
    for at in range(X.shape[1]):
        limits = nodes["threshold"][nodes["feature"] == at]
        limits = limits[np.abs(limits) < 1e30]
        near = [
            np.nextafter(each, each + step * (1 + abs(each)))
            for each in (limits, limits.astype(np.float32))
            for step in (-1, 0, 1)
        ]
        special = [0.0, -0.0, 1e-36, -1e-36, *[np.nan] * gaps]
        for values, fraction in (np.concatenate([[0.0], *near]), 0.6), (special, 0.1):
            chosen = rng.random(len(rows)) < fraction
            rows[chosen, at] = rng.choice(values, chosen.sum())
    return np.vstack([X, rows])


def with_stored_zeros(X):
    """A sparse matrix that stores some of X's zeros and leaves out the rest."""
    rows, columns = np.nonzero((X != 0) | (np.random.default_rng(0).random(X.shape) < 0.3))
    return scipy.sparse.csr_matrix((X[rows, columns], (rows, columns)), X.shape)


def responses(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5)


def assert_same(ours, theirs, X):
    """Batches, a few rows and one row each take their own path."""
    expected = responses(theirs, X)
    assert len(np.unique(expected, axis=0)) > 2
    for rows in slice(None), slice(-20, None), *(slice(at, at + 1) for at in range(8)):
        assert_close(responses(ours, X[rows]), expected[rows])
    if is_classifier(theirs):
        np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
