"""The configurations that a fit with time to spare goes on to try, as changes to its first."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stagewise.training.configuration import Configuration

PARAMETERS = (
    "learning_rate",
    "max_leaf_nodes",
    "min_samples_leaf",
    "l2_regularization",
    "max_features",
    "rows_per_threshold",
)
# The first value is a factor. Each was, in turn, the best addition to a blend on 18 public tables.
_PORTFOLIO = (
    (0.7, 6, 10, 1.0, 0.5, 1000),
    (0.7, 12, 2, 0.0, 1.0, 300),
    (0.7, 128, 2, 0.2, 1.0, 1e6),
    (1.0, 4, 20, 10.0, 0.15, 1e6),
    (1.0, 8, 3, 20.0, 1.0, 1e6),
    (0.7, 64, 20, 5.0, 0.5, None),
    (0.7, 16, 10, 0.0, 0.6, 1e6),
    (0.7, 256, 3, 1.0, 0.2, 1e6),
    (0.7, 128, 15, 0.0, 0.35, 100),
    (1.0, 32, 1, 20.0, 0.1, 1e6),
)
_CHOICES = (
    (0.3, 0.5, 0.8),
    (4, 8, 16, 32, 64, 128, 256),
    (1, 3, 8, 20, 50),
    (0.0, 0.5, 3.0, 20.0),
    (0.1, 0.2, 0.35, 0.6, 1.0),
    (None, 100, 1000, 1e6),
)
_N_RANDOM = 100


def candidates(first: Configuration, seed: int) -> Iterator[dict[str, Any]]:
    """The portfolio, and then random draws."""
    random = np.random.default_rng(seed)
    draws = (
        [values[random.integers(len(values))] for values in _CHOICES] for _ in range(_N_RANDOM)
    )
    for values in (*_PORTFOLIO, *draws):
        changes: dict[str, Any] = dict(zip(PARAMETERS, values, strict=True))
        changes["learning_rate"] = round(changes["learning_rate"] * first.learning_rate, 4)
        if first.min_samples_leaf > 5:  # the loss needs larger leaves than most do
            changes["min_samples_leaf"] = max(changes["min_samples_leaf"], first.min_samples_leaf)
        yield changes
