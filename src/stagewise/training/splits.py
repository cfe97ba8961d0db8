"""The one splitter: which rows are held out, for early stopping, for folds and for scores."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from stagewise.backends.protocol import Array, Backend
from stagewise.data.codes import blocks
from stagewise.data.target_forms import TargetForm, events_and_times
from stagewise.data.training import TrainingSet
from stagewise.runtime.forking import cached_property

NO_FOLD = -1  # of rows that are always trained on
PERIODS_IN_A_FOLD = 4
_BRIEF_FRACTION = 0.6  # of a class's rows, in one fold of time
_LATE_EXCESS = 3  # times the fraction of all rows that is held out
_GIANT_FRACTION = 0.75  # of the rows; without such a group, too little is left to learn from


class _Groups(NamedTuple):
    free: np.ndarray  # those that may be held out
    sizes: np.ndarray
    strata: np.ndarray  # each one's rarest class, as a rank from the commonest
    firsts: np.ndarray  # each class's first group; -1 if that is a giant one, or there is none


@dataclass(frozen=True)
class Splitter:
    """Splits are stratified by class, keep groups whole, and leave every class a row to learn."""

    backend: Backend
    n_rows: int
    labels: Array  # all 0 in regression
    n_classes: int
    groups: Array | None = None  # numbered from 0
    groups_are_times: bool = False

    @classmethod
    def of(cls, rows: TrainingSet, backend: Backend) -> Self:
        labels = np.zeros(len(rows.y), np.int32) if rows.classes is None else rows.y
        n_classes = 1 if rows.classes is None else len(rows.classes)
        if rows.form is TargetForm.CENSORED:  # so that every fold has its share of the events
            labels, n_classes = events_and_times(rows.y)[0].astype(np.int32), 2
        return cls(backend, rows.n_rows, labels, n_classes, rows.groups, rows.groups_are_times)

    @property
    def n_separable(self) -> int:
        """How many rows, or groups of rows, could be held out."""
        return self.n_rows if self.groups is None else len(self._groups.free)

    def hold_out(self, fraction: float, seed: int) -> Array:
        """Flag that fraction of the rows: the latest if they have times, and else any."""
        if self.groups is None:
            places, starts = self.backend.shuffle_by_class(self.labels, self.n_classes, seed)
            held_out = np.empty(len(places), bool)
            for rows in blocks(len(places)):
                before, after = (np.floor((places[rows] + n) * fraction + 0.5) for n in (0, 1))
                held_out[rows] = (after > before) & (places[rows] != starts[self.labels[rows]])
            return held_out
        free, sizes, strata, _ = self._groups
        if self.groups_are_times:
            order = free[::-1]
        else:  # classes are spread evenly along the order, so that any start of it is stratified
            order = np.random.default_rng(seed).permutation(free)
            order = order[np.argsort(_places_in_strata(strata[order]), kind="stable")]
        is_chosen = sizes[order].cumsum() - sizes[order] / 2 < fraction * self.n_rows
        is_chosen[:1] = True
        held_out = np.isin(self.groups, order[is_chosen])
        if self.groups_are_times:
            self._release_late_classes(held_out, self.groups)
        return held_out

    def folds(self, n_folds: int, seed: int) -> Array:
        """Each row's fold, or NO_FOLD."""
        if self.groups is None:
            places, starts = self.backend.shuffle_by_class(self.labels, self.n_classes, seed)
            return np.where((np.diff(starts) == 1)[self.labels], NO_FOLD, places % n_folds)
        free, sizes, strata, firsts = self._groups
        if len(free) < n_folds:
            raise ValueError(
                f"n_models={n_folds} needs as many groups to hold out, but there are {len(free)}."
            )
        if self.groups_are_times:
            return self._folds_of_periods(n_folds, self.groups)
        # Class by class and the largest first, so that the folds come out about equal.
        order, folds = np.random.default_rng(seed).permutation(free), np.full(len(sizes), NO_FOLD)
        folds[order[np.lexsort([-sizes[order], strata[order]])]] = np.arange(len(order)) % n_folds
        # A class's first group gets a fold too, unless a booster would then lack the class.
        spare = np.unique(firsts[firsts >= 0])
        folds[spare] = (len(order) + np.arange(len(spare))) % n_folds
        counts = self._count_by_class(folds[self.groups], n_folds)
        folds[firsts[(counts[:, 1:].max(axis=1) == counts.sum(axis=1)) & (firsts >= 0)]] = NO_FOLD
        return folds[self.groups]

    def periods(self, fractions: np.ndarray) -> Array:
        """Each row's period, from 0, when time is cut after these fractions of the rows."""
        ends = self._groups.sizes.cumsum().searchsorted(fractions * self.n_rows - 1e-9)
        return ends.searchsorted(np.arange(len(self._groups.sizes)))[self.groups]

    def _folds_of_periods(self, n_folds: int, times: Array) -> Array:
        """Short periods are dealt to the folds in turn. Every model learns from the newest one."""
        free, sizes, *_ = self._groups
        n_periods, ends = PERIODS_IN_A_FOLD * n_folds + 1, sizes[free].cumsum()
        periods = np.unique((ends - 1) * n_periods // ends[-1], return_inverse=True)[1]
        if periods[-1] < n_folds:
            periods = np.arange(len(free))
        by_time = np.full(len(sizes), NO_FOLD)
        is_newest = (periods == periods[-1]) & (periods >= n_folds)
        by_time[free] = np.where(is_newest, NO_FOLD, periods % n_folds)
        folds = by_time[times]
        # A model that has barely seen a class must not be validated on it, or it stops at once.
        counts = self._count_by_class(folds, n_folds)
        is_brief = counts[:, 1:].max(axis=1) > _BRIEF_FRACTION * counts.sum(axis=1)
        is_brief[counts.sum(axis=1).argmax()] = False
        return np.where(is_brief[self.labels], NO_FOLD, folds)

    def _count_by_class(self, folds: Array, n_folds: int) -> np.ndarray:
        """Class by fold, with NO_FOLD first."""
        cells = self.labels.astype(np.int64) * (n_folds + 1) + folds + 1
        counts = self.backend.sum_by(cells, None, self.n_classes * (n_folds + 1))
        return counts.reshape(self.n_classes, n_folds + 1)

    @cached_property
    def _groups(self) -> _Groups:
        """The first group of each class must stay to be learned from, and so must a giant one."""
        backend, labels, groups = self.backend, self.labels, self.groups
        assert groups is not None
        n_groups = int(backend.bounds(groups)[1]) + 1
        sizes = backend.sum_by(groups, None, n_groups)
        class_sizes = backend.sum_by(labels, None, self.n_classes)
        rarities = np.argsort(-class_sizes, kind="stable").argsort()
        stays = sizes > _GIANT_FRACTION * self.n_rows
        if self.groups_are_times:  # the past must not validate a model of its future
            stays = np.logical_or.accumulate(stays[::-1])[::-1]
        firsts = np.where(class_sizes > 0, -backend.max_by(labels, -groups, self.n_classes), -1)
        firsts[stays[firsts]] = -1
        stays[firsts[firsts >= 0]] = True
        strata = backend.max_by(groups, rarities[labels], n_groups)
        return _Groups(np.flatnonzero(~stays & (sizes > 0)), sizes, strata, firsts)

    def _release_late_classes(self, held_out: Array, times: Array) -> None:
        """Of a class that comes mostly in the held-out period, hold out only its own latest rows.

        Otherwise a model that has barely seen the class is validated on it, and stopped at once.
        """
        backend, labels = self.backend, self.labels
        fraction = backend.count(held_out) / self.n_rows
        sizes = backend.sum_by(labels, None, self.n_classes)
        n_held = backend.sum_by(labels[held_out], None, self.n_classes)
        is_late = n_held > min(_LATE_EXCESS * fraction, (1 + fraction) / 2) * sizes
        for label in np.flatnonzero(is_late):
            rows, rank = labels == label, int((sizes[label] - 1) * (1 - fraction))
            held_out[rows] &= times[rows] > backend.order_statistics(times[rows], [rank])[0]


def _places_in_strata(strata: np.ndarray) -> np.ndarray:
    """From 0 to 1, among the entries of the same stratum."""
    order, sizes = np.argsort(strata, kind="stable"), np.bincount(strata)
    return (order.argsort() - (sizes.cumsum() - sizes)[strata] + 0.5) / sizes[strata]
