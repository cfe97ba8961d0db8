"""Which columns of many categories get target statistics, and of which residuals."""

import itertools

import numpy as np

from stagewise.features.constraints import Constraints
from stagewise.model.derived import NO_COLUMN

_MANY_CATEGORIES = 64
_ROWS_TO_SPLIT_ON = 200  # for each category; with fewer, splitting on sets of them overfits
_MOST_FEATURES = 90  # beyond which no pairs are added
_MOST_CLASSES = 32


def columns_to_encode(category_counts: np.ndarray) -> np.ndarray:
    return np.flatnonzero(category_counts > _MANY_CATEGORIES)


def columns_to_hide(n_rows: int, category_counts: np.ndarray) -> np.ndarray:
    """Trees see these only through their statistics."""
    return np.flatnonzero(category_counts > max(_MANY_CATEGORIES, n_rows / _ROWS_TO_SPLIT_ON))


def output_mixtures(baseline: np.ndarray, n_classes: int, seed: int) -> np.ndarray:
    """What each output's residual counts for in each statistic: by default, one to one.

    Many classes are mixed with random signs, which still gives each its own pattern of means.
    """
    if n_classes > _MOST_CLASSES:
        return np.random.default_rng(seed).choice([-1.0, 1.0], (n_classes, _MOST_CLASSES))
    return np.eye(len(baseline))[:, np.argsort(-baseline, kind="stable")]


def pairs_to_encode(
    category_counts: np.ndarray, n_statistics: int, constraints: Constraints
) -> list[tuple[int, int]]:
    """Each column alone, then as many pairs as there is room for, the smallest first."""
    columns = [
        at for at in columns_to_encode(category_counts).tolist() if constraints.may_combine([at])
    ]
    n_pairs = max(_MOST_FEATURES // (n_statistics + 1) - len(columns), 0)
    by_size = sorted(columns, key=lambda column: category_counts[column])
    pairs = filter(constraints.may_combine, itertools.combinations(by_size, 2))
    return [*((column, NO_COLUMN) for column in columns), *itertools.islice(pairs, n_pairs)]
