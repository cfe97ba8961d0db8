"""Dense and sparse tables behind one face: features to store as they are, and entries."""

from collections.abc import Sequence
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
from stagewise.model.table import DenseTable, SparseTable, Table
from stagewise.runtime.team import Team

_SLAB_COLUMNS = 32
_LEAST_CELLS_TO_COMPRESS = 2**17


def as_dense(table: Table) -> DenseTable:
    return (
        table
        if isinstance(table, DenseTable)
        else DenseTable(table.matrix.toarray().T, table.n_rows)
    )


class DenseSource:
    def __init__(
        self, tables: Sequence[Table], order: np.ndarray | None, bins: Bins, team: Team
    ) -> None:
        self.tables = list(map(as_dense, tables))
        self.order, self.bins, self.team = order, bins, team

    def sort_features(self, n_rows: int) -> tuple[np.ndarray, Entries]:
        """The features to store as they are, and the entries of those mostly at one value."""
        bins = self.bins
        is_narrow = bins.n_bins <= MOST_BINS_TO_BUNDLE
        is_rare = bins.commonest_share > np.where(is_narrow, 0.7, 1 - LEAST_SHARE_TO_STORE)
        is_rare &= n_rows * is_rare.sum() >= _LEAST_CELLS_TO_COMPRESS
        rare = np.flatnonzero(is_rare)
        defaults = np.empty(0, code_type(bins))
        rows, codes = [np.empty(0, np.int32)], [defaults]
        if len(rare):
            runs = np.arange(len(rare) + 1)
            defaults = bins_of(bins.commonest_value[rare], rare, runs, bins, self.team)
        for first in range(0, len(rare), _SLAB_COLUMNS):
            slab = np.empty((len(rare[first:][:_SLAB_COLUMNS]), n_rows), code_type(bins))
            self.code(rare[first:][:_SLAB_COLUMNS], slab)
            for column, default in zip(slab, defaults[first:], strict=False):
                rows.append(np.flatnonzero(column != default).astype(np.int32))
                codes.append(column[rows[-1]])
        starts = starts_of([len(found) for found in rows[1:]])
        entries = Entries(rare, defaults, starts, np.concatenate(rows), np.concatenate(codes))
        return np.flatnonzero(~is_rare), entries

    def code(self, features: np.ndarray, out: np.ndarray) -> None:
        if self.order is None:
            code_dense(self.tables, features, self.bins, self.team, out)
        else:
            codes = np.empty((len(features), sum(t.n_rows for t in self.tables)), out.dtype)
            code_dense(self.tables, features, self.bins, self.team, codes)
            codes.take(self.order, axis=1, out=out, mode="clip")


class SparseSource:
    def __init__(
        self, tables: Sequence[Table], order: np.ndarray | None, bins: Bins, team: Team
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
            matrix if matrix.has_sorted_indices else matrix.sorted_indices(), bins, team
        )

    def sort_features(self, n_rows: int) -> tuple[np.ndarray, Entries]:
        return np.empty(0, np.int64), self.entries

    def code(self, features: np.ndarray, out: np.ndarray) -> None:
        """No feature of a sparse table is stored as it is."""
