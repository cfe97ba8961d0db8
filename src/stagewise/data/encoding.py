"""Learning what a column is, and turning its values into the numbers that trees split on."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from stagewise.data.categories import MISSING, category_code, learn_categories, learn_levels
from stagewise.data.cells import (
    MAX_TICKS,
    PLURALS,
    as_ticks,
    check_zones,
    clock_time,
    is_compatible,
    read_cell,
    read_value,
    shared_zone,
    wrong_kind,
)
from stagewise.data.codes import code_type, look_up
from stagewise.data.dates import read_date, read_dates
from stagewise.data.vectors import Coded, Numbers, Vector
from stagewise.model.integer_scale import IntegerScale
from stagewise.model.limits import MAX_CATEGORIES, check_limit
from stagewise.model.literals import Kind, read_text
from stagewise.model.schema import CODED_KINDS, MICROSECOND, TIME_KINDS, Column
from stagewise.model.zone import Zone


def learn_column(
    name: str, vector: Vector, is_category: bool, needs_order: bool = False
) -> tuple[Column, np.ndarray]:
    """The description of a training column, and its encoded values."""
    if isinstance(vector, Numbers) and not is_category:
        column = _learn_numbers(name, vector)
        return column, encode_column(vector, column)
    coded = vector.coded()
    counts = coded.counts()
    used = np.flatnonzero(counts).tolist()
    check_limit(len(used), MAX_CATEGORIES, "It", "categories")
    if needs_order and coded.is_ordered:
        column = learn_levels(name, coded.cells())
        return column, _encode_coded(coded, column, used)
    if not is_category and (found := _learn_cells(name, coded, used, counts)):
        return found, _encode_coded(coded, found, used)
    column, codes = learn_categories(name, coded.cells(used), counts[used].tolist())
    table = _blank_table(coded, column)
    table[used] = codes
    return column, look_up(coded.codes, table)


def encode_cell(value: Any, column: Column) -> float:
    """The number that the trees see for this value."""
    if column.kind in CODED_KINDS:
        code = category_code(value, column)
        return math.nan if code == MISSING and column.kind == "ordinal" else code
    given = read_value(read_date(value, column.date_format) if column.date_format else value)
    typed = read_text(given.content) if given.kind == "category" else given
    if given.kind is None or typed.kind is None or column.is_empty:
        return math.nan
    if not is_compatible(typed.kind, column.kind):
        raise wrong_kind(PLURALS[column.kind], f"{PLURALS[given.kind]}, such as {value!r}")
    content = typed.content
    if column.missing_range and column.counts_as_missing(content):
        return math.nan
    if typed.kind in TIME_KINDS:
        content = as_ticks(clock_time(typed, column.zone), column.tick)
    return float(content) if column.scale is None else column.scale.apply_one(content)


def encode_column(vector: Vector, column: Column) -> np.ndarray:
    if isinstance(vector, Coded) and column.date_format:
        vector = read_dates(vector, column.date_format)
    if isinstance(vector, Coded) or column.kind in CODED_KINDS:
        return _encode_coded(vector.coded(), column)
    if column.is_empty or (vector.kind != column.kind and vector.is_empty()):
        return np.full(len(vector), np.nan, np.float32)
    if not is_compatible(vector.kind, column.kind):
        raise wrong_kind(PLURALS[column.kind], PLURALS[vector.kind])
    values = vector.values
    if column.kind in TIME_KINDS:
        values = _change_tick(_clock_times(vector, column.zone), vector.tick, column.tick)
    if column.scale is not None:
        if values.dtype.kind == "f":
            return _encode_coded(vector.coded(), column)
        values = column.scale.apply(values)
    if vector.missing is not None:
        values = values.astype(np.result_type(values, np.float32))
        values[vector.missing] = np.nan
    if column.missing_range:
        values = np.ascontiguousarray(values)  # it is read three times
        values = np.where(column.counts_as_missing(values), np.nan, values)
    return values


def _clock_times(times: Numbers, zone: Zone | None) -> np.ndarray:
    """As `clock_time` does for one."""
    if times.zone is not None and zone is not None:
        return zone.clock_times(times.values, times.tick)
    if times.zone is not None:
        utc = times.present()
        is_shifted = (times.zone.clock_times(utc, times.tick) != utc).any()
        check_zones(zone, True, is_shifted or times.zone.is_mixed)
    elif not times.is_empty():
        check_zones(zone, False, False)
    return times.values


def _change_tick(ticks: np.ndarray, old: int, new: int) -> np.ndarray:
    """Count times in other steps, as `as_ticks` does for one."""
    if old <= new:
        return ticks if old == new else ticks // (new // old)
    reach = MAX_TICKS // (old // new)
    changed = ticks * (old // new)
    changed[ticks > reach] = MAX_TICKS
    changed[ticks < -reach] = -MAX_TICKS
    return changed


def _learn_numbers(name: str, vector: Numbers) -> Column:
    if vector.is_empty():
        return Column(name, vector.kind, is_empty=True)
    if vector.values.dtype.kind == "f":
        return Column(name)
    integers, tick = vector.present(), MICROSECOND
    if vector.kind in TIME_KINDS:
        if vector.zone is not None:
            integers = vector.zone.clock_times(integers, vector.tick)
        if vector.tick % MICROSECOND and (integers // MICROSECOND * MICROSECOND != integers).any():
            tick = 1
        integers = _change_tick(integers, vector.tick, tick)
    return Column(
        name, vector.kind, tick=tick, scale=IntegerScale.learn(integers), zone=vector.zone
    )


def _learn_cells(name: str, coded: Coded, used: list[int], counts: np.ndarray) -> Column | None:
    """Describe a column of Python values, or return None if they are categories."""
    if set(map(type, coded.values)) <= {str}:
        return None
    values = coded.cells(used)
    cells = dict(zip(used, map(read_cell, values), strict=True))
    rows: Counter[Kind] = Counter()
    for code, (cell_kind, _) in cells.items():
        if cell_kind is not None:
            rows[cell_kind] += counts[code]
    if 2 * rows["category"] >= rows.total():
        return None
    kind = rows.most_common(1)[0][0]
    mismatches = [
        at for at, (other, _) in cells.items() if other and not is_compatible(other, kind)
    ]
    if mismatches:
        raise ValueError(
            f"It holds {PLURALS[kind]}, but {coded.describe_first(mismatches)}. "
            "Make such cells None or NaN, or name the column in categorical_features."
        )
    column = Column(name, "number" if rows["number"] else kind)
    contents = [content for other, content in cells.values() if other]
    if kind in TIME_KINDS:
        zone = shared_zone(values)
        tick = 1 if any(content % MICROSECOND for content in contents) else MICROSECOND
        typed_values = (typed for typed in map(read_value, values) if typed.kind)
        contents = [as_ticks(clock_time(typed, zone), tick) for typed in typed_values]
        column = replace(column, tick=tick, zone=zone)
    return replace(column, scale=_scale_of(contents))


def _scale_of(numbers: list[Any]) -> IntegerScale | None:
    for dtype in (np.int64, np.uint64):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if all(type(number) is int and low <= number <= high for number in numbers):
            return IntegerScale.learn(np.array(numbers, dtype))
    return None


def _blank_table(coded: Coded, column: Column) -> np.ndarray:
    if column.kind == "category":
        return np.full(len(coded.values) + 1, -1, code_type(len(column.categories)))
    return np.full(len(coded.values) + 1, np.nan)


def _encode_coded(coded: Coded, column: Column, used: list[int] | None = None) -> np.ndarray:
    """Encode each distinct value once."""
    encode = category_code if column.kind == "category" else encode_cell
    known = column.codes  # nearly every value is a string in it, which then needs no call
    try:
        encoded = [
            known[value] if type(value) is str and value in known else encode(value, column)
            for value in coded.cells(used)
        ]
    except (TypeError, ValueError):
        if used is not None:
            raise
        # Only a value that some row holds is an error.
        return _encode_coded(coded, column, np.flatnonzero(coded.counts()).tolist())
    table = _blank_table(coded, column)
    table[slice(-1) if used is None else used] = encoded
    return look_up(coded.codes, table)
