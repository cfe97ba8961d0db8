"""Binning dense, batched and sparse tables through one interface.

`classify_features` returns the plain features, which get a column each, and the entries of the
features that are mostly one value, which are then bundled or stored as sparse.
"""

from collections.abc import Iterable, Iterator, Sequence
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

Batch = tuple[np.ndarray, "DenseBinner"]  # row numbers in the binned table, and their binner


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
        batches = [(np.arange(n_rows, dtype=np.int32), self)]
        return np.flatnonzero(~is_rare), _find_entries(is_rare, batches, self.bins, self.pool)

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

    def batches(self) -> Iterator[Batch]:
        for places, batch in placed_batches(self.tables, self.order):
            yield places, DenseBinner([batch], None, self.bins, self.pool)

    def classify_features(self, n_rows: int) -> tuple[np.ndarray, Entries]:
        is_rare = _are_mostly_one_value(self.bins, self.comm.sum(n_rows), 1.0)
        entries = _find_entries(is_rare, self.batches(), self.bins, self.pool)
        return np.flatnonzero(~is_rare), entries


def _are_mostly_one_value(bins: Bins, n_rows: int, fraction_if_wide: float) -> np.ndarray:
    is_narrow = bins.n_bins <= MOST_BINS_TO_BUNDLE
    is_rare = bins.commonest_fraction > np.where(is_narrow, 0.7, fraction_if_wide)
    return is_rare & (n_rows * is_rare.sum() >= _LEAST_CELLS_TO_COMPRESS)


def _find_entries(
    is_rare: np.ndarray, batches: Iterable[Batch], bins: Bins, pool: ThreadPool
) -> Entries:
    """The cells of the flagged features that lie outside the bin of their commonest value."""
    features = np.flatnonzero(is_rare)
    no_rows, no_codes = np.empty(0, np.int32), np.empty(0, code_type(bins))
    if not len(features):
        return Entries(features, no_codes, starts_of([]), no_rows, no_codes)
    runs = np.arange(len(features) + 1)
    defaults = bins_of(bins.commonest_value[features], features, runs, bins, pool)
    rows, codes = [[no_rows] for _ in features], [[no_codes] for _ in features]
    for places, binner in batches:
        for first in range(0, len(features), _GROUP_COLUMNS):
            group = features[first : first + _GROUP_COLUMNS]
            by_column = np.empty((len(group), len(places)), defaults.dtype)
            binner.code(group, by_column)
            for position, column in enumerate(by_column, first):
                found = np.flatnonzero(column != defaults[position])
                rows[position].append(places[found])
                codes[position].append(column[found])
    starts = starts_of([sum(map(len, parts)) for parts in rows])
    all_rows, all_codes = np.concatenate([*chain(*rows)]), np.concatenate([*chain(*codes)])
    return Entries(features, defaults, starts, all_rows, all_codes)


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
