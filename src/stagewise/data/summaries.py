"""Column summaries: vectors from which `learn_column` learns what it would from all the rows.

A column in memory is its own summary. One in batches is reduced to its extremes or value counts.
"""

import operator
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Self

import numpy as np

from stagewise.data.batched_sources import BatchedSource
from stagewise.data.encoding import learn_column
from stagewise.data.parameters import ColumnOptions
from stagewise.data.sources import Source
from stagewise.data.vectors import Coded, Numbers, Vector, error_context
from stagewise.model.integer_scale import EXACT_INTEGERS
from stagewise.model.schema import MICROSECOND, TIME_KINDS


class _Detail(Enum):
    EXTREMES = "enough for nearly every column of numbers"
    DISTINCT = "for integers too far apart for float64"
    COUNTS = "for categories, and for a column whose batches differ in type"


@dataclass(slots=True)
class _ValueCounts(Coded):
    """Each value once, with how many rows hold it."""

    n_rows: Collection[int] = ()

    def counts(self) -> np.ndarray:
        return np.fromiter(self.n_rows, np.int64)

    def describe_first(self, codes: Any) -> str:
        return f"one row is {self.values[codes[0]]!r}"


@dataclass
class _Statistics:
    """Of one column in some of the batches."""

    numbers: list[Numbers] = field(default_factory=list)
    cells: Counter[Any] = field(default_factory=Counter)
    is_declared: bool = False
    orders: set[tuple[Any, ...]] = field(default_factory=set)  # the levels of ordered categories

    def __iadd__(self, other: Self) -> Self:
        self.numbers += other.numbers
        self.cells.update(other.cells)
        self.is_declared |= other.is_declared
        self.orders |= other.orders
        return self

    def summary(self, needs_order: bool) -> Vector | None:
        """None if the batches differ in type."""
        if needs_order and self.orders and not self.numbers:
            if len(self.orders) > 1:
                raise ValueError("Its partitions do not all have the same ordered categories.")
            return Coded(np.empty(0, np.int32), self.orders.pop(), is_ordered=True)
        if not self.numbers:
            cells = +self.cells
            codes = np.arange(len(cells), dtype=np.int32)
            return _ValueCounts(codes, list(cells), self.is_declared, n_rows=cells.values())
        if self.cells or len({(part.kind, part.tick, part.zone) for part in self.numbers}) > 1:
            return None
        return replace(self.numbers[0], values=np.concatenate([n.values for n in self.numbers]))


def summarize(
    source: Source, positions: dict[int, int], options: ColumnOptions
) -> Iterator[tuple[int, Vector]]:
    """`positions` maps each wanted column's position in the schema to that in the source."""
    if not isinstance(source, BatchedSource):
        for at, position in positions.items():
            yield at, _read(source, position, options)
        return
    details = {
        at: _Detail.COUNTS if at in options.categorical else _Detail.EXTREMES for at in positions
    }
    while details:  # a column that turns out to need more detail takes another pass
        for at, statistics in _scan(source, positions, details, options).items():
            with error_context(source.subject(positions[at])):
                summary = statistics.summary(at in options.monotonic)
            if summary is None:
                details[at] = _Detail.COUNTS
            elif details[at] is _Detail.EXTREMES and _is_too_wide(summary):
                details[at] = _Detail.DISTINCT
            else:
                del details[at]
                yield at, summary


def _read(batch: Source, position: int, options: ColumnOptions) -> Vector:
    try:  # on thousands of short columns, entering `error_context` would cost more than the read
        vector = batch.vector(position)
    except (TypeError, ValueError):
        with error_context(batch.subject(position)):
            raise
    if batch.is_numeric_matrix and not options.categorical and isinstance(vector, Numbers):
        vector.kind = "number"  # a boolean matrix is used in place, as any numeric one is
    return vector


def _scan(
    source: BatchedSource,
    positions: dict[int, int],
    details: dict[int, _Detail],
    options: ColumnOptions,
) -> dict[int, _Statistics]:
    """One pass over every worker's batches."""
    totals = {at: _Statistics() for at in details}
    for batch, in_batch in source.opened():
        for at, detail in details.items():
            totals[at] += _statistics(_read(batch, in_batch[positions[at]], options), detail)
    return source.shard.comm.all_reduce(
        totals, lambda own, other: {at: operator.iadd(own[at], other[at]) for at in own}
    )


def _statistics(vector: Vector, detail: _Detail) -> _Statistics:
    if isinstance(vector, Numbers) and detail is not _Detail.COUNTS:
        is_float = vector.values.dtype.kind == "f"  # then all that matters is whether it is empty
        values = np.zeros(1 - vector.is_empty()) if is_float else vector.present()
        if len(values):
            values = np.unique(values) if detail is _Detail.DISTINCT else _extremes(values, vector)
        return _Statistics([replace(vector, values=values, missing=None)])
    coded, cells = vector.coded(), Counter[Any]()
    distinct, counts = coded.value_counts()
    for cell, count in zip(distinct, counts.tolist(), strict=True):
        cells[cell] += count
    cells[None] += len(coded) - cells.total()
    orders = {tuple(coded.cells())} if coded.is_ordered else set()
    return _Statistics([], cells, coded.is_declared, orders)


def _extremes(values: np.ndarray, vector: Numbers) -> np.ndarray:
    """Among times, also the one that is furthest from a whole microsecond."""
    is_fine = vector.kind in TIME_KINDS and vector.tick % MICROSECOND
    odd = (values % MICROSECOND).argmax() if is_fine else 0
    return np.array([values.min(), values.max(), values[odd]])


def _is_too_wide(extremes: Vector) -> bool:
    """Whether a shift alone cannot keep the integers between these apart in float64."""
    if not isinstance(extremes, Numbers):
        return False
    column, encoded = learn_column("", extremes, is_category=False)
    return column.scale is not None and np.ptp(encoded) >= EXACT_INTEGERS
