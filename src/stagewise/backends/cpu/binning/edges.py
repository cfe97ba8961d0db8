"""Finding a table's bins: sampling or counting each feature's values, for `cuts.py` to cut."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import scipy.sparse

from stagewise.backends.cpu.binning.cuts import (
    FANOUT,
    cut_counted,
    cut_sorted_columns,
    cut_sparse_column,
)
from stagewise.inference.columns import column_directory, read_column
from stagewise.model.batched import BatchedTable, FitTable, batches_of, sample_columns, shard_of
from stagewise.model.table import DenseTable, SparseTable
from stagewise.runtime.compiling import kernel
from stagewise.runtime.threads import ThreadPool
from stagewise.tree.bins import Bins

SAMPLE_ROWS = 2**17
_FEW_CATEGORIES, _RARE_CATEGORY_ROWS = 32, 5
_RUN = 16  # rows are sampled in short runs, which share cache lines
_GROUP_CELLS = 2**18  # how many values a thread sorts at a time
_GATHERED_CELLS = 2**22  # how many are fetched in one pass over a batched table

ValueCounts = tuple[np.ndarray, np.ndarray]  # distinct values, and how often each occurs
_NO_COUNTS = np.empty(0), np.empty(0)


def find_bins(
    table: FitTable, category_counts: np.ndarray, max_bins: int, pool: ThreadPool
) -> Bins:
    n_rows = shard_of(table).n_rows
    if isinstance(table, SparseTable):
        table = SparseTable(table.matrix.tocsc())
        most_values = np.diff(table.matrix.indptr) + 1
    else:
        most_values = np.full(len(category_counts), n_rows)
    is_category = category_counts > 0
    room = np.where(is_category, 0, np.minimum(most_values, max_bins) + FANOUT)
    bins = Bins(
        edges=np.empty(room.sum()),
        first_edge=np.cumsum(room) - room,
        n_bins=np.minimum(category_counts, max_bins).astype(np.int64),
        is_category=is_category,
        commonest_value=np.zeros(len(room)),
        commonest_fraction=np.zeros(len(room)),
        is_exact=np.zeros(len(room), bool),
        has_missing=np.zeros(len(room), bool),
        max_bins=max_bins,
    )
    _drop_rare_categories(table, np.flatnonzero(category_counts > _FEW_CATEGORIES).tolist(), bins)
    features = np.flatnonzero(~is_category)
    sample_size = max(SAMPLE_ROWS, 16 * max_bins)
    runs = _sampled_runs(n_rows, sample_size) if n_rows > 2 * sample_size else None
    # After a sample, columns that look to have few values are counted in full, to catch rare ones.
    if isinstance(table, SparseTable):
        if runs is not None:
            _cut_sparse_columns(table.matrix[_rows_of_runs(runs)], features, bins, pool)
            features = features[bins.is_exact[features]]
        _cut_sparse_columns(table.matrix, features, bins, pool)
        return bins
    if isinstance(table, BatchedTable):
        _cut_batched_columns(table, features, runs, bins, pool)
    else:
        _cut_dense_columns(table, features, runs, bins, pool)
    if runs is not None:
        _cut_counted_columns(table, features[bins.is_exact[features]], bins, pool)
    return bins


def _drop_rare_categories(table: FitTable, features: list[int], bins: Bins) -> None:
    """Among many categories, rare ones get no bin: they would let a tree pick out single rows."""
    if not features:
        return
    counts = np.zeros((len(features), bins.n_bins[features].max() + 2), np.int64)
    for _, batch in batches_of(table):
        for own, feature in zip(counts, features, strict=True):
            column = batch.columns[feature]
            codes = np.minimum(column, len(own) - 2, dtype=np.int64, casting="unsafe")
            own += np.bincount(codes + 1, minlength=len(own))
    for own, feature in zip(shard_of(table).comm.sum(counts), features, strict=True):
        is_common = own[1 : bins.n_bins[feature] + 1] >= _RARE_CATEGORY_ROWS
        bins.n_bins[feature] = np.flatnonzero(is_common).max(initial=0) + 1


def _sampled_runs(n_rows: int, sample_size: int) -> np.ndarray:
    """The first row of one run from each equal stretch of the table."""
    stretches = np.linspace(0, n_rows, sample_size // _RUN + 1).astype(np.int64)
    return np.random.default_rng(0).integers(stretches[:-1], stretches[1:] - _RUN, endpoint=True)


def _rows_of_runs(runs: np.ndarray) -> np.ndarray:
    return (runs[:, None] + np.arange(_RUN)).ravel()


def _for_each_group(
    cut: Callable[[np.ndarray], None], features: np.ndarray, width: int, pool: ThreadPool
) -> None:
    # Python calls, because NumPy's vectorised sort cannot be called from a kernel.
    if pool.size > 1:  # a few groups for each thread, unless they would be tiny
        width = min(width, max(len(features) // (2 * pool.size), width // 8, 1))
    pool.map(cut, [features[first : first + width] for first in range(0, len(features), width)])


def _cut_dense_columns(
    table: DenseTable, features: np.ndarray, runs: np.ndarray | None, bins: Bins, pool: ThreadPool
) -> None:
    directory = column_directory(table)
    n_values = table.n_rows if runs is None else len(runs) * _RUN
    starts, run = (np.arange(0, n_values, 256), 256) if runs is None else (runs, _RUN)

    def cut(group: np.ndarray) -> None:
        values = np.empty((len(group), n_values))
        _read_runs(directory, group, starts, run, values)
        values.sort(axis=1)
        cut_sorted_columns(values, group, bins, np.empty(n_values, np.int32))

    _for_each_group(cut, features, max(1, _GROUP_CELLS // n_values), pool)


def _cut_batched_columns(
    table: BatchedTable, features: np.ndarray, runs: np.ndarray | None, bins: Bins, pool: ThreadPool
) -> None:
    numbers = np.arange(table.shard.n_rows) if runs is None else _rows_of_runs(runs)
    width, blank = max(_GATHERED_CELLS // len(numbers), 1), np.zeros(len(numbers), np.int8)
    for first in range(0, len(features), width):
        group = features[first : first + width]
        columns = group.tolist()
        found = dict(zip(columns, sample_columns(table, columns, numbers), strict=True))
        sample = DenseTable([found.get(at, blank) for at in range(table.n_columns)], len(numbers))
        _cut_dense_columns(sample, group, None, bins, pool)


def _cut_counted_columns(
    table: FitTable, features: np.ndarray, bins: Bins, pool: ThreadPool
) -> None:
    if not len(features):
        return
    shard, width = shard_of(table), min(-(-len(features) // pool.size), 8)
    counted: dict[int, list[ValueCounts]] = {feature: [] for feature in features.tolist()}
    for _, batch in batches_of(table):
        _for_each_group(partial(_count_values, batch, counted), features, width, pool)
    own = [_merged_counts(found) for found in counted.values()]
    for feature, found in zip(counted, zip(*shard.comm.all_gather(own), strict=True), strict=True):
        cut_counted(*_merged_counts(found), shard.n_rows, feature, bins)


def _count_values(
    table: DenseTable, counted: dict[int, list[ValueCounts]], features: np.ndarray
) -> None:
    """A stretch at a time, so that a thread's memory does not grow with the table."""
    directory, stretch = column_directory(table), _GROUP_CELLS // len(features)
    for start in range(0, table.n_rows, stretch):
        values = np.empty((len(features), min(stretch, table.n_rows - start)))
        _read_runs(directory, features, start + np.arange(0, values.shape[1], 256), 256, values)
        for feature, column in zip(features.tolist(), values, strict=True):
            counted[feature].append(np.unique(column[column == column], return_counts=True))


def _merged_counts(counted: Sequence[ValueCounts]) -> ValueCounts:
    found, counts = map(np.concatenate, zip(_NO_COUNTS, *counted, strict=True))
    distinct, positions = np.unique(found, return_inverse=True)
    return distinct, np.bincount(positions, counts).astype(np.int32)


@kernel
def _read_runs(
    directory: np.ndarray, features: np.ndarray, starts: np.ndarray, run: int, out: np.ndarray
) -> None:
    for number in range(len(starts)):
        for position in range(len(features)):
            into = out[position][number * run : (number + 1) * run]
            read_column(directory, features[position], starts[number], into)


def _cut_sparse_columns(
    matrix: scipy.sparse.csc_array, features: np.ndarray, bins: Bins, pool: ThreadPool
) -> None:
    starts = matrix.indptr.astype(np.int64)
    room = np.diff(starts).max() + 1
    scratch = np.empty((pool.size, 2, room)), np.empty((pool.size, room), np.int32)
    values = matrix.data.astype(np.float64)
    cut_sparse_column(pool, len(features), features, values, starts, matrix.shape[0], bins, scratch)
