"""Features that a model computes from the user's columns. Trees number them after those."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np

from stagewise.model.calendar import CALENDAR_PARTS
from stagewise.model.combinations import Combinations
from stagewise.model.file import Arrays, damaged
from stagewise.model.schema import Schema
from stagewise.model.text import TextModel

NO_COLUMN = -1
LOW, HIGH, CENTRE, SPREAD = range(4)
_PREFIX, _COMBINED_PREFIX, _TEXT_PREFIX = "derived.", "combined.", "text."
_NO_COMBINATIONS = Combinations()


def _empty(dtype: type, *shape: int) -> Callable[[], np.ndarray]:
    return partial(np.zeros, shape, dtype)


@dataclass(frozen=True, eq=False)
class Derived:
    """In this order: calendar parts, projections, combinations, lookups, and scores of text."""

    # A calendar part is a column and a position in CALENDAR_PARTS.
    calendar: np.ndarray = field(default_factory=_empty(np.int64, 0, 2))
    # A projection is a weighted sum of clipped, standardised columns; missing counts as the centre.
    projected: np.ndarray = field(default_factory=_empty(np.int64, 0))
    standards: np.ndarray = field(default_factory=_empty(np.float64, 0, 4))  # for each column
    directions: np.ndarray = field(default_factory=_empty(np.float64, 0, 0))  # by projection
    combinations: Combinations = _NO_COMBINATIONS  # on the class, for pickles that lack it
    # A lookup maps the categories of one or two columns to a row of values, or else to zeros.
    # The second may be NO_COLUMN. Its keys are (code + 1) << 32 | (second code + 1), sorted.
    grouped: np.ndarray = field(default_factory=_empty(np.int64, 0, 2))
    key_counts: np.ndarray = field(default_factory=_empty(np.int64, 0))
    keys: np.ndarray = field(default_factory=_empty(np.int64, 0))
    values: np.ndarray = field(default_factory=_empty(np.float32, 0, 0))
    texts: tuple[TextModel, ...] = ()  # one for each of the schema's `text_columns`

    @property
    def n_looked_up(self) -> int:
        return len(self.grouped) * int(self.values.shape[1])

    @property
    def n_supervised(self) -> int:
        """The last features, which were learned from the targets: lookups and scores of text."""
        return self.n_looked_up + sum(text.n_scores for text in self.texts)

    @property
    def n_features(self) -> int:
        return (
            len(self.calendar) + len(self.directions) + len(self.combinations) + self.n_supervised
        )

    def unsupervised(self) -> Self:
        blank, names = Derived(), ("grouped", "key_counts", "keys", "values", "texts")
        return replace(self, **{name: getattr(blank, name) for name in names})

    def sources(self) -> list[dict[int, float]]:
        """For each feature, the user's columns that it comes from, and the fraction of each."""
        fractions = [{column: 1.0} for column in self.calendar[:, 0].tolist()]
        for squares in self.directions**2:
            parts = zip(self.projected.tolist(), (squares / squares.sum()).tolist(), strict=True)
            fractions.append({column: fraction for column, fraction in parts if fraction})
        fractions += self.combinations.sources()
        for first, second in self.grouped.tolist():
            group = {first: 1.0} if second == NO_COLUMN else {first: 0.5, second: 0.5}
            fractions += [group] * self.values.shape[1]
        for text in self.texts:
            fractions += [{text.column: 1.0}] * text.n_scores
        return fractions

    def to_arrays(self) -> Arrays:
        arrays = _arrays_of(self, _PREFIX) if self.n_features else {}
        if self.combinations:
            arrays |= _arrays_of(self.combinations, _COMBINED_PREFIX)
        for text in self.texts:
            arrays |= text.to_arrays(_TEXT_PREFIX)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays, schema: Schema) -> Self:
        parts = _read_like(cls(), arrays, _PREFIX)
        parts["combinations"] = Combinations(
            **_read_like(_NO_COMBINATIONS, arrays, _COMBINED_PREFIX)
        )
        texts = (TextModel.from_arrays(arrays, _TEXT_PREFIX, at) for at in schema.text_columns)
        derived = cls(**parts, texts=tuple(texts))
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
            self.combinations.suits(schema)
            and kinds(self.calendar[:, 0]) <= {"datetime"}
            and set(self.calendar[:, 1].tolist()) <= set(range(len(CALENDAR_PARTS)))
            and not kinds(self.projected) & {"", "category"}
            and kinds(np.append(first, second[second != NO_COLUMN])) <= {"category"}
            and all(np.isfinite(a).all() for a in (self.standards, self.directions, self.values))
            and bool((np.abs(self.directions) <= 1).all())
            and bool((self.directions**2).any(axis=1).all())
        )


def _arrays_of(owner: Any, prefix: str = "") -> Arrays:
    parts = ((part.name, getattr(owner, part.name)) for part in fields(owner))
    return {prefix + name: value for name, value in parts if isinstance(value, np.ndarray)}


def _read_like(blank: Any, arrays: Arrays, prefix: str) -> dict[str, Any]:
    """The stored arrays for the fields of `blank`, whose own stand in for absent ones."""
    parts = {}
    for name, like in _arrays_of(blank).items():
        array = arrays.get(prefix + name, like)
        if (array.dtype, array.ndim) != (like.dtype, like.ndim):
            raise damaged(f"the array {prefix + name!r} is of the wrong type")
        parts[name] = np.require(array, requirements=["C", "A", "W"])
    return parts
