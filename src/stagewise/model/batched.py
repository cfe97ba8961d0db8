"""A training table that is never in memory whole, and ways to treat any table as one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from stagewise.model.table import DenseTable, Table, take_rows
from stagewise.runtime.shard import Shard


@dataclass(frozen=True)
class BatchedTable:
    """One worker's partitions of a dense table."""

    load: Callable[[slice], DenseTable]  # the partition that has these of the worker's rows
    shard: Shard
    n_columns: int

    @property
    def n_rows(self) -> int:
        return self.shard.n_own


FitTable = Table | BatchedTable


def shard_of(table: FitTable) -> Shard:
    return table.shard if isinstance(table, BatchedTable) else Shard.whole(table.n_rows)


def batches_of(table: FitTable) -> Iterator[tuple[slice, Any]]:
    """Each batch that has rows, and which of the worker's rows they are."""
    if not isinstance(table, BatchedTable):
        yield slice(0, table.n_rows), table
        return
    for rows, _ in table.shard.runs():
        if rows.stop > rows.start:
            yield rows, table.load(rows)


def placed_batches(
    tables: Sequence[FitTable], order: np.ndarray | None
) -> Iterator[tuple[np.ndarray, Any]]:
    """Each batch, and where its rows go when the tables, end to end, are taken in that order."""
    places = np.arange(sum(table.n_rows for table in tables), dtype=np.int32)
    if order is not None:
        places[order] = places.copy()
    for table in tables:
        for rows, batch in batches_of(table):
            yield places[rows], batch
        places = places[table.n_rows :]


def mapped(table: FitTable, change: Callable[[slice, Any], Any], n_added: int = 0) -> FitTable:
    """Change each batch when it is loaded, given its rows; or a whole table at once."""
    if not isinstance(table, BatchedTable):
        return change(slice(0, table.n_rows), table)
    return replace(
        table, load=lambda rows: change(rows, table.load(rows)), n_columns=table.n_columns + n_added
    )


def rows_where(table: FitTable, is_kept: np.ndarray) -> FitTable:
    """A copy of the flagged rows, in memory, and in the same partitions."""
    if not isinstance(table, BatchedTable):
        return take_rows(table, np.flatnonzero(is_kept))
    shard = table.shard.where(is_kept)
    batches = {
        kept.start: take_rows(table.load(rows), np.flatnonzero(is_kept[rows]))
        for (rows, _), (kept, _) in zip(table.shard.runs(), shard.runs(), strict=True)
        if kept.stop > kept.start
    }
    return BatchedTable(lambda rows: cast(DenseTable, batches[rows.start]), shard, table.n_columns)


def joined(table: FitTable, find: Callable[[Any], np.ndarray]) -> np.ndarray:
    """Apply `find` to each batch, and concatenate the results, which have an entry a row."""
    if not isinstance(table, BatchedTable):
        return find(table)
    # Copies, so that no batch is kept loaded by a view of it.
    parts = [np.array(find(batch)) for _, batch in batches_of(table)]
    if not parts:  # one blank row shows the shape and the type
        return find(DenseTable(np.zeros((table.n_columns, 1), np.int8), 1))[:0]
    return np.concatenate(parts)


def sample_columns(
    table: FitTable, columns: Sequence[int], numbers: np.ndarray
) -> list[np.ndarray]:
    """The cells of some columns in the rows of these sorted numbers, from all workers."""
    if isinstance(table, DenseTable):
        return [table.columns[column][numbers] for column in columns]
    if not isinstance(table, BatchedTable):
        return list(table.matrix[:, columns][numbers].toarray().T)
    samples = {}
    for rows, first in table.shard.runs():
        start, stop = numbers.searchsorted([first, first + rows.stop - rows.start])
        if start < stop:
            samples[first] = sample_columns(table.load(rows), columns, numbers[start:stop] - first)
    samples = table.shard.comm.all_reduce(samples, dict.__or__)
    ordered = [samples[first] for first in sorted(samples)]
    return [np.concatenate(parts) for parts in zip(*ordered, strict=True)]
