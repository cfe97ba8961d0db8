"""Choosing the rows that early stopping watches."""

import numpy as np

from stagewise.data.training import TrainingSet


def hold_out(training: TrainingSet, fraction: float, seed: int) -> np.ndarray:
    """Flag that share of the rows, class by class. Every class keeps a row to learn from."""
    order = np.random.default_rng(seed).permutation(len(training.y))
    is_first = np.arange(len(order)) == 0
    if training.classes is not None:
        order = order[np.argsort(training.y[order].astype(np.uint16), kind="stable")]
        is_first[1:] = np.diff(training.y[order]) > 0
    quota = np.floor(np.arange(len(order) + 1) * fraction + 0.5)
    held_out = np.empty(len(order), bool)
    held_out[order] = (np.diff(quota) > 0) & ~is_first
    return held_out
