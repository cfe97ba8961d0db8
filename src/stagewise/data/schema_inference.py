"""Learning the schema of a table that comes in batches, as if it were whole.

Each column is boiled down to a short stand-in, from which `learn_column` learns the same.
"""

import operator
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.batched_sources import BatchedSource
from stagewise.data.categories import learn_levels
from stagewise.data.encoding import learn_column
from stagewise.data.sources import Source
from stagewise.data.vectors import Coded, Numbers, Vector, as_cells, error_context
from stagewise.model.integer_scale import EXACT_INTEGERS
from stagewise.model.schema import MICROSECOND, Column, Schema, column_name
from stagewise.runtime.communicator import LOCAL


class ColumnOptions(NamedTuple):
    """What the user asked for the columns, by their positions in the schema."""

    from_dtype: bool
    chosen: set[int]  # these hold categories whatever their type
    ranked: set[int]  # the categories of these keep their order, if they have one

    def learn(self, at: int, schema: Schema, vector: Vector) -> tuple[Column, np.ndarray]:
        is_declared = self.from_dtype and isinstance(vector, Coded) and vector.is_declared
        name = column_name(schema.names, at)
        return learn_column(name, vector, is_declared or at in self.chosen, at in self.ranked)


class _Detail(Enum):
    EXTREMES = "enough for nearly every column of numbers"
    DISTINCT = "for integers too far apart for float64"
    TALLY = "for categories, and for a column whose batches differ in type"


@dataclass(slots=True)
class _Tally(Coded):
    """Each value once, with how many rows hold it."""

    n_rows: Collection[int] = ()

    def counts(self) -> np.ndarray:
        return np.fromiter(self.n_rows, np.int64)

    def describe_first(self, codes: Any) -> str:
        return f"one row is {self.values[codes[0]]!r}"


@dataclass
class _Digest:
    numbers: list[Numbers]
    cells: Counter[Any]
    is_declared: bool = False
    orders: set[tuple[Any, ...]] = field(default_factory=set)  # the levels of ordered categories

    def __iadd__(self, other: "_Digest") -> "_Digest":
        self.numbers += other.numbers
        self.cells.update(other.cells)
        self.is_declared |= other.is_declared
        self.orders |= other.orders
        return self


def survey_columns(
    source: Source,
    kept: np.ndarray | None,
    positions: dict[int, int],
    schema: Schema,
    column_options: ColumnOptions,
) -> dict[int, Column]:
    """Learn some of the schema's columns. `positions` says where the source has each."""
    columns, places = {}, {position: at for at, position in positions.items()}
    details = {
        position: _Detail.TALLY if at in column_options.chosen else _Detail.EXTREMES
        for position, at in places.items()
    }
    while details:
        digests = _digest_columns(source, kept, details, bool(column_options.chosen))
        for position, digest in digests.items():
            at, detail, vector = places[position], details.pop(position), _stand_in(digest)
            if vector is None:
                details[position] = _Detail.TALLY
                continue
            with error_context(source.subject(position)):
                if at in column_options.ranked and digest.orders:
                    name = column_name(schema.names, at)
                    columns[at] = learn_levels(name, _one_order(digest.orders))
                    continue
                columns[at], encoded = column_options.learn(at, schema, vector)
            is_scaled = isinstance(vector, Numbers) and columns[at].scale is not None
            if is_scaled and detail is _Detail.EXTREMES and np.ptp(encoded) >= EXACT_INTEGERS:
                details[position] = _Detail.DISTINCT
    return dict(sorted(columns.items()))


def tally_columns(source: Source, kept: np.ndarray | None, positions: list[int]) -> Iterator[Coded]:
    if positions:
        details = dict.fromkeys(positions, _Detail.TALLY)
        yield from map(_tally, _digest_columns(source, kept, details, True).values())


def _one_order(orders: set[tuple[Any, ...]]) -> tuple[Any, ...]:
    if len(orders) > 1:
        raise ValueError("Its partitions do not all have the same ordered categories.")
    return orders.pop()


def _digest_columns(
    source: Source, kept: np.ndarray | None, details: dict[int, _Detail], has_chosen: bool
) -> dict[int, _Digest]:
    digests = [_Digest([], Counter()) for _ in details]
    batches: Iterable[tuple[Source, Sequence[int], np.ndarray | None]]
    if isinstance(source, BatchedSource):
        batches, comm = source.opened(), source.shard.comm
    else:
        batches, comm = [(replace(source), range(source.n_columns), kept)], LOCAL
    for batch, positions, rows in batches:
        if batch.is_numeric_matrix and not has_chosen:
            batch.columns = as_cells(batch.columns)
        for number, (position, detail) in enumerate(details.items()):
            with error_context(source.subject(position)):
                vector = batch.vector(positions[position])
                digests[number] += _digest(vector if rows is None else vector.take(rows), detail)
    pooled = comm.all_reduce(digests, lambda own, other: list(map(operator.iadd, own, other)))
    return dict(zip(details, pooled, strict=True))


def _digest(vector: Vector, detail: _Detail) -> _Digest:
    if isinstance(vector, Numbers) and detail is not _Detail.TALLY:
        is_float = vector.values.dtype.kind == "f"  # then all that matters is whether it is empty
        values = np.zeros(1 - vector.is_empty()) if is_float else vector.present()
        if len(values):
            values = np.unique(values) if detail is _Detail.DISTINCT else _extremes(values, vector)
        return _Digest([replace(vector, values=values, missing=None)], Counter())
    coded, cells = vector.coded(), Counter[Any]()
    counts = coded.counts()
    used = np.flatnonzero(counts).tolist()
    for cell, count in zip(coded.cells(used), counts[used].tolist(), strict=True):
        cells[cell] += count
    cells[None] += len(coded) - cells.total()
    return _Digest(
        [], cells, coded.is_declared, {tuple(coded.cells())} if coded.is_ordered else set()
    )


def _extremes(values: np.ndarray, vector: Numbers) -> np.ndarray:
    """Among times, also the one that is furthest from a whole microsecond."""
    is_fine = vector.kind in ("datetime", "duration") and vector.tick % MICROSECOND
    odd = (values % MICROSECOND).argmax() if is_fine else 0
    return np.array([values.min(), values.max(), values[odd]])


def _tally(digest: _Digest) -> _Tally:
    cells = +digest.cells
    codes = np.arange(len(cells), dtype=np.int32)
    return _Tally(codes, list(cells), digest.is_declared, n_rows=cells.values())


def _stand_in(digest: _Digest) -> Vector | None:
    """None if the batches cannot be joined as they are."""
    if not digest.numbers:
        return _tally(digest)
    if digest.cells or len({(part.kind, part.tick, part.zone) for part in digest.numbers}) > 1:
        return None
    return replace(digest.numbers[0], values=np.concatenate([n.values for n in digest.numbers]))
