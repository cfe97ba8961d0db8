"""Typed columns: the two forms that a column takes, whichever library it came from."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stagewise.data.cells import (
    FLOAT_TYPES,
    INTEGER_TYPES,
    NANOSECONDS,
    ZonedTime,
    not_a_cell,
    numpy_ticks,
)
from stagewise.data.codes import count_codes, factorize
from stagewise.model.integer_scale import EXACT_INTEGERS
from stagewise.model.literals import Kind
from stagewise.model.schema import TIME_KINDS
from stagewise.model.table import CELL_TYPES
from stagewise.model.zone import Zone


@dataclass(slots=True)
class Numbers:
    values: np.ndarray  # one of CELL_TYPES; times are int64
    kind: Kind = "number"
    missing: np.ndarray | None = None  # a mask, besides any NaN among the values
    tick: int = 1  # nanoseconds in each step of a time
    zone: Zone | None = None  # if there is one, the times are in UTC

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray) -> Self:
        missing = None if self.missing is None else self.missing[rows]
        return replace(self, values=self.values[rows], missing=missing)

    def present(self) -> np.ndarray:
        return self.values if self.missing is None else self.values[~self.missing]

    def gaps(self) -> np.ndarray | None:
        """A mask of all the missing rows, or None if there are none."""
        gaps = self.missing
        if self.values.dtype.kind == "f":
            gaps = np.isnan(self.values) if gaps is None else gaps | np.isnan(self.values)
        return gaps if gaps is not None and gaps.any() else None

    def is_empty(self) -> bool:
        """Whether every row is missing. The first row nearly always settles it."""
        if len(self) and self.values[0] == self.values[0] and self.missing is None:
            return False
        gaps = self.gaps()
        return not len(self) or (gaps is not None and bool(gaps.all()))

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Some of the values as booleans or times again, if that is what they were."""
        if self.kind in TIME_KINDS:
            letter = "M" if self.kind == "datetime" else "m"
            unit, tick = next(pair for pair in NANOSECONDS.items() if self.tick % pair[1] == 0)
            return (values * (self.tick // tick)).view(f"{letter}8[{unit}]")
        return values.astype(bool) if self.kind == "boolean" else values

    def coded(self) -> "Coded":
        values = np.ascontiguousarray(self.values)  # it is read several times
        gaps = replace(self, values=values).gaps()
        codes, distinct = factorize(values if gaps is None else values[~gaps])
        if gaps is not None:
            codes, present = np.full(len(gaps), -1, codes.dtype), codes
            codes[~gaps] = present
        return Coded(codes, self.restore(distinct), zone=self.zone)


@dataclass(slots=True)
class Coded:
    codes: np.ndarray  # signed positions in `values`; -1 is missing
    values: Sequence[Any] | np.ndarray  # may hold unused, repeated and missing values
    is_declared: bool = False  # its library types it as a category
    is_ordered: bool = False  # and says that `values` are in order
    zone: Zone | None = None  # of `values` that are NumPy times

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, codes=self.codes[rows])

    def coded(self) -> Self:
        return self

    def cells(self, codes: list[int] | None = None) -> Sequence[Any]:
        """All the values, or those of some codes, as Python objects."""
        if isinstance(self.values, np.ndarray):
            chosen = self.values if codes is None else self.values[codes]
            if self.zone is not None:
                return [ZonedTime(time, self.zone) for time in chosen]
            return list(chosen) if chosen.dtype.kind in "Mm" else chosen.tolist()
        return self.values if codes is None else [self.values[code] for code in codes]

    def counts(self) -> np.ndarray:
        return count_codes(self.codes, len(self.values))

    def value_counts(self) -> tuple[Sequence[Any], np.ndarray]:
        """The values that some row holds, and how many rows hold each."""
        counts = self.counts()
        return self.cells(np.flatnonzero(counts).tolist()), counts[counts > 0]

    def first_row(self, codes: Sequence[int] | np.ndarray) -> int:
        return int(np.isin(self.codes, codes).argmax())

    def describe_first(self, codes: Sequence[int]) -> str:
        row = self.first_row(codes)
        return f"row {row} is {self.values[self.codes[row]]!r}"


Vector = Numbers | Coded


@contextmanager
def error_context(subject: str) -> Iterator[None]:
    """Prefix an error with the column or argument that it is about."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{subject} cannot be used. {error}") from None


def as_cells(array: np.ndarray) -> np.ndarray:
    """An array of real numbers in one of `CELL_TYPES`, without a copy where possible."""
    dtype = array.dtype
    if dtype in CELL_TYPES:
        return array if array.flags.aligned else array.copy()
    if dtype.kind == "b":
        return array.view(np.uint8)
    if dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    if dtype.kind == "f":
        return array.astype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return array.astype(dtype.newbyteorder("="))


def from_array(array: np.ndarray, missing: np.ndarray | None = None) -> Vector:
    if isinstance(array, np.ma.MaskedArray):
        array, missing = array.data, np.ma.getmaskarray(array)
    letter = array.dtype.kind
    if letter in "fiubc":
        return Numbers(as_cells(array), "boolean" if letter == "b" else "number", missing)
    if letter in "Mm":
        ticks, tick = numpy_ticks(array.astype(array.dtype.newbyteorder("="), copy=False))
        gaps = np.isnat(array) if missing is None else missing | np.isnat(array)
        kind: Kind = "datetime" if letter == "M" else "duration"
        return Numbers(ticks, kind, gaps if gaps.any() else None, tick)
    return from_objects((array if missing is None else np.ma.array(array, mask=missing)).tolist())


def from_objects(cells: Sequence[Any]) -> Vector:
    starts_with_text = len(cells) > 0 and type(cells[0]) is str
    types: set[type] = {str} if starts_with_text else set(map(type, cells))
    if types == {bool}:
        return from_array(np.array(cells))
    if types <= FLOAT_TYPES | INTEGER_TYPES | {type(None)} and types != {type(None)}:
        numbers = _exact_array(cells, types)
        if numbers is not None:
            return Numbers(numbers)
    try:
        positions = {cell: position for position, cell in enumerate(dict.fromkeys(cells))}
    except TypeError:
        unhashable = (cell for cell in cells if not isinstance(cell, Hashable))
        raise not_a_cell(next(unhashable, ())) from None
    codes = np.fromiter(map(positions.__getitem__, cells), np.int32, len(cells))
    return Coded(codes, list(positions))


def _exact_array(cells: Sequence[Any], types: set[type]) -> np.ndarray | None:
    """Python numbers as an array, unless that would round an integer."""
    try:
        numbers = np.array(cells, np.int64 if types <= {int, np.int64} else np.float64)
    except OverflowError:
        return None
    may_round = numbers.dtype.kind == "f" and types & INTEGER_TYPES
    return None if may_round and (np.abs(numbers) >= EXACT_INTEGERS).any() else numbers
