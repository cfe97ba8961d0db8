"""The graph's inputs, and the steps that encode them as the model's schema does."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from stagewise.data.decoding import tick_unit
from stagewise.export.onnx.graph import Graph, Tensor
from stagewise.model.fitted import Model
from stagewise.model.integer_scale import EXACT_INTEGERS, IntegerScale
from stagewise.model.schema import CODED_KINDS, TIME_KINDS, Column
from stagewise.model.zone import SECOND, Zone

MISSING_INTEGER = -(2**63)  # which is how NumPy stores NaT
_LARGEST_INTEGER = 2**63 - 1

# From a column's position to a matrix of one column. It holds doubles, or for categories int64
# codes plus one, with 0 for missing and unseen.
ColumnGetter = Callable[[int], Tensor]


def declare_columns(graph: Graph, model: Model) -> ColumnGetter:
    """An input for each column."""
    columns = model.schema.columns
    for position, column in model.schema.encoded.items():
        _check_range(column, model.forest.nodes[model.forest.nodes["feature"] == position])
    inputs = [
        graph.input(_input_name(column, at in model.used_columns), _input_type(column))
        for at, column in enumerate(columns)
    ]
    return cache(lambda at: _encode(inputs[at].apply("Unsqueeze", [1]), columns[at]))


def _input_name(column: Column, is_used: bool) -> str:
    """The name ends in any unit or form, so that a caller cannot send another by mistake."""
    if column.has_digests and is_used:
        return f"{column.name}_digest"
    return f"{column.name}_{tick_unit(column)}" if column.kind in TIME_KINDS else column.name


def _input_type(column: Column) -> type:
    if column.kind not in CODED_KINDS:
        return np.float64 if column.keeps_numbers else np.int64
    if column.category_types <= {str}:
        return object
    values = [value for value in column.categories if not isinstance(value, str)]
    if len(values) == len(column.categories):
        if all(isinstance(value, float) or abs(value) <= EXACT_INTEGERS for value in values):
            return np.float64
        if all(isinstance(value, int) and abs(value) <= _LARGEST_INTEGER for value in values):
            return np.int64
    raise ValueError(
        f"ONNX gives each input one type, and none holds all the categories of {column.name!r}. "
        "Make them text before fitting."
    )


def _check_range(column: Column, splits: np.ndarray) -> None:
    if (scale := column.scale) is None:
        return
    thresholds = splits["threshold"][np.isfinite(splits["threshold"])]
    if (
        max((scale.origin, *scale.steps)) > _LARGEST_INTEGER
        or (thresholds > scale.apply_one(_LARGEST_INTEGER)).any()
    ):
        raise ValueError(f"The export to ONNX reads {column.name!r} as int64, which it exceeds.")


def _encode(values: Tensor, column: Column) -> Tensor:
    if column.missing_range:
        low, high = column.missing_range
        values = (values < low).apply("Or", values > high).where(values, np.nan)
    if column.keeps_numbers:
        return values
    if column.holds_codes:
        whole = (values < 0.0).where(values.apply("Ceil"), values.apply("Floor")) + 0.0  # not -0.0
        found = whole.position_in(np.array(column.categories, np.float64))
        return values.apply("IsNaN").where(0, (found < 1).where(len(column.categories), found))
    if column.kind == "category":
        return _codes_plus_one(values, column)
    if column.kind == "ordinal":
        ranks = np.append(np.nan, np.arange(len(column.categories)))
        return _codes_plus_one(values, column).take_from(ranks)
    local = values if column.zone is None else _clock_times(values, column.zone, column.tick)
    numbers = local.cast(np.float64) if column.scale is None else _rescale(local, column.scale)
    return values.apply("Equal", MISSING_INTEGER).where(np.nan, numbers)


def _codes_plus_one(values: Tensor, column: Column) -> Tensor:
    """Codes plus one. A fraction matches its float32 form too, as it does in `predict`."""
    if not column.categories:
        return values.position_in(np.array([""], object)) * 0
    dtype = _input_type(column)
    if dtype is not np.float64 or all(float(each).is_integer() for each in column.categories):
        return values.position_in(np.array(column.categories, dtype))
    shifted = _look_up(values, column.meanings["number"] | column.codes)
    if singles := column.meanings.get("float32"):
        may_round = (shifted < 1).apply("And", values.apply("Floor") < values)
        rounded = values.cast(np.float32).cast(np.float64)
        shifted = may_round.where(_look_up(rounded, singles), shifted)
    return shifted


def _look_up(values: Tensor, codes: dict[Any, int]) -> Tensor:
    shifted = np.array([-1, *codes.values()]).clip(-1) + 1  # an ambiguous value counts as new
    return values.position_in(np.array(list(codes), np.float64)).take_from(shifted)


def _clock_times(utc: Tensor, zone: Zone, tick: int) -> Tensor:
    offsets = np.array(zone.offsets) * (SECOND // tick)
    if not zone.changes:
        return utc + int(offsets[0])
    return utc + utc.count_reached(np.array(zone.changes) * (SECOND // tick)).take_from(offsets)


def _rescale(integers: Tensor, scale: IntegerScale) -> Tensor:
    high, low = divmod(scale.origin, 2**32)
    highs, lows = integers // 2**32 - high, integers % 2**32 - low
    shifted = highs.cast(np.float64) * 2.0**32 + lows.cast(np.float64)
    if not scale.steps:
        return shifted
    passed = integers.count_reached(np.array(scale.steps))
    return shifted.apply("Max", passed.take_from(np.array((-np.inf, *scale.floors))))
