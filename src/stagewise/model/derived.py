"""Features that a model computes from the user's columns. Trees number them after those."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Self

import numpy as np

from stagewise.model.calendar import CALENDAR_PARTS
from stagewise.model.file import Arrays, damaged
from stagewise.model.schema import Schema

NO_COLUMN = -1
LOW, HIGH, CENTRE, SPREAD = range(4)
_PREFIX = "derived."


def _empty(dtype: type, *shape: int) -> Callable[[], np.ndarray]:
    return partial(np.zeros, shape, dtype)


@dataclass(frozen=True, eq=False)
class Derived:
    """Three kinds, in this order: calendar parts, projections, and lookups by category."""

    # A calendar part is a column and a position in CALENDAR_PARTS.
    calendar: np.ndarray = field(default_factory=_empty(np.int64, 0, 2))
    # A projection is a weighted sum of clipped, standardised columns; missing counts as the centre.
    projected: np.ndarray = field(default_factory=_empty(np.int64, 0))
    standards: np.ndarray = field(default_factory=_empty(np.float64, 0, 4))  # for each column
    directions: np.ndarray = field(default_factory=_empty(np.float64, 0, 0))  # by projection
    # A lookup maps the categories of one or two columns to a row of values, or else to zeros.
    # The second may be NO_COLUMN. Its keys are (code + 1) << 32 | (second code + 1), sorted.
    grouped: np.ndarray = field(default_factory=_empty(np.int64, 0, 2))
    key_counts: np.ndarray = field(default_factory=_empty(np.int64, 0))
    keys: np.ndarray = field(default_factory=_empty(np.int64, 0))
    values: np.ndarray = field(default_factory=_empty(np.float32, 0, 0))

    @property
    def n_looked_up(self) -> int:
        return len(self.grouped) * int(self.values.shape[1])

    @property
    def n_features(self) -> int:
        return len(self.calendar) + len(self.directions) + self.n_looked_up

    def without_lookups(self) -> Self:
        return type(self)(self.calendar, self.projected, self.standards, self.directions)

    def sources(self) -> list[dict[int, float]]:
        """For each feature, the user's columns that it comes from, and the fraction of each."""
        fractions = [{column: 1.0} for column in self.calendar[:, 0].tolist()]
        for squares in self.directions**2:
            parts = zip(self.projected.tolist(), (squares / squares.sum()).tolist(), strict=True)
            fractions.append({column: fraction for column, fraction in parts if fraction})
        for first, second in self.grouped.tolist():
            group = {first: 1.0} if second == NO_COLUMN else {first: 0.5, second: 0.5}
            fractions += [group] * self.values.shape[1]
        return fractions

    def to_arrays(self) -> Arrays:
        names = [part.name for part in fields(self)] if self.n_features else []
        return {_PREFIX + name: getattr(self, name) for name in names}

    @classmethod
    def from_arrays(cls, arrays: Arrays, schema: Schema) -> Self:
        parts, blank = {}, cls()
        for part in fields(cls):
            like = getattr(blank, part.name)
            array = arrays.get(_PREFIX + part.name, like)
            if (array.dtype, array.ndim) != (like.dtype, like.ndim):
                raise damaged(f"the array {_PREFIX + part.name!r} is of the wrong type")
            parts[part.name] = np.require(array, requirements=["C", "A", "W"])
        derived = cls(**parts)
        if not (derived._has_sound_shapes() and derived._suits(schema)):
            raise damaged("its derived features do not fit its columns")
        return derived

    def _has_sound_shapes(self) -> bool:
        return (
            self.calendar.shape[1] == self.grouped.shape[1] == 2
            and self.standards.shape == (len(self.projected), 4)
            and self.directions.shape[1] == len(self.projected)
            and (len(self.projected) > 0 or len(self.directions) == 0)
            and len(self.key_counts) == len(self.grouped)
            and bool((self.key_counts > 0).all())
            and sum(self.key_counts.tolist()) == len(self.keys) == len(self.values)
        )

    def _suits(self, schema: Schema) -> bool:
        def kinds(columns: np.ndarray) -> set[str]:
            known = range(schema.n_features)
            return {schema.column(at).kind if at in known else "" for at in columns.tolist()}

        first, second = self.grouped.T
        return (
            kinds(self.calendar[:, 0]) <= {"datetime"}
            and set(self.calendar[:, 1].tolist()) <= set(range(len(CALENDAR_PARTS)))
            and not kinds(self.projected) & {"", "category"}
            and kinds(np.append(first, second[second != NO_COLUMN])) <= {"category"}
            and all(np.isfinite(a).all() for a in (self.standards, self.directions, self.values))
            and bool((np.abs(self.directions) <= 1).all())
            and bool((self.directions**2).any(axis=1).all())
        )
