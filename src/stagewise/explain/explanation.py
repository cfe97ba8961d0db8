"""Contributions as a `shap.Explanation`, beside the user's own values."""

from typing import Any, Self

import numpy as np
import shap

from stagewise.data.cells import NUMBER_TYPES, is_missing
from stagewise.data.decoding import decode
from stagewise.data.sources import open_source, read_sparse
from stagewise.data.tables import match_columns
from stagewise.data.vectors import Numbers, Vector
from stagewise.explain.columns import column_values
from stagewise.model.fitted import Model
from stagewise.model.schema import CODED_KINDS, TIME_KINDS, Column
from stagewise.model.table import SparseTable, Table

_MISSING = "(missing)"
_LABEL_LENGTH = 32
_SECONDS_IN = {"datetime": 365.2425 * 86_400, "duration": 86_400.0}  # a year, and a day


class Time(float):
    """A date in years or a duration in days, which shap can put on an axis, but prints in full."""

    text: str

    @classmethod
    def of(cls, number: float, text: str) -> Self:
        time = cls(number)
        time.text = text
        return time

    def __repr__(self) -> str:
        return self.text


def explanation(
    model: Model, X: Any, table: Table, contributions: np.ndarray, score_names: list[str]
) -> shap.Explanation:
    """`table` is X as the trees see it. `contributions` has the base value in its last column."""
    schema, source = model.schema, open_source(X, "X")
    names, labels = [column.name for column in schema.columns], None
    positions = match_columns(source, schema, "The model")
    if source.names is not None and not source.has_integer_labels:
        names = [source.names[position] for position in positions]
    if source.sparse is not None:
        absent = np.nan if schema.absent_is_missing else 0.0
        data = SparseTable(read_sparse(source), absent).dense()
    else:
        columns = [
            _own_values(source.vector(position), column_values(table, at), schema.columns[at])
            for at, position in enumerate(positions)
        ]
        data = np.column_stack([values for values, _ in columns])
        if data.dtype == object:
            labels = np.column_stack([shown for _, shown in columns])
    is_several = contributions.ndim == 3  # shap has the scores on the last axis
    values = contributions[..., :-1]
    return shap.Explanation(
        np.ascontiguousarray(values.swapaxes(1, 2) if is_several else values),
        base_values=contributions[..., -1].copy(),
        data=data,
        display_data=labels,
        feature_names=names,
        output_names=score_names if is_several else None,
    )


def _own_values(vector: Vector, encoded: np.ndarray, column: Column) -> tuple[np.ndarray, ...]:
    """A column's values, and what a plot prints for them."""
    if column.kind in TIME_KINDS:
        values = _times(encoded, column)
    elif isinstance(vector, Numbers) and vector.kind not in TIME_KINDS:
        values = vector.values.astype(np.float64)
        if vector.missing is not None:
            values[vector.missing] = np.nan
    elif column.kind in CODED_KINDS:
        return _categories(vector)
    else:  # numbers that came as objects or text
        values = encoded.astype(np.float64)
    return values, values


def _categories(vector: Vector) -> tuple[np.ndarray, ...]:
    """shap needs a column to be all numbers or all text."""
    coded = vector.coded()
    cells = [None if is_missing(cell) else cell for cell in (*coded.cells(), None)]
    if set(map(type, cells)) <= NUMBER_TYPES | {type(None)}:
        numbers = np.array(cells, np.float64)[coded.codes]
        return numbers, numbers
    texts = [_MISSING if cell is None else str(cell) for cell in cells]
    return tuple(np.array(each, object)[coded.codes] for each in (texts, [*map(_label, texts)]))


def _label(text: str) -> str:
    """One short line, in which Matplotlib sees no formula."""
    line = " ".join(text.split())
    short = line if len(line) <= _LABEL_LENGTH else line[: _LABEL_LENGTH - 1] + "…"
    return short.replace("$", r"\$")


def _times(encoded: np.ndarray, column: Column) -> np.ndarray:
    ticks, codes = np.unique(encoded, return_inverse=True)
    is_known = ~np.isnan(ticks)
    times = decode(ticks[is_known], column)
    numbers = times.view(np.int64) * (column.tick / 1e9) / _SECONDS_IN[column.kind]
    if column.kind == "datetime":
        numbers, texts = numbers + 1970, np.datetime_as_string(times, "auto").tolist()
    else:
        texts = list(map(str, times.astype("m8[us]").tolist()))
    cells = np.full(len(ticks), np.nan, object)
    cells[is_known] = np.fromiter(map(Time.of, numbers.tolist(), texts), object)
    return cells[codes]
