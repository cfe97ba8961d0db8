"""Derived features as graph operations that give the same bits as the model's own kernels."""

import numpy as np

from stagewise.export.onnx.graph import Tensor
from stagewise.export.onnx.inputs import ColumnGetter
from stagewise.model.derived import CALENDAR_PARTS, NO_COLUMN, Derived
from stagewise.model.schema import Column, Schema

_DAYS_IN_400_YEARS = 146_097
_DAYS_TO_MARCH_2000 = 11_017  # years that start in March end with their leap day
_MONTH_LENGTHS = (31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31, 29)


def derived_features(columns: ColumnGetter, derived: Derived, schema: Schema) -> list[Tensor]:
    """Matrices of doubles that, side by side, are the derived features."""
    parts = [
        _calendar_part(columns(at), schema.column(at), CALENDAR_PARTS[part])
        for at, part in derived.calendar.tolist()
    ]
    if len(derived.directions):
        parts.append(_projections(columns, derived))
    stops = derived.key_counts.cumsum()
    for group, start, stop in zip(derived.grouped, stops - derived.key_counts, stops, strict=True):
        parts.append(_lookup(columns, group, derived.keys[start:stop], derived.values[start:stop]))
    # Trees were grown on these as float32.
    return [part.cast(np.float32).cast(np.float64) for part in parts]


def _calendar_part(ticks: Tensor, column: Column, part: str) -> Tensor:
    is_missing = ticks.apply("IsNaN")
    elapsed = (ticks + float(column.scale.origin if column.scale else 0)) / (1e9 / column.tick)
    seconds = is_missing.where(0.0, elapsed).apply("Floor").cast(np.int64)
    if part == "hour":
        values = (seconds % 86_400 / 60).cast(np.float64) / 60.0
    elif part == "weekday":
        values = ((seconds // 86_400 + 3) % 7).cast(np.float64)
    else:
        months = np.roll(np.arange(1.0, 13.0), -2).repeat(_MONTH_LENGTHS)
        days = np.concatenate([np.arange(1.0, length + 1) for length in _MONTH_LENGTHS])
        values = _days_since_march(seconds // 86_400).take_from(months if part == "month" else days)
    return is_missing.where(np.nan, values)


def _days_since_march(days: Tensor) -> Tensor:
    """Take off whole spans of 400, 100, 4 and 1 years. The last of four spans has the leap day."""
    days = (days - _DAYS_TO_MARCH_2000) % _DAYS_IN_400_YEARS
    days = _within_last_of_four(days, 36_524) % 1_461
    return _within_last_of_four(days, 365)


def _within_last_of_four(days: Tensor, span: int) -> Tensor:
    return days - (days / span).apply("Min", 3) * span


def _projections(columns: ColumnGetter, derived: Derived) -> Tensor:
    terms = []
    for at, standard, weights in zip(
        derived.projected.tolist(), derived.standards, derived.directions.T, strict=True
    ):
        values, (low, high, centre, spread) = columns(at), standard
        clipped = (values < low).where(low, (values > high).where(high, values))
        terms.append(values.apply("IsNaN").where(0.0, (clipped - centre) / spread) * weights)
    return sum(terms[1:], terms[0])  # one by one, since a matrix product would round differently


def _lookup(
    columns: ColumnGetter, group: np.ndarray, keys: np.ndarray, values: np.ndarray
) -> Tensor:
    first, second = group.tolist()
    key = columns(first) * 2**32
    if second != NO_COLUMN:
        key += columns(second)
    rows = np.vstack([np.zeros_like(values[:1]), values])
    return key.position_in(keys).apply("Squeeze", [1]).take_from(rows)
