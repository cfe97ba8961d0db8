"""Numbering a column's categories, and finding a value among them whatever its type."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stagewise.data.cells import PLURALS, clock_time, read_value, shared_zone, wrong_kind
from stagewise.data.free_text import is_free_text
from stagewise.model.literals import AMBIGUOUS, Category, TypedValue, as_float32, digest, read_text
from stagewise.model.schema import TIME_KINDS, Column
from stagewise.model.zone import SECOND, Zone

MISSING = -1


def as_category(value: Any, zone: Zone | None) -> Category | None:
    """The canonical form of a value, whichever library they come from."""
    if value is None or type(value) is str or (type(value) is int and abs(value) < 2**64):
        return value
    typed = read_value(value)
    if typed.kind not in TIME_KINDS:
        return typed.content
    seconds, fraction = divmod(clock_time(typed, zone), SECOND)
    whole = (np.datetime64 if typed.kind == "datetime" else np.timedelta64)(seconds, "s")
    return f"{whole} + {fraction} ns" if fraction else str(whole)


def learn_categories(
    name: str, cells: Sequence[Any], counts: Iterable[int]
) -> tuple[Column, list[int]]:
    """The column whose rows hold each cell that often, and the code of each cell."""
    zone = shared_zone(cells)
    canonical = [as_category(cell, zone) for cell in cells]
    rows = count_rows(canonical, counts)
    categories = commonest_first(rows)
    codes = {category: code for code, category in enumerate(categories)}
    has_digests = holds_free_text(categories, sum(rows.values()))
    column = Column(
        name,
        "category",
        digested(categories) if has_digests else tuple(categories),
        zone=zone,
        is_empty=not rows,
        has_digests=has_digests,
        singleton_share=list(rows.values()).count(1) / sum(rows.values()) if rows else 1.0,
    )
    return column, [MISSING if category is None else codes[category] for category in canonical]


def learn_levels(name: str, levels: Sequence[Any]) -> Column:
    """Levels that no row holds are kept, because their place in the order is known."""
    zone = shared_zone(levels)
    canonical = dict.fromkeys(as_category(level, zone) for level in levels)
    categories = tuple(category for category in canonical if category is not None)
    return Column(name, "ordinal", categories, zone=zone, singleton_share=0.0)


def count_rows(canonical: Iterable[Category | None], counts: Iterable[int]) -> dict[Category, int]:
    rows: dict[Any, int] = {}
    for category, count in zip(canonical, counts, strict=True):
        rows[category] = rows.get(category, 0) + count
    rows.pop(None, None)
    return rows


def commonest_first(rows: dict[Category, int]) -> list[Category]:
    categories: list[Category] = sorted(key for key in rows if not isinstance(key, str))
    categories += sorted(key for key in rows if isinstance(key, str))
    return sorted(categories, key=rows.__getitem__, reverse=True)


def holds_free_text(categories: Iterable[Category], n_rows: int) -> bool:
    return is_free_text([category for category in categories if isinstance(category, str)], n_rows)


def digested(categories: Iterable[Category]) -> tuple[Category, ...]:
    return tuple(digest(each) if isinstance(each, str) else each for each in categories)


def category_code(value: Any, column: Column) -> int:
    """MISSING for a value that is missing or new."""
    if column.holds_codes:
        return _code_of_code(value, column)
    if type(value) in (str, int) and (code := column.codes.get(value)) is not None:
        return code
    if value is None or not column.categories:
        return MISSING
    typed = None if type(value) is str else read_value(value)
    if typed is None or typed.kind == "category":
        text = value if typed is None else typed.content
        code = column.codes.get(text)
        code = _text_code(text, column) if code is None else code
    elif typed.kind is None:
        return MISSING
    else:
        code = None if typed.kind in TIME_KINDS else column.codes.get(typed.content)
        code = _code_by_meaning(typed, column) if code is None else code
    if code is None:
        held = "text" if str in column.category_types else "numbers"
        found = typed.kind if typed and typed.kind else "category"
        raise wrong_kind(held, f"{PLURALS[found]}, such as {value!r}")
    if code == AMBIGUOUS:
        raise ValueError(
            f"{value!r} could be any of several categories. Give it the type it had in training."
        )
    return code


def _code_of_code(value: Any, column: Column) -> int:
    typed = read_text(value) if isinstance(value, str) else read_value(value)
    if typed.kind not in (None, "number", "boolean"):
        raise wrong_kind("the codes of categories", f"{PLURALS[typed.kind]}, such as {value!r}")
    if typed.kind is None or column.counts_as_missing(typed.content):
        return MISSING
    return column.codes.get(np.trunc(float(typed.content)), len(column.categories) - 1)


def _text_code(text: str, column: Column) -> int | None:
    if column.has_digests:
        return column.codes.get(digest(text), MISSING)
    if column.category_types == {str} and not text[:1].isdigit():
        return MISSING
    typed = read_text(text)
    if str not in column.category_types:
        return MISSING if typed.kind is None else _code_by_meaning(typed, column)
    # "07" and "7" are different texts, but a time is one value however it is written.
    if typed.kind in TIME_KINDS:
        is_comparable = not typed.offset or column.zone or "instant" in column.meanings
        code = _code_by_meaning(typed, column) if is_comparable else None
        return MISSING if code is None else max(code, MISSING)
    return column.codes.get(typed.content, MISSING)


def _code_by_meaning(typed: TypedValue, column: Column) -> int | None:
    """None if no category is a value of this kind."""
    kind, content, meanings = typed.kind, typed.content, column.meanings
    if kind in ("number", "boolean") and "number" in meanings:
        rounded = meanings.get("float32", {}).get(as_float32(content), MISSING)
        return meanings["number"].get(content, rounded)
    if typed.offset is not None and "instant" in meanings:
        return meanings["instant"].get(content, MISSING)
    if kind in TIME_KINDS and kind in meanings:
        return meanings[kind].get(clock_time(typed, column.zone), MISSING)
    return None
