"""Binning dense, batched and sparse tables through one interface.

`classify_features` returns the plain features, which get a column each, and the entries of the
features that are mostly one value, which are then bundled or stored as sparse.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse

from stagewise.backends.cpu.binning.bundles import MIN_DENSITY, MOST_BINS_TO_BUNDLE
from stagewise.backends.cpu.binning.codes import (
    Entries,
    bins_of,
    code_dense,
    code_type,
    sparse_entries,
    starts_of,
)
from stagewise.model.batched import FitTable, placed_batches, shard_of
from stagewise.model.table import DenseTable, SparseTable, Table
from stagewise.runtime.threads import ThreadPool
from stagewise.tree.bins import Bins

_GROUP_COLUMNS = 32
_LEAST_CELLS_TO_COMPRESS = 2**17


class DenseBinner:
    def __init__(
        self, tables: Sequence[Table], order: np.ndarray | None, bins: Bins, pool: ThreadPool
    ) -> None:
        self.tables = [
            t if isinstance(t, DenseTable) else DenseTable(t.matrix.toarray().T, t.n_rows)
            for t in tables
        ]
        self.order, self.bins, self.pool = order, bins, pool

    def classify_features(self, n_rows: int) -> tuple[np.ndarray, Entries]:
        is_rare = _are_mostly_one_value(self.bins, n_rows, 1 - MIN_DENSITY)
        found = _EntryFinder(np.flatnonzero(is_rare), self.bins, self.pool)
        if is_rare.any():
            found.add_rows(self, np.arange(n_rows, dtype=np.int32))
        return np.flatnonzero(~is_rare), found.entries()

    def code(self, features: np.ndarray, out: np.ndarray) -> None:
        if self.order is None:
            code_dense(self.tables, features, self.bins, self.pool, out)
        else:
            codes = np.empty((len(features), sum(t.n_rows for t in self.tables)), out.dtype)
            code_dense(self.tables, features, self.bins, self.pool, codes)
            codes.take(self.order, axis=1, out=out, mode="clip")


class BatchedBinner:
    """It makes no sparse features, which cannot be all-reduced, so its entries are unsorted."""

    def __init__(
        self, tables: Sequence[FitTable], order: np.ndarray | None, bins: Bins, pool: ThreadPool
    ) -> None:
        self.tables, self.order, self.bins, self.pool = tables, order, bins, pool
        self.comm = shard_of(tables[0]).comm

    def batches(self) -> Iterator[tuple[np.ndarray, DenseBinner]]:
        """Each batch's row numbers in the binned table, and its binner."""
        for places, batch in placed_batches(self.tables, self.order):
            yield places, DenseBinner([batch], None, self.bins, self.pool)

    def classify_features(self, n_rows: int) -> tuple[np.ndarray, Entries]:
        is_rare = _are_mostly_one_value(self.bins, self.comm.sum(n_rows), 1.0)
        found = _EntryFinder(np.flatnonzero(is_rare), self.bins, self.pool)
        if is_rare.any():
            for places, batch in self.batches():
                found.add_rows(batch, places)
        return np.flatnonzero(~is_rare), found.entries()


def _are_mostly_one_value(bins: Bins, n_rows: int, fraction_if_wide: float) -> np.ndarray:
    is_narrow = bins.n_bins <= MOST_BINS_TO_BUNDLE
    is_rare = bins.commonest_fraction > np.where(is_narrow, 0.7, fraction_if_wide)
    return is_rare & (n_rows * is_rare.sum() >= _LEAST_CELLS_TO_COMPRESS)


class _EntryFinder:
    def __init__(self, features: np.ndarray, bins: Bins, pool: ThreadPool) -> None:
        self._features, self._defaults = features, np.empty(0, code_type(bins))
        if len(features):
            runs = np.arange(len(features) + 1)
            self._defaults = bins_of(bins.commonest_value[features], features, runs, bins, pool)
        self._rows: list[list[np.ndarray]] = [[] for _ in features]
        self._codes: list[list[np.ndarray]] = [[] for _ in features]

    def add_rows(self, binner: DenseBinner, places: np.ndarray) -> None:
        for first in range(0, len(self._features), _GROUP_COLUMNS):
            features = self._features[first:][:_GROUP_COLUMNS]
            by_column = np.empty((len(features), len(places)), self._defaults.dtype)
            binner.code(features, by_column)
            for position, column in enumerate(by_column, first):
                rows = np.flatnonzero(column != self._defaults[position])
                self._rows[position].append(places[rows])
                self._codes[position].append(column[rows])

    def entries(self) -> Entries:
        starts = starts_of([sum(map(len, parts)) for parts in self._rows])
        rows = np.concatenate([np.empty(0, np.int32), *chain(*self._rows)])
        codes = np.concatenate([self._defaults[:0], *chain(*self._codes)])
        return Entries(self._features, self._defaults, starts, rows, codes)


class SparseBinner:
    def __init__(
        self, tables: Sequence[Table], order: np.ndarray | None, bins: Bins, pool: ThreadPool
    ) -> None:
        parts = [
            t.matrix
            if isinstance(t, SparseTable)
            else scipy.sparse.csr_array(np.transpose(t.columns))
            for t in tables
        ]
        matrix: Any = parts[0] if len(parts) == 1 else scipy.sparse.vstack(parts, format="csr")
        matrix = (matrix if order is None else matrix.tocsr()[order]).tocsc()
        matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
        self.entries = sparse_entries(matrix, bins, pool)

    def classify_features(self, n_rows: int) -> tuple[np.ndarray, Entries]:
        return np.empty(0, np.int64), self.entries

    def code(self, features: np.ndarray, out: np.ndarray) -> None:
        """A sparse table has no plain features."""
