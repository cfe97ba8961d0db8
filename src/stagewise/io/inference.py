"""What each column means: its kind, and the values that its cells stand for."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.io import formats
from stagewise.io.chunked import ChunkedColumn, flagged
from stagewise.io.conventions import Conventions, settle
from stagewise.io.database import encode, evaluate, relation_of
from stagewise.io.files import TableFile
from stagewise.io.formats import FORMATS, IS_MISSING, Format
from stagewise.io.parsing import Parsed, likely_formats, parse, plain_numbers
from stagewise.io.table import RawColumn

MAX_UNIT_CATEGORIES = 20  # "36 months" and "60 months" are fine as categories; weights are not
NOUNS = {
    "number": "a number",
    "datetime": "a date",
    "boolean": "true or false",
    "duration": "a duration",
}

# The kind of each Arrow type that needs no parsing, and the cast to what the estimators are given.
STORED_KINDS = (
    (pa.types.is_integer, "number", None),
    (pa.types.is_floating, "number", None),
    (pa.types.is_decimal, "number", "cell::DOUBLE"),
    (pa.types.is_boolean, "boolean", None),
    (pa.types.is_timestamp, "datetime", None),
    (pa.types.is_date, "datetime", "cell::TIMESTAMP"),
    (pa.types.is_time, "duration", "epoch_us(cell)"),
    (pa.types.is_interval, "duration", "epoch_us(cell)"),
)


def read_columns(
    file: TableFile,
    columns: Sequence[RawColumn],
    kinds: Sequence[str | None],
    remembered: Conventions | None = None,
) -> tuple[list[Parsed], Conventions]:
    """Read each column as the kind given for it, or where that is None, as the kind it shows."""
    stated = {"number": file.decimal, "datetime": file.date_order}
    allowed = [s for s in FORMATS if stated.get(s.kind) in (None, s.convention)]
    likely = [[]] * len(columns) if file.is_parquet else likely_formats(columns, allowed)
    plain = plain_numbers(columns, likely)
    candidates = []
    for index, (column, kind) in enumerate(zip(columns, kinds, strict=True)):
        if index in plain and kind in (None, "number"):
            candidates.append([plain[index]])
        elif kind:
            candidates.append(_read_as(column, kind, allowed, likely[index]))
        else:
            candidates.append(_infer(column, likely[index], file))
    return settle(file, columns, candidates, remembered or {})


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cells of any type as a CSV file would hold them."""
    if pa.types.is_string(cells.type):
        return cells
    sql = "cell::VARCHAR"
    if pa.types.is_floating(cells.type):  # whole numbers become floats where a column has gaps
        sql = rf"CASE WHEN NOT isnan(cell) THEN regexp_replace({sql}, '\.0$', '') END"
    return evaluate(cells, sql)[0]


def match_categories(column: RawColumn, categories: Sequence[Any]) -> ChunkedColumn:
    """The model's category for each cell: the same text, else the same tidied, else as a code.

    Other cells stay text, for a model that holds only digests to look up.
    """
    known = pa.array(categories, pa.string())
    keys = ("cell", formats.TEXT, formats.CODE)
    known_keys = evaluate(known, *keys)

    def matches(cells: pa.Array) -> pa.ChunkedArray:
        pairs = zip(evaluate(cells, *keys), known_keys, strict=True)
        found = known.take(pc.coalesce(*(pc.index_in(*pair, skip_nulls=True) for pair in pairs)))
        return pc.coalesce(found, evaluate(cells, formats.TEXT_OR_MISSING)[0])

    return _categories(column, matches)


def has_zones(column: RawColumn) -> bool:
    """Whether it is text with a time that names its zone."""
    return pa.types.is_string(column.cells.type) and bool(_widths(column, formats.HAS_ZONE))


def _infer(column: RawColumn, likely: list[Format], file: TableFile) -> list[Parsed]:
    if stored := _stored(column):
        return [stored]
    if pa.types.is_nested(column.cells.type):
        raise ValueError(f"column {column.name!r} holds lists or records; pass it to --ignore")
    if file.is_parquet:
        return [_text(column, formats.TEXT)]
    if any(fmt.kind == "number" for fmt in likely) and _holds_codes(column):
        return [_text(column, formats.TEXT_OR_MISSING)]

    readings, nearest = parse(column, likely)
    if readings:
        return readings
    if nearest and nearest.kind != "boolean" and nearest.n_read > nearest.unread.n_rows:
        raise ValueError(
            f"{column.describe(nearest.unread.first)} is not {NOUNS[nearest.kind]} like most of "
            "the column; correct it, or pass the column to --categorical or --ignore"
        )
    text = _text(column, formats.TEXT_OR_MISSING)
    _refuse_units(column, text)
    return [text]


def _read_as(
    column: RawColumn, kind: str, allowed: list[Format], likely: list[Format]
) -> list[Parsed]:
    if kind == "category":
        return [_text(column, formats.TEXT)]
    if (stored := _stored(column)) and stored.kind == kind:
        return [stored]
    if not pa.types.is_string(column.cells.type):
        column = RawColumn(column.name, column.cells.map(as_text), column.rows)
    tried = [s for s in likely if s.kind == kind] or [s for s in allowed if s.kind == kind]
    readings, nearest = parse(column, tried)
    if nearest:
        raise ValueError(f"{column.describe(nearest.unread.first)} is not {NOUNS[kind]}")
    return readings


def _stored(column: RawColumn) -> Parsed | None:
    for has_type, kind, cast in STORED_KINDS:
        if has_type(column.cells.type):
            return Parsed.of(kind, _evaluated(column.cells, cast) if cast else column.cells)
    return None


def _evaluated(column: ChunkedColumn, sql: str) -> ChunkedColumn:
    return column.map(lambda cells: evaluate(cells, sql)[0])


def _text(column: RawColumn, sql: str) -> Parsed:
    return Parsed("category", _categories(column, lambda cells: evaluate(cells, sql)[0]))


def _categories(column: RawColumn, name: Callable[[pa.Array], pa.ChunkedArray]) -> ChunkedColumn:
    """`name` gives the category of each distinct cell of a chunk."""

    def of_chunk(cells: pa.ChunkedArray) -> pa.ChunkedArray:
        encoded = encode(as_text(cells))
        names = name(encoded.dictionary).combine_chunks().dictionary_encode()
        return pa.chunked_array([names.take(encoded.indices)])

    return column.cells.map(of_chunk)


def _holds_codes(column: RawColumn) -> bool:
    """Whether cells are padded with zeros to the column's usual width, as postcodes are."""
    padded = _widths(column, formats.IS_ZERO_PADDED)
    if not padded or _widths(column, r"regexp_matches(cell, '\d[.,]\d')"):
        return False
    widths, counts = np.transpose(sorted(_widths(column, f"NOT {IS_MISSING}").items()))
    middle = np.array([counts.sum() - 1, counts.sum()]) // 2
    median = widths[np.searchsorted(counts.cumsum(), middle, side="right")].mean()
    return max(padded) >= median


def _widths(column: RawColumn, condition: str) -> Counter[int]:
    """How many of the cells that meet a condition have each width."""
    widths: Counter[int] = Counter()
    for cells in column.cells:
        chosen = relation_of(cells).filter(condition)
        widths.update(dict(chosen.aggregate("length(trim(cell)), count(*)").fetchall()))
    return widths


def _refuse_units(column: RawColumn, text: Parsed) -> None:
    distinct = text.values.distinct()
    if len(distinct) > MAX_UNIT_CATEGORIES:
        (with_unit,) = evaluate(distinct, formats.IS_NUMBER_WITH_UNIT)
        if 2 * pc.sum(with_unit).as_py() > len(distinct):
            sql = f"{formats.IS_NUMBER_WITH_UNIT} AND TRY_CAST(cell AS DOUBLE) IS NULL"
            first = flagged(_evaluated(column.cells, sql)).first
            raise ValueError(
                f"{column.describe(first)} is a number with a "
                "unit; remove the units, or pass the column to --categorical or --ignore"
            )
