"""Choosing the rows that early stopping watches."""

import numpy as np

from stagewise.backends.cpu.sampling import shuffle_by_class
from stagewise.data.codes import blocks
from stagewise.data.training import TrainingSet

_LATE_EXCESS = 3  # times the share of all rows that is held out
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
    return training.shard.n_rows if groups is None else len(_free_groups(training, groups, 0)[0])


def _hold_out_groups(
    training: TrainingSet, groups: np.ndarray, fraction: float, seed: int
) -> np.ndarray:
    """Whole groups, at least one: the latest if they are times, and else some of each class."""
    free, sizes, strata = _free_groups(training, groups, seed)
    if training.groups_are_times:
        order = np.sort(free)[::-1]
    else:
        # Classes are spread evenly along the order, so that any start of it has their shares.
        order = free[np.argsort(_places_in_strata(strata[free]), kind="stable")]
    is_chosen = sizes[order].cumsum() - sizes[order] / 2 < fraction * training.shard.n_rows
    is_chosen[:1] = True
    held_out = np.isin(groups, order[is_chosen])
    if training.groups_are_times and training.classes is not None:
        _release_late_classes(held_out, training.y, groups)
    return held_out


def _places_in_strata(strata: np.ndarray) -> np.ndarray:
    """From 0 to 1, among the entries of the same stratum."""
    order, sizes = np.argsort(strata, kind="stable"), np.bincount(strata)
    return (order.argsort() - (sizes.cumsum() - sizes)[strata] + 0.5) / sizes[strata]


def _release_late_classes(held_out: np.ndarray, labels: np.ndarray, times: np.ndarray) -> None:
    """Of a class that comes mostly in the held-out period, hold out only its own latest rows.

    A model that has barely seen the class would be judged on it, and stopped at once.
    """
    fraction, sizes = held_out.mean(), np.bincount(labels)
    held_shares = np.bincount(labels[held_out], minlength=len(sizes)) / sizes
    for label in np.flatnonzero(held_shares > min(_LATE_EXCESS * fraction, (1 + fraction) / 2)):
        rows = labels == label
        held_out[rows] &= times[rows] > np.quantile(times[rows], 1 - fraction, method="lower")


def _deal_groups(training: TrainingSet, groups: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Class by class and the largest first, so that the folds come out about equal."""
    free, sizes, strata = _free_groups(training, groups, seed)
    if len(free) < n_folds:
        raise ValueError(
            f"n_models={n_folds} needs as many groups to hold out, but there are {len(free)}."
        )
    folds = np.full(len(sizes), -1)
    folds[free[np.lexsort([-sizes[free], strata[free]])]] = np.arange(len(free)) % n_folds
    return folds[groups]


def _free_groups(
    training: TrainingSet, groups: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The groups that may be held out, shuffled; and each group's size and rarest class.

    The first group of each class must stay to be learned from, and so must a giant one.
    """
    comm, classes = training.shard.comm, training.classes
    n_groups, n_classes = (
        comm.max(groups.max(initial=0)) + 1,
        1 if classes is None else len(classes),
    )
    labels = np.zeros(len(groups), np.int32) if classes is None else training.y
    sizes = comm.sum(np.bincount(groups, minlength=n_groups))
    rarities = np.argsort(
        -comm.sum(np.bincount(labels, minlength=n_classes)), kind="stable"
    ).argsort()
    strata, firsts = np.zeros(n_groups, np.int64), np.full(n_classes, n_groups - 1)
    np.maximum.at(strata, groups, rarities[labels])
    np.minimum.at(firsts, labels, groups)
    stays = sizes > _GIANT_SHARE * training.shard.n_rows
    if training.groups_are_times:  # the past must not validate a model of its future
        stays = np.logical_or.accumulate(stays[::-1])[::-1]
    stays[-comm.max(-firsts)] = True
    free = np.random.default_rng(seed).permutation(np.flatnonzero(~stays))
    return free, sizes, comm.max(strata)


def _shuffled_by_class(
    training: TrainingSet, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's class and its place in a shuffle by class, and where each class begins."""
    classes = training.classes
    labels = np.zeros(len(training.y), np.int32) if classes is None else training.y
    n_classes = 1 if classes is None else len(classes)
    return labels, *shuffle_by_class(labels, n_classes, seed, training.shard)
