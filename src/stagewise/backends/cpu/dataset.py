"""The rows of one booster on the CPU. `protocol.Dataset` describes the methods."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from stagewise.backends.cpu import leaf_values
from stagewise.backends.cpu.binning import bin_tables, find_bins
from stagewise.backends.cpu.grower import CpuGrower
from stagewise.backends.cpu.objective import CpuObjective
from stagewise.backends.cpu.pointwise import count_blocks
from stagewise.backends.cpu.resampling import Resampler
from stagewise.backends.cpu.row_weights import CpuRowWeights
from stagewise.backends.protocol import Part
from stagewise.data.training import TrainingSet
from stagewise.inference.predictor import Predictor
from stagewise.model.batched import BatchedTable, joined, mapped, placed_batches
from stagewise.model.forest import Forest
from stagewise.model.table import DenseTable, SparseTable, Table, take_rows
from stagewise.runtime.forking import cached_property
from stagewise.tree.growing import TreeSettings

_WIDEST_WEIGHT_RATIO = 1e20


class CpuDataset:
    """Its arrays hold this worker's rows alone."""

    def __init__(
        self,
        backend: Any,
        training: TrainingSet,
        validation: TrainingSet | None = None,
        held_out: np.ndarray | None = None,
        *,
        max_bins: int = 255,
        n_derived: int = 0,
        excluded: Sequence[int] = (),
    ) -> None:
        sets = [training] if validation is None else [training, validation]
        self.backend, self._pool, self._shard = backend, backend.pool, training.shard
        self._tables = [rows.table for rows in sets]
        self._category_counts = np.pad(training.schema.category_counts, (0, n_derived))
        self._max_bins, self._excluded = max_bins, excluded
        self._order = None  # which row of the tables, end to end, each row is
        if held_out is not None and backend.count(held_out):
            self._order = np.argsort(held_out, kind="stable").astype(np.int32)
            self._shard = self._shard.where(~held_out)

        self.y = np.require(self._arranged([rows.y for rows in sets]), requirements=["C", "A", "W"])
        self.offsets = self._arranged([rows.offsets for rows in sets])
        self.groups = self._arranged([rows.groups for rows in sets])
        self.weights: np.ndarray | None = None
        if any(rows.weights is not None for rows in sets):
            weights = self._arranged([self._with_median_one(rows) for rows in sets])
            self.weights = weights if backend.count(weights != 1) else None
        self._kernel_weights = np.empty(0) if self.weights is None else self.weights

        self.n_classes = 0 if training.classes is None else len(training.classes)
        self.n_training_rows, split = self._shard.n_rows, self._shard.n_own
        n_validation_rows = sum(rows.n_rows for rows in sets) - self.n_training_rows
        self.training = self._part(True, slice(0, split), self.n_training_rows)
        self.validation: Part | None = None
        if n_validation_rows:
            self.validation = self._part(False, slice(split, len(self.y)), n_validation_rows)
        self._compared = np.empty(split)

    def of_output(self, output: int) -> Self:
        own = copy.copy(self)
        if self.y.ndim == 2:
            own.y = self.y[:, output].copy()
        if self.offsets is not None and self.offsets.shape[1] > 1:
            own.offsets = self.offsets[:, output : output + 1]
        return own

    def grower(self, settings: TreeSettings) -> CpuGrower:
        tables = [mapped(table, self._without_excluded) for table in self._tables]
        bins = find_bins(tables[0], self._category_counts, self._max_bins, self._pool)
        binned = bin_tables(tables, bins, self._pool, self._order)
        return CpuGrower(binned, self._shard, self._kernel_weights, settings, self._pool)

    def objective(self, scores: np.ndarray, statistics: np.ndarray | None) -> CpuObjective:
        rows = self.y, scores, self._kernel_weights, self._shard.n_own
        return CpuObjective(*rows, statistics, self._pool, self._shard.comm)

    def row_weights(self, part: Part, margins: np.ndarray | None = None) -> CpuRowWeights:
        margins = np.zeros(len(self.y[part.rows])) if margins is None else np.array(margins)
        return CpuRowWeights(self._kernel_weights[part.rows], margins, self._pool, self._shard.comm)

    def scores(self, forest: Forest, external: Sequence[Any] = ()) -> np.ndarray:
        scores = np.repeat(forest.baseline[:, None], len(self.y), axis=1)
        if self.offsets is not None:
            scores += self.offsets.T
        if forest.n_trees or external:
            predictor = Predictor(forest, self._category_counts, external=external)
            for places, batch in placed_batches(self._tables, self._order):
                scores[:, places] = predictor.scores(batch, self._pool, scores[:, places].T).T
        return scores

    def add_leaf_values(
        self,
        scores: np.ndarray,
        leaves: np.ndarray,
        values: np.ndarray,
        outputs: np.ndarray | None = None,
    ) -> None:
        leaf_values.add(scores, leaves, values, outputs, self._pool)

    def compare(
        self,
        formula: Callable[..., float],
        y: np.ndarray,
        leaves: np.ndarray,
        values: np.ndarray,
        scale: float = 1.0,
    ) -> np.ndarray:
        compare, n_blocks = leaf_values.comparison(formula), count_blocks(self._compared)
        compare(self._pool, n_blocks, y, leaves, values, scale, self._compared)
        return self._compared

    def misclassified(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return leaf_values.misclassified(y, scores, self._pool)

    def resample(self, weights: np.ndarray, key: int) -> np.ndarray:
        return self._resampler.draw(weights, key)

    def map_rows(self, function: Callable[[Table], np.ndarray]) -> np.ndarray:
        return self._arranged([joined(table, function) for table in self._tables])

    def training_table(self) -> Table:
        table = self._tables[0]
        if isinstance(table, BatchedTable) or isinstance(self._tables[-1], BatchedTable):
            raise ValueError("A table in batches needs the built-in trees. Leave out estimator=.")
        return table if self._order is None else take_rows(table, self._order[self.training.rows])

    @cached_property
    def _resampler(self) -> Resampler:
        return Resampler(self._shard, self._pool)

    def _arranged(self, arrays: list[Any]) -> Any:
        """From an array for each table to one in this dataset's order; None if any is None."""
        if any(array is None for array in arrays):
            return None
        values = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
        return values if self._order is None else values[self._order]

    def _part(self, is_training: bool, rows: slice, n_rows: int) -> Part:
        total = n_rows if self.weights is None else self.backend.sum(self.weights[rows])
        return Part(is_training, rows, total)

    def _with_median_one(self, rows: TrainingSet) -> np.ndarray:
        """Only ratios of weights matter. The median, unlike the mean, ignores one huge weight."""
        if rows.weights is None:
            return np.ones(len(rows.y))
        (median,) = self.backend.order_statistics(rows.weights, [rows.n_rows // 2])
        unit = max(median, self.backend.bounds(rows.weights)[1] / _WIDEST_WEIGHT_RATIO)
        return np.maximum(rows.weights / unit, np.finfo(np.float64).tiny)

    def _without_excluded(self, rows: slice, table: Table) -> Table:
        """A constant column offers no split. Among categories, -1 is missing."""
        if not len(self._excluded):
            return table
        if isinstance(table, SparseTable):
            matrix = table.matrix.tocsr(copy=True)
            matrix.data[np.isin(matrix.indices, self._excluded)] = 0
            return SparseTable(matrix)
        columns = list(table.columns)
        for feature in self._excluded:
            columns[feature] = np.broadcast_to(np.int8(-1), table.n_rows)
        return DenseTable(columns, table.n_rows)
