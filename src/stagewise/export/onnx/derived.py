"""Derived features as graph operations that give the same bits as the model's own kernels."""

import numpy as np

from stagewise.export.onnx.calendar import calendar_part
from stagewise.export.onnx.combinations import combined
from stagewise.export.onnx.graph import Tensor
from stagewise.export.onnx.inputs import ColumnGetter
from stagewise.model.calendar import CALENDAR_PARTS
from stagewise.model.derived import NO_COLUMN, Derived
from stagewise.model.schema import Schema


def derived_features(columns: ColumnGetter, derived: Derived, schema: Schema) -> list[Tensor]:
    """Matrices of doubles that, side by side, are the derived features."""
    parts = [
        calendar_part(columns(at), schema.column(at), CALENDAR_PARTS[part])
        for at, part in derived.calendar.tolist()
    ]
    if len(derived.directions):
        parts.append(_projections(columns, derived))
    parts += combined(columns, derived.combinations)
    stops = derived.key_counts.cumsum()
    for group, start, stop in zip(derived.grouped, stops - derived.key_counts, stops, strict=True):
        parts.append(_lookup(columns, group, derived.keys[start:stop], derived.values[start:stop]))
    # Trees were grown on these as float32.
    return [part.cast(np.float32).cast(np.float64) for part in parts]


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
