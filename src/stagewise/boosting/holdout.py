"""Choosing the rows that early stopping watches."""

import numpy as np

from stagewise.backends.cpu.sampling import shuffle_by_class
from stagewise.data.codes import blocks
from stagewise.data.training import TrainingSet

_GIANT_SHARE = 0.75  # of the rows; without such a group, too little is left to learn from


def hold_out(training: TrainingSet, fraction: float, seed: int) -> np.ndarray:
    """Flag that share of the rows, class by class. Every class keeps a row to learn from."""
    if training.groups is not None:
        return _hold_out_groups(training, training.groups, fraction, seed)
    labels, places, starts = _shuffled_by_class(training, seed)
    held_out = np.empty(len(places), bool)
    for rows in blocks(len(places)):
        before, after = (np.floor((places[rows] + n) * fraction + 0.5) for n in (0, 1))
        held_out[rows] = (after > before) & (places[rows] != starts[labels[rows]])
    return held_out


def deal_folds(training: TrainingSet, n_folds: int, seed: int) -> np.ndarray:
    """Each row's fold, class by class. The only row of a class is in none."""
    if training.groups is not None:
        return _deal_groups(training, training.groups, n_folds, seed)
    labels, places, starts = _shuffled_by_class(training, seed)
    return np.where((np.diff(starts) == 1)[labels], -1, places % n_folds)


def count_separable(training: TrainingSet) -> int:
    """How many rows, or groups of rows, could be held out."""
    groups = training.groups
    return training.share.n_rows if groups is None else len(_free_groups(training, groups))


def _hold_out_groups(
    training: TrainingSet, groups: np.ndarray, fraction: float, seed: int
) -> np.ndarray:
    """Whole groups, at least one: the latest if they are times, and else any."""
    free = _free_groups(training, groups)
    order = (
        free[::-1] if training.groups_are_times else np.random.default_rng(seed).permutation(free)
    )
    sizes = np.bincount(groups)[order]
    count = np.count_nonzero(sizes.cumsum() - sizes / 2 < fraction * len(groups))
    return np.isin(groups, order[: max(count, 1)])


def _deal_groups(training: TrainingSet, groups: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """The largest first, so that the folds come out about equal."""
    free, sizes = (
        np.random.default_rng(seed).permutation(_free_groups(training, groups)),
        np.bincount(groups),
    )
    if len(free) < n_folds:
        raise ValueError(
            f"n_models={n_folds} needs as many groups to hold out, but there are {len(free)}."
        )
    folds = np.full(len(sizes), -1)
    folds[free[np.argsort(-sizes[free], kind="stable")]] = np.arange(len(free)) % n_folds
    return folds[groups]


def _free_groups(training: TrainingSet, groups: np.ndarray) -> np.ndarray:
    """Those that need not stay to be learned from: the first of each class, and a giant one."""
    classes = np.zeros(len(groups), int) if training.classes is None else training.y
    firsts = np.full(classes.max() + 1, groups.max())
    np.minimum.at(firsts, classes, groups)
    shares = np.bincount(groups) / len(groups)
    stays = shares > _GIANT_SHARE
    if training.groups_are_times:  # the past must not validate a model of its future
        stays = np.logical_or.accumulate(stays[::-1])[::-1]
    stays[firsts] = True
    return np.flatnonzero(~stays)


def _shuffled_by_class(
    training: TrainingSet, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's class and its place in a shuffle by class, and where each class begins."""
    classes = training.classes
    labels = np.zeros(len(training.y), np.int32) if classes is None else training.y
    n_classes = 1 if classes is None else len(classes)
    return labels, *shuffle_by_class(labels, n_classes, seed, training.share)
