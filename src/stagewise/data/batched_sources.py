"""`Batches` that were passed as X, opened one at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from stagewise.data.batches import Batches, SpillFile
from stagewise.data.sources import Source, check_shape, open_source
from stagewise.data.tables import encode_source, match_columns
from stagewise.model.batched import BatchedTable, FitTable
from stagewise.model.schema import Schema
from stagewise.runtime.shard import Shard


@dataclass(slots=True, kw_only=True)
class BatchedSource(Source):
    """`n_rows` counts this worker's rows, and there are no `columns`."""

    batches: Batches
    shard: Shard  # of the rows that are kept

    def keeping(self, kept: np.ndarray | None) -> Self:
        """Every worker must call this, even one that keeps all its rows."""
        is_kept = np.full(self.n_rows, kept is None)
        if kept is not None:
            is_kept[kept] = True
        return replace(self, shard=self.shard.where(is_kept), kept=kept)

    def opened(self) -> Iterator[tuple[Source, Sequence[int]]]:
        """Each batch, and the position in it of each of the table's columns."""
        blank = self.blank_schema()
        for _, loader, kept in self._parts():
            batch = self._open(loader, kept)
            yield batch, match_columns(batch, blank, "the first partition")

    def encoded(self, schema: Schema, owner: str) -> BatchedTable:
        """A fit reads the table many times, so batches that take work to encode go to disk."""

        def encode(loader: Callable[[], Any], kept: np.ndarray | None) -> Any:
            return encode_source(self._open(loader, kept), schema, owner)

        match_columns(self, schema, owner)
        loaders: dict[int, Callable[[], Any]] = {}
        spill = SpillFile(self.batches.folder)
        for start, loader, kept in self._parts():
            loaders[start] = partial(encode, loader, kept)
            if kept is not None or not schema.is_plain:
                loaders[start] = spill.keep(loaders[start]())
        return BatchedTable(lambda rows: loaders[rows.start](), self.shard, schema.n_features)

    def _open(self, loader: Callable[[], Any], kept: np.ndarray | None) -> Source:
        batch = open_source(loader(), self.argument)
        if batch.sparse is not None:
            raise ValueError(f"{self.argument} comes in partitions, so it must be dense.")
        return batch.keeping(kept)

    def _parts(self) -> Iterator[tuple[int, Callable[[], Any], np.ndarray | None]]:
        """For each batch with kept rows: their start among all the kept, its loader, and them."""
        runs = self.batches.loaders, self.batches.shard.runs(), self.shard.runs()
        for loader, (given, _), (rows, _) in zip(*runs, strict=True):
            if rows.stop == rows.start:
                continue
            if self.kept is None or rows.stop - rows.start == given.stop - given.start:
                yield rows.start, loader, None
            else:
                yield rows.start, loader, self.kept[rows] - given.start


def encode_rows(source: Source, schema: Schema, owner: str) -> FitTable:
    """Like `encode_source`, but the source may be in batches."""
    if isinstance(source, BatchedSource):
        return source.encoded(schema, owner)
    return encode_source(source, schema, owner)


def open_rows(X: Any, argument: str) -> Source:
    """Like `open_source`, but X may come in batches."""
    if not isinstance(X, Batches):
        return open_source(X, argument)
    shard, headers = X.shard, {}
    check_shape((shard.n_rows, 1), argument)
    first = int(np.flatnonzero(shard.sizes)[0])
    if first in shard.own:
        batch = open_source(X.loaders[shard.own.tolist().index(first)](), argument)
        headers[first] = batch.n_columns, batch.names, batch.has_integer_labels
    n_columns, names, are_integers = shard.comm.all_reduce(headers, dict.__or__)[first]
    return BatchedSource(
        argument,
        shard.n_own,
        n_columns,
        names,
        has_integer_labels=are_integers,
        batches=X,
        shard=shard,
    )
