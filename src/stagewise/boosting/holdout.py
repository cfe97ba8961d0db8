"""Choosing the rows that early stopping watches."""

import numpy as np

from stagewise.data.training import TrainingSet


def hold_out(training: TrainingSet, fraction: float, seed: int) -> np.ndarray:
    """Flag that share of the rows, class by class. Every class keeps a row to learn from."""
    order, is_first = _shuffled_by_class(training, seed)
    quota = np.floor(np.arange(len(order) + 1) * fraction + 0.5)
    held_out = np.empty(len(order), bool)
    held_out[order] = (np.diff(quota) > 0) & ~is_first
    return held_out


def deal_folds(training: TrainingSet, n_folds: int, seed: int) -> np.ndarray:
    """Each row's fold, class by class. The only row of a class is in none."""
    order, is_first = _shuffled_by_class(training, seed)
    folds = np.empty(len(order), np.int64)
    is_alone = is_first & np.append(is_first[1:], True)
    folds[order] = np.where(is_alone, -1, np.arange(len(order)) % n_folds)
    return folds


def _shuffled_by_class(training: TrainingSet, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows, and where in it each class begins."""
    order = np.random.default_rng(seed).permutation(len(training.y))
    is_first = np.arange(len(order)) == 0
    if training.classes is not None:
        order = order[np.argsort(training.y[order].astype(np.uint16), kind="stable")]
        is_first[1:] = np.diff(training.y[order]) > 0
    return order, is_first
