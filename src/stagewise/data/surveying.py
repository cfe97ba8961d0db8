"""Learning the schema of a table that comes in batches, as if it were whole.

Each column is boiled down to a short stand-in, from which `learn_column` learns the same.
"""

import operator
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np

from stagewise.data.batched_sources import BatchedSource
from stagewise.data.categories import learn_levels
from stagewise.data.encoding import learn_column
from stagewise.data.vectors import Coded, Numbers, Vector, as_cells, blaming
from stagewise.model.integer_scale import EXACT_INTEGERS
from stagewise.model.schema import MICROSECOND, Column, column_name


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
    source: BatchedSource, chosen: set[int], from_dtype: bool, ranked: set[int]
) -> list[Column]:
    """`chosen` are the positions that hold categories whatever their type.

    `ranked` are those whose categories keep their order, if they have one.
    """
    columns, names = {}, source.blank_schema().names
    details = {
        at: _Detail.TALLY if at in chosen else _Detail.EXTREMES for at in range(source.n_columns)
    }
    while details:
        for position, digest in _digest_columns(source, details, bool(chosen)).items():
            detail, vector = details.pop(position), _stand_in(digest)
            if vector is None:
                details[position] = _Detail.TALLY
                continue
            is_category = position in chosen or (from_dtype and digest.is_declared)
            with blaming(source.subject(position)):
                name = column_name(names, position)
                if position in ranked and digest.orders:
                    columns[position] = learn_levels(name, _one_order(digest.orders))
                    continue
                columns[position], encoded = learn_column(name, vector, is_category)
            is_scaled = isinstance(vector, Numbers) and columns[position].scale is not None
            if is_scaled and detail is _Detail.EXTREMES and np.ptp(encoded) >= EXACT_INTEGERS:
                details[position] = _Detail.DISTINCT
    return [columns[position] for position in range(source.n_columns)]


def _one_order(orders: set[tuple[Any, ...]]) -> tuple[Any, ...]:
    if len(orders) > 1:
        raise ValueError("Its partitions do not all have the same ordered categories.")
    return orders.pop()


def _digest_columns(
    source: BatchedSource, details: dict[int, _Detail], has_chosen: bool
) -> dict[int, _Digest]:
    digests = [_Digest([], Counter()) for _ in details]
    for batch, positions, kept in source.opened():
        if batch.is_numeric_matrix and not has_chosen:
            batch.columns = as_cells(batch.columns)
        for number, (position, detail) in enumerate(details.items()):
            with blaming(source.subject(position)):
                vector = batch.vector(positions[position])
                digests[number] += _digest(vector if kept is None else vector.take(kept), detail)
    pooled = source.share.crew.merge(
        digests, lambda own, other: list(map(operator.iadd, own, other))
    )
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


def _stand_in(digest: _Digest) -> Vector | None:
    """None if the batches cannot be joined as they are."""
    if not digest.numbers:
        cells = +digest.cells
        return _Tally(np.arange(len(cells), dtype=np.int32), list(cells), n_rows=cells.values())
    if digest.cells or len({(part.kind, part.tick, part.zone) for part in digest.numbers}) > 1:
        return None
    return replace(digest.numbers[0], values=np.concatenate([n.values for n in digest.numbers]))
