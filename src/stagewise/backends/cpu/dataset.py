"""The rows of one fit, binned and ready: training rows first, validation rows after them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from stagewise.backends.cpu.binning import BinnedTable, bin_tables, find_bins
from stagewise.backends.cpu.grower import NO_WEIGHTS, CpuGrower
from stagewise.backends.cpu.quantiles import ranked
from stagewise.backends.cpu.sums import average
from stagewise.data.training import TrainingSet
from stagewise.inference.predictor import Predictor
from stagewise.model.batched import FitTable, joined, mapped, placed_batches
from stagewise.model.forest import Forest
from stagewise.model.table import DenseTable, Table
from stagewise.runtime.communicator import Communicator
from stagewise.runtime.shard import Shard
from stagewise.runtime.threads import ThreadPool
from stagewise.tree.growing import TreeSettings

_WIDEST_WEIGHT_RATIO = 1e20


@dataclass(frozen=True)
class Problem:
    """In a crew, the arrays, `n_train` and `n_rows` are of this member's rows alone."""

    tables: list[FitTable]
    order: np.ndarray | None  # which row of the tables, end to end, each row is
    category_counts: np.ndarray
    max_bins: int
    y: np.ndarray
    weights: np.ndarray  # empty if all are 1
    is_weighted: bool
    shard: Shard  # of the training rows
    n_validation: int  # the whole crew's validation rows
    n_classes: int  # 0 in regression
    pool: ThreadPool
    offsets: np.ndarray | None = None  # row, score; one column may stand for all the scores
    groups: np.ndarray | None = None
    n_withheld: int = 0  # the last columns of a dense table, which new trees may not split on

    @property
    def n_rows(self) -> int:
        return len(self.y)

    @property
    def n_train(self) -> int:
        return self.shard.n_own

    @property
    def comm(self) -> Communicator:
        return self.shard.comm

    def _binned(self) -> BinnedTable:
        tables = [mapped(table, self._splittable) for table in self.tables]
        bins = find_bins(tables[0], self.category_counts, self.max_bins, self.pool)
        return bin_tables(tables, bins, self.pool, self.order)

    def _splittable(self, rows: slice, table: Table) -> Table:
        if not (self.n_withheld and isinstance(table, DenseTable)):
            return table
        constants = [np.zeros(table.n_rows, np.float32)] * self.n_withheld
        return DenseTable([*table.columns[: -self.n_withheld], *constants], table.n_rows)

    def weights_of(self, start: int, stop: int) -> np.ndarray:
        """A fresh array, whether or not the rows have weights."""
        return self.weights[start:stop].copy() if len(self.weights) else np.ones(stop - start)

    def mean(self, values: np.ndarray, start: int = 0) -> float:
        """The weighted mean of values that belong to the rows from `start` on."""
        weights = self.weights[start : start + len(values)] if self.is_weighted else None
        return average(values, weights, self.comm)

    def of_output(self, output: int) -> "Problem":
        """The same rows with one of their targets, and its offsets."""
        y, offsets = self.y if self.y.ndim == 1 else self.y[:, output].copy(), self.offsets
        if offsets is not None and offsets.shape[1] > 1:
            offsets = offsets[:, output : output + 1]
        return replace(self, y=y, offsets=offsets)

    def grower(self, settings: TreeSettings) -> CpuGrower:
        return CpuGrower(self._binned(), self.shard, self.weights, settings, self.pool)

    def scores_under(self, forest: Forest) -> np.ndarray:
        """Every row's scores, output by output, added up in the order that a fit adds them."""
        scores = self.constant_scores(forest.baseline)
        if forest.n_trees:
            predictor = Predictor(forest, self.category_counts)
            for places, batch in placed_batches(self.tables, self.order):
                scores[:, places] = predictor.scores(batch, self.pool, scores[:, places].T).T
        return scores

    def constant_scores(self, baseline: np.ndarray) -> np.ndarray:
        scores = np.repeat(baseline[:, None], self.n_rows, axis=1)
        return scores if self.offsets is None else np.add(scores, self.offsets.T, out=scores)

    def for_each_row(self, predict: Callable[[Table], np.ndarray]) -> np.ndarray:
        """What `predict` makes of the tables, with this problem's rows along the last axis."""
        return self.arranged([joined(table, predict) for table in self.tables])

    def arranged(self, parts: list[np.ndarray]) -> np.ndarray:
        """From the rows of each table along the first axis, to the problem's along the last."""
        found = np.concatenate(parts)
        return np.ascontiguousarray((found if self.order is None else found[self.order]).T)


def pose_problem(
    training: TrainingSet,
    validation: TrainingSet | None,
    held_out: np.ndarray | None,
    max_bins: int,
    pool: ThreadPool,
) -> Problem:
    """Validate on a second set, or on the training rows that `held_out` flags, or on nothing."""
    parts = [training] if validation is None else [training, validation]
    tables, counts = [part.table for part in parts], training.schema.category_counts
    y = training.y if validation is None else np.concatenate([training.y, validation.y])
    y, weights = np.require(y, requirements=["C", "A", "W"]), NO_WEIGHTS
    shard, is_weighted = training.shard, any(part.weights is not None for part in parts)
    if is_weighted:
        weights = np.concatenate([_typically_one(part) for part in parts])
        is_weighted = bool(shard.comm.any((weights != 1).any()))
        weights = weights if is_weighted else NO_WEIGHTS
    order = None
    if held_out is not None and shard.comm.any(held_out.any()):
        order, shard = np.argsort(held_out, kind="stable").astype(np.int32), shard.where(~held_out)
        y, weights = y[order], weights[order] if is_weighted else weights
    n_validation = sum(part.shard.n_rows for part in parts) - shard.n_rows
    n_classes = 0 if training.classes is None else len(training.classes)
    offsets = _in_order([part.offsets for part in parts], order)
    groups = _in_order([part.groups for part in parts], order)
    return Problem(
        tables,
        order,
        counts,
        max_bins,
        y,
        weights,
        is_weighted,
        shard,
        n_validation,
        n_classes,
        pool,
        offsets,
        groups,
    )


def _in_order(parts: list[np.ndarray | None], order: np.ndarray | None) -> np.ndarray | None:
    present = [part for part in parts if part is not None]
    if len(present) < len(parts):
        return None
    return np.concatenate(present)[slice(None) if order is None else order]


def _typically_one(part: TrainingSet) -> np.ndarray:
    """Only ratios of weights matter. The median, unlike the mean, ignores one enormous weight."""
    if part.weights is None:
        return np.ones(len(part.y))
    comm = part.shard.comm
    (middle,) = ranked(part.weights, [part.shard.n_rows // 2], comm)
    scaled = part.weights / max(middle, comm.bounds(part.weights)[1] / _WIDEST_WEIGHT_RATIO)
    return np.maximum(scaled, np.finfo(np.float64).tiny)
