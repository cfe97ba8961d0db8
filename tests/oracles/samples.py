"""Small made-up tables, and one way to read any estimator's answer."""

import numpy as np
from sklearn.base import is_classifier


def regression_sample(n_rows=300, n_features=4, n_values=40, seed=0, noise=0.5):
    """Columns have so few values that binning loses nothing."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, n_values, (n_rows, n_features)) * (4 / n_values) - 2
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 0] * X[:, 2] / 2 + rng.normal(0, noise, n_rows)


def as_classes(y, n_classes=2):
    return np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes + 0.03))


def weights_around_one(n_rows, seed=1):
    """Their median is 1, so the engine does not rescale them against the L2 penalty."""
    weights = np.random.default_rng(seed).uniform(0.3, 3, n_rows)
    return weights / np.sort(weights)[n_rows // 2]


def scores_of(model, X):
    return model.decision_function(X) if is_classifier(model) else model.predict(X)
