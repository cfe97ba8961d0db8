"""Looking up each cell's bin."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from stagewise.backends.cpu.binning.cuts import FANOUT
from stagewise.inference.columns import column_directory, read_column
from stagewise.model.table import DenseTable
from stagewise.runtime import simd
from stagewise.runtime.compiling import subroutine
from stagewise.runtime.lookups import stack_array
from stagewise.runtime.threads import ThreadPool, parallel
from stagewise.tree.bins import Bins

_BLOCK = 256


class Entries(NamedTuple):
    """The cells of some features that lie outside their default bin, by feature and then row."""

    features: np.ndarray
    default_bins: np.ndarray
    starts: np.ndarray
    rows: np.ndarray
    codes: np.ndarray

    def take(self, chosen: np.ndarray) -> "Entries":
        sizes = np.diff(self.starts)
        kept = np.repeat(chosen, sizes)
        starts = starts_of(sizes[chosen])
        features, default_bins = self.features[chosen], self.default_bins[chosen]
        return Entries(features, default_bins, starts, self.rows[kept], self.codes[kept])


def starts_of(sizes: np.ndarray | Sequence[int]) -> np.ndarray:
    """Where runs of these sizes begin when laid end to end, and where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def code_type(bins: Bins) -> np.dtype:
    return np.dtype(np.uint8 if bins.n_bins.max() < 256 else np.uint16)


def code_dense(
    tables: Sequence[DenseTable],
    features: np.ndarray,
    bins: Bins,
    pool: ThreadPool,
    codes: np.ndarray,
) -> None:
    """Fill `codes` with the bins of these features, a row for each, the tables end to end."""
    first_row = 0
    for table in tables:
        span, n_blocks = (first_row, table.n_rows), -(-table.n_rows // _BLOCK)
        # Of these columns only: a wide table is coded a few at a time.
        chosen = DenseTable([table.columns[at] for at in features.tolist()], table.n_rows)
        directory = column_directory(chosen).reshape(-1, 3)
        _code_block(pool, n_blocks, directory, features, bins, span, codes)
        first_row += table.n_rows


def sparse_entries(matrix: scipy.sparse.csc_array, bins: Bins, pool: ThreadPool) -> Entries:
    """The stored cells of every feature. The default bin is zero's."""
    features = np.arange(matrix.shape[1])
    zeros = np.zeros(len(features))
    default_bins = bins_of(zeros, features, np.arange(len(features) + 1), bins, pool)
    starts = matrix.indptr.astype(np.int64)
    codes = bins_of(matrix.data.astype(np.float64), features, starts, bins, pool)
    kept = codes != np.repeat(default_bins, np.diff(starts))
    starts -= np.searchsorted(np.flatnonzero(~kept), starts)
    rows = matrix.indices[kept].astype(np.int32)
    return Entries(features, default_bins, starts, rows, codes[kept])


def bins_of(
    values: np.ndarray, features: np.ndarray, starts: np.ndarray, bins: Bins, pool: ThreadPool
) -> np.ndarray:
    """The bins of values that come in runs, one run for each feature."""
    codes = np.empty(len(values), code_type(bins))
    _code_run(pool, len(features), values, features, starts, bins, codes)
    return codes


@parallel
def _code_block(
    block: int,
    thread: int,
    directory: np.ndarray,
    features: np.ndarray,
    bins: Bins,
    span: tuple[int, int],
    codes: np.ndarray,
) -> None:
    start, (first_row, n_rows) = block * _BLOCK, span
    values = stack_array(_BLOCK, np.float64)[: min(_BLOCK, n_rows - start)]
    for position in range(len(features)):
        read_column(directory, position, start, values)
        _code_values(values, features[position], bins, codes[position][first_row + start :])


@parallel
def _code_run(
    run: int,
    thread: int,
    values: np.ndarray,
    features: np.ndarray,
    starts: np.ndarray,
    bins: Bins,
    codes: np.ndarray,
) -> None:
    start, stop = starts[run], starts[run + 1]
    _code_values(values[start:stop], features[run], bins, codes[start:])


@subroutine
def _code_values(values: np.ndarray, feature: int, bins: Bins, codes: np.ndarray) -> None:
    """Count the edges below each value: first among 16 pivots, then among 16 edges."""
    n_bins, edges = bins.n_bins[feature], bins.edges[bins.first_edge[feature] :]
    has_missing = False
    if bins.is_category[feature]:
        for row in range(len(values)):
            code = values[row] if values[row] >= 0 else n_bins
            codes[row] = np.int32(code if code < n_bins else n_bins)
            has_missing |= code >= n_bins
        if has_missing:
            bins.has_missing[feature] = True
        return
    stretch, pivots = (n_bins + FANOUT - 1) // FANOUT, stack_array(FANOUT, np.float64)
    for pivot in range(FANOUT):
        pivots[pivot] = edges[min((pivot + 1) * stretch, n_bins) - 1]
    pivot_lanes = simd.load(pivots, 0, FANOUT)
    for row in range(len(values)):
        value = values[row]
        first, size = simd.count_true(pivot_lanes < value) * stretch, stretch
        while size > FANOUT:
            half = size >> 1
            first += half * (edges[min(first + half, n_bins) - 1] < value)
            size -= half
        if stretch > 1:
            first += simd.count_true(simd.load(edges, first, FANOUT) < value)
        codes[row] = first if value == value else n_bins
        has_missing |= value != value
    if has_missing:
        bins.has_missing[feature] = True
