"""Telling one fit's rows from another's, however each was partitioned."""

import math

import numpy as np

from stagewise.formulas.draws import mix
from stagewise.model.batched import BatchedTable, FitTable, shard_of
from stagewise.model.table import SparseTable, Table
from stagewise.runtime.compiling import kernel
from stagewise.runtime.scalars import uint64
from stagewise.runtime.shard import Shard

_SAMPLED_CELLS, _FEWEST_SAMPLED_ROWS = 2**16, 256
_SAMPLED_RUNS = 32  # of adjacent rows, so that of many batches only a few are loaded


def checksum(values: np.ndarray, shard: Shard, earlier: int) -> int:
    """Of an array with an entry for each row, and of an earlier checksum."""
    width, total = math.prod(values.shape[1:]) * values.itemsize // 4, 0
    for rows, first in shard.runs():
        words = np.require(values[rows], requirements=["C", "W"]).reshape(-1).view(np.uint32)
        total += _hash_words(words, earlier + first * width)
    return shard.comm.sum(total) % 2**52


def table_checksum(table: FitTable, n_columns: int, earlier: int) -> int:
    """Of a small table's values, or those of a fixed sample of rows, however they are stored."""
    shard, total = shard_of(table), 0
    numbers = _sampled_rows(shard.n_rows, n_columns)
    for rows, first in shard.runs():
        start, stop = numbers.searchsorted([first, first + rows.stop - rows.start])
        if start < stop:
            batch = table.load(rows) if isinstance(table, BatchedTable) else table
            values, at, columns = _cells(batch, numbers[start:stop] - first)
            places = (earlier + (start + at) * n_columns + columns).ravel()
            values = np.require(values, np.float64, ["C", "W"]).ravel()
            total += _hash_cells(values, values.view(np.uint64), places)
    return shard.comm.sum(total) % 2**52


def _sampled_rows(n_rows: int, n_columns: int) -> np.ndarray:
    n_sampled = max(_SAMPLED_CELLS // n_columns, _FEWEST_SAMPLED_ROWS)
    if n_rows <= n_sampled:
        return np.arange(n_rows)
    length = n_sampled // _SAMPLED_RUNS
    starts = np.arange(_SAMPLED_RUNS) * (n_rows - length) // (_SAMPLED_RUNS - 1)
    return (starts[:, None] + np.arange(length)).ravel()


def _cells(table: Table, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values in these rows, with each one's position in `rows` and its column."""
    if isinstance(table, SparseTable):
        cells = table.matrix[rows].tocoo()
        return cells.data, cells.row.astype(np.int64), cells.col
    if isinstance(table.columns, np.ndarray):
        values = table.columns.T[rows]
        return values, np.arange(len(rows))[:, None], np.arange(values.shape[1])
    values = np.array([column[rows] for column in table.columns], np.float64)
    return values, np.arange(len(rows)), np.arange(len(values))[:, None]


@kernel
def _hash_words(words: np.ndarray, first: int) -> int:
    total = 0
    for position in range(len(words)):
        total += mix(words[position], first + position)
    return total


@kernel
def _hash_cells(values: np.ndarray, bits: np.ndarray, places: np.ndarray) -> int:
    """Zeros add nothing, as a sparse table has none, and all NaNs are alike."""
    total = 0
    for cell in range(len(values)):
        if values[cell] != 0:
            total += mix(bits[cell] if values[cell] == values[cell] else uint64(0), places[cell])
    return total
