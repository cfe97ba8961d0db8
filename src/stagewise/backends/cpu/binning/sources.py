"""Dense, batched and sparse tables behind one face: features to store as they are, and entries."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse

from stagewise.backends.cpu.binning.bundling import (
    LEAST_SHARE_TO_STORE,
    MOST_BINS_TO_BUNDLE,
)
from stagewise.backends.cpu.binning.coding import (
    Entries,
    bins_of,
    code_dense,
    code_type,
    sparse_entries,
    starts_of,
)
from stagewise.backends.cpu.binning.cutting import Bins
from stagewise.model.batched import FitTable, placed_batches, shard_of
from stagewise.model.table import DenseTable, SparseTable, Table
from stagewise.runtime.threads import ThreadPool

_SLAB_COLUMNS = 32
_LEAST_CELLS_TO_COMPRESS = 2**17


class DenseSource:
    def __init__(
        self, tables: Sequence[Table], order: np.ndarray | None, bins: Bins, pool: ThreadPool
    ) -> None:
        self.tables = [
            t if isinstance(t, DenseTable) else DenseTable(t.matrix.toarray().T, t.n_rows)
            for t in tables
        ]
        self.order, self.bins, self.pool = order, bins, pool

    def sort_features(self, n_rows: int) -> tuple[np.ndarray, Entries]:
        """The features to store as they are, and the entries of those mostly at one value."""
        is_rare = _are_mostly_one_value(self.bins, n_rows, 1 - LEAST_SHARE_TO_STORE)
        found = _EntryFinder(np.flatnonzero(is_rare), self.bins, self.pool)
        if is_rare.any():
            found.look_through(self, np.arange(n_rows, dtype=np.int32))
        return np.flatnonzero(~is_rare), found.entries()

    def code(self, features: np.ndarray, out: np.ndarray) -> None:
        if self.order is None:
            code_dense(self.tables, features, self.bins, self.pool, out)
        else:
            codes = np.empty((len(features), sum(t.n_rows for t in self.tables)), out.dtype)
            code_dense(self.tables, features, self.bins, self.pool, codes)
            codes.take(self.order, axis=1, out=out, mode="clip")


class StreamedSource:
    """It makes no lists, whose sums a crew could not pool; so its entries are in no order."""

    def __init__(
        self, tables: Sequence[FitTable], order: np.ndarray | None, bins: Bins, pool: ThreadPool
    ) -> None:
        self.tables, self.order, self.bins, self.pool = tables, order, bins, pool
        self.comm = shard_of(tables[0]).comm

    def batches(self) -> Iterator[tuple[np.ndarray, DenseSource]]:
        """Each, and where its rows go."""
        for places, batch in placed_batches(self.tables, self.order):
            yield places, DenseSource([batch], None, self.bins, self.pool)

    def sort_features(self, n_rows: int) -> tuple[np.ndarray, Entries]:
        is_rare = _are_mostly_one_value(self.bins, self.comm.sum(n_rows), 1.0)
        found = _EntryFinder(np.flatnonzero(is_rare), self.bins, self.pool)
        for places, batch in self.batches() if is_rare.any() else ():
            found.look_through(batch, places)
        return np.flatnonzero(~is_rare), found.entries()


def _are_mostly_one_value(bins: Bins, n_rows: int, share_if_wide: float) -> np.ndarray:
    is_narrow = bins.n_bins <= MOST_BINS_TO_BUNDLE
    is_rare = bins.commonest_share > np.where(is_narrow, 0.7, share_if_wide)
    return is_rare & (n_rows * is_rare.sum() >= _LEAST_CELLS_TO_COMPRESS)


class _EntryFinder:
    def __init__(self, features: np.ndarray, bins: Bins, pool: ThreadPool) -> None:
        self._features, self._defaults = features, np.empty(0, code_type(bins))
        if len(features):
            runs = np.arange(len(features) + 1)
            self._defaults = bins_of(bins.commonest_value[features], features, runs, bins, pool)
        self._rows: list[list[np.ndarray]] = [[] for _ in features]
        self._codes: list[list[np.ndarray]] = [[] for _ in features]

    def look_through(self, source: DenseSource, places: np.ndarray) -> None:
        for first in range(0, len(self._features), _SLAB_COLUMNS):
            features = self._features[first:][:_SLAB_COLUMNS]
            slab = np.empty((len(features), len(places)), self._defaults.dtype)
            source.code(features, slab)
            for position, column in enumerate(slab, first):
                rows = np.flatnonzero(column != self._defaults[position])
                self._rows[position].append(places[rows])
                self._codes[position].append(column[rows])

    def entries(self) -> Entries:
        starts = starts_of([sum(map(len, parts)) for parts in self._rows])
        rows = np.concatenate([np.empty(0, np.int32), *chain(*self._rows)])
        codes = np.concatenate([self._defaults[:0], *chain(*self._codes)])
        return Entries(self._features, self._defaults, starts, rows, codes)


class SparseSource:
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
        self.entries = sparse_entries(
            matrix if matrix.has_sorted_indices else matrix.sorted_indices(), bins, pool
        )

    def sort_features(self, n_rows: int) -> tuple[np.ndarray, Entries]:
        return np.empty(0, np.int64), self.entries

    def code(self, features: np.ndarray, out: np.ndarray) -> None:
        """No feature of a sparse table is stored as it is."""
