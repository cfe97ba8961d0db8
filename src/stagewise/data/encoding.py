"""Learning what a column is, and turning its values into the numbers that trees split on."""

from collections import Counter
from typing import Any

import numpy as np

from stagewise.data.cells import (
    MAX_TICKS,
    PLURALS,
    as_category,
    as_ticks,
    encode_cell,
    is_compatible,
    read_cell,
    wrong_kind,
)
from stagewise.data.codes import code_type, look_up
from stagewise.data.vectors import Coded, Numbers, Vector
from stagewise.model.integer_scale import IntegerScale
from stagewise.model.limits import MAX_CATEGORIES, check_limit
from stagewise.model.schema import MICROSECOND, TIME_KINDS, Category, Column, Kind


def learn_column(name: str, vector: Vector, is_category: bool) -> tuple[Column, np.ndarray]:
    """The description of a training column, and its encoded values."""
    if isinstance(vector, Numbers) and not is_category:
        column = _learn_numbers(name, vector)
        return column, encode_column(vector, column)
    coded = vector.coded()
    counts = coded.counts()
    used = np.flatnonzero(counts).tolist()
    check_limit(len(used), MAX_CATEGORIES, "It", "categories")
    if not is_category and (found := _learn_cells(name, coded, used, counts)):
        return found, _encode_coded(coded, found, used)
    return _learn_categories(name, coded, used, counts)


def encode_column(vector: Vector, column: Column) -> np.ndarray:
    if isinstance(vector, Coded) or column.kind == "category":
        return _encode_coded(vector.coded(), column)
    if not is_compatible(vector.kind, column.kind):
        gaps = vector.gaps()
        if gaps is None or not gaps.all():
            raise wrong_kind(PLURALS[column.kind], PLURALS[vector.kind])
        return np.full(len(vector), np.nan)
    values = vector.values
    if column.kind in TIME_KINDS:
        values = _change_tick(values, vector.tick, column.tick)
    if column.scale is not None:
        if values.dtype.kind == "f":
            return _encode_coded(vector.coded(), column)
        values = column.scale.apply(values)
    if vector.missing is not None:
        values = values.astype(np.result_type(values, np.float32))
        values[vector.missing] = np.nan
    return values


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
    if vector.values.dtype.kind == "f":
        return Column(name)
    integers, tick = vector.present(), MICROSECOND
    if vector.kind in TIME_KINDS:
        if vector.tick % MICROSECOND and (integers // MICROSECOND * MICROSECOND != integers).any():
            tick = 1
        integers = _change_tick(integers, vector.tick, tick)
    return Column(name, vector.kind, tick=tick, scale=IntegerScale.learn(integers))


def _learn_cells(name: str, coded: Coded, used: list[int], counts: np.ndarray) -> Column | None:
    """Describe a column of Python values, or return None if they are categories."""
    if set(map(type, coded.values)) <= {str}:
        return None
    cells = {code: read_cell(coded.values[code]) for code in used}
    rows: Counter[Kind] = Counter()
    for code, (cell_kind, _) in cells.items():
        if cell_kind is not None:
            rows[cell_kind] += counts[code]
    if 2 * rows["category"] >= rows.total():
        return None
    kind = rows.most_common(1)[0][0]
    strays = [at for at, (other, _) in cells.items() if other and not is_compatible(other, kind)]
    if strays:
        raise ValueError(
            f"It holds {PLURALS[kind]}, but {coded.describe_first(strays)}. "
            "Make such cells None or NaN, or name the column in categorical_features."
        )
    contents, tick = [content for other, content in cells.values() if other], MICROSECOND
    if kind in TIME_KINDS:
        tick = 1 if any(content % MICROSECOND for content in contents) else MICROSECOND
        contents = [as_ticks(content, tick) for content in contents]
    return Column(name, "number" if rows["number"] else kind, tick=tick, scale=_scale_of(contents))


def _scale_of(numbers: list[Any]) -> IntegerScale | None:
    for dtype in (np.int64, np.uint64):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if all(type(number) is int and low <= number <= high for number in numbers):
            return IntegerScale.learn(np.array(numbers, dtype))
    return None


def _learn_categories(
    name: str, coded: Coded, used: list[int], counts: np.ndarray
) -> tuple[Column, np.ndarray]:
    spellings: list[Any] = list(map(as_category, coded.cells(used)))
    rows: dict[Any, int] = {}
    for category, count in zip(spellings, counts[used].tolist(), strict=True):
        rows[category] = rows.get(category, 0) + count
    rows.pop(None, None)
    categories: list[Category] = sorted(key for key in rows if not isinstance(key, str))
    categories += sorted(key for key in rows if isinstance(key, str))
    categories.sort(key=rows.__getitem__, reverse=True)
    column = Column(name, "category", tuple(categories))
    table = _blank_table(coded, column)
    table[used] = [column.codes.get(category, -1) for category in spellings]
    return column, look_up(coded.codes, table)


def _blank_table(coded: Coded, column: Column) -> np.ndarray:
    if column.kind == "category":
        return np.full(len(coded.values) + 1, -1, code_type(len(column.categories)))
    return np.full(len(coded.values) + 1, np.nan)


def _encode_coded(coded: Coded, column: Column, used: list[int] | None = None) -> np.ndarray:
    """Encode each distinct value once."""
    try:
        encoded = [encode_cell(value, column) for value in coded.cells(used)]
    except (TypeError, ValueError):
        if used is not None:
            raise
        # Only a value that some row holds is an error.
        return _encode_coded(coded, column, np.flatnonzero(coded.counts()).tolist())
    table = _blank_table(coded, column)
    table[slice(-1) if used is None else used] = encoded
    return look_up(coded.codes, table)
