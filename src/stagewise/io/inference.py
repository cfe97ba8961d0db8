"""What each column means: its kind, and the values that its cells stand for."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.io import formats
from stagewise.io.chunked import ChunkedColumn, flagged
from stagewise.io.conventions import Conventions, resolve_conventions
from stagewise.io.database import encode, evaluate, relation_of
from stagewise.io.formats import FORMATS, IS_MISSING, Format
from stagewise.io.parsing import SAMPLE_ROWS, Parsed, likely_formats, parse, plain_numbers
from stagewise.io.table import RawColumn, RawTable
from stagewise.model.zone import UNKNOWN_OFFSET

MAX_UNIT_CATEGORIES = 20  # "36 months" and "60 months" are fine as categories; weights are not
WIDTH = "length(trim(cell))"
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
    (pa.types.is_duration, "duration", None),
)


def read_columns(
    table: RawTable,
    columns: Sequence[RawColumn],
    kinds: Sequence[str | None],
    remembered: Conventions | None = None,
) -> tuple[list[Parsed], Conventions]:
    """Read each column as the kind given for it, or where that is None, as the kind it shows."""
    stated = {"number": table.file.decimal, "datetime": table.file.date_order}
    allowed = [f for f in FORMATS if not f.convention or stated.get(f.kind) in (None, f.convention)]
    # Preparing a format takes longer than reading a small file, so only those of use are tried.
    likely = likely_formats(columns, [f for f in allowed if None in kinds or f.kind in kinds])
    plain = plain_numbers(columns, likely)
    candidates = []
    for index, (column, kind) in enumerate(zip(columns, kinds, strict=True)):
        if index in plain and kind in (None, "number"):
            candidates.append([plain[index]])
        elif kind:
            candidates.append(_read_as(column, kind, allowed, likely[index]))
        else:
            candidates.append(_infer(column, likely[index], allowed))
    chosen, conventions = resolve_conventions(
        table.delimiter, columns, candidates, remembered or {}
    )
    return list(map(_with_zone, columns, chosen)), conventions


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cells of any type as a CSV file would hold them."""
    if pa.types.is_string(cells.type):
        return cells
    if _is_ordered(cells.type):
        return cells.cast(pa.string())
    sql = "cell::VARCHAR"
    if pa.types.is_floating(cells.type):  # whole numbers become floats where a column has gaps
        sql = rf"CASE WHEN NOT isnan(cell) THEN regexp_replace({sql}, '\.0$', '') END"
    return evaluate(cells, sql)[0]


def match_categories(column: RawColumn, categories: Sequence[Any]) -> ChunkedColumn:
    """The model's category for each cell: the same text, else the same tidied, else as a code.

    Other text stays, so that the model can tell a new category from a gap.
    """
    known = pa.array(categories, pa.string())
    keys = ("cell", formats.TEXT, formats.CODE)
    known_keys = evaluate(known, *keys)

    def matches(cells: pa.Array) -> pa.ChunkedArray:
        *own_keys, text = evaluate(cells, *keys, formats.TEXT_OR_MISSING)
        pairs = zip(own_keys, known_keys, strict=True)
        positions = pc.coalesce(*(pc.index_in(*pair, skip_nulls=True) for pair in pairs))
        return pc.coalesce(known.take(positions), text)

    return _categories(column, matches)


def iso_times(column: RawColumn, parsed: Parsed) -> ChunkedColumn:
    """Times as text with their own zones or none, as an Arrow column has only one for all."""

    def of_chunk(cells: pa.ChunkedArray, times: pa.ChunkedArray) -> pa.ChunkedArray:
        (zoned,) = evaluate(cells, f"if({formats.ZONE} != '', {formats.TRIMMED}, NULL)")
        return pc.coalesce(zoned, times.cast(pa.timestamp("us")).cast(pa.string()))

    return column.cells.map(of_chunk, parsed.values)


def _infer(column: RawColumn, likely: list[Format], allowed: list[Format]) -> list[Parsed]:
    if stored := _stored(column):
        return [stored]
    if pa.types.is_nested(column.cells.type):
        raise ValueError(f"column {column.name!r} holds lists or records; pass it to --ignore")
    if _is_ordered(column.cells.type):
        return [Parsed("category", column.cells)]
    if column.is_typed:
        return _values_in_text(column, allowed) or [_text(column, formats.TEXT)]
    kinds = {fmt.kind for fmt in likely}
    holds_codes = "number" in kinds and _holds_codes(column)
    if holds_codes or ("datetime" in kinds and _holds_seasons(column)):
        return [_text(column, formats.TEXT_OR_MISSING)]

    readings, nearest = parse(column, likely)
    if readings:
        if readings[0].kind == "number":
            _refuse_mixed_currencies(column)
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
    if kind == "number":  # version 0.1 fitted on the ordinals of periods
        column = replace(column, period=None)
    if (stored := _stored(column)) and stored.kind == kind:
        return [stored]
    if not pa.types.is_string(column.cells.type):
        column = replace(column, cells=column.cells.map(as_text))
    tried = [f for f in likely if f.kind == kind] or [f for f in allowed if f.kind == kind]
    readings, nearest = parse(column, tried)
    if nearest:
        raise ValueError(f"{column.describe(nearest.unread.first)} is not {NOUNS[kind]}")
    return readings


def _stored(column: RawColumn) -> Parsed | None:
    if column.period:
        return Parsed("datetime", _period_starts(column))
    for has_type, kind, cast in STORED_KINDS:
        if has_type(column.cells.type):
            return Parsed.of(kind, column.cells.evaluate(cast) if cast else column.cells)
    return None


def _period_starts(column: RawColumn) -> ChunkedColumn:
    try:
        from pandas import PeriodIndex
    except ModuleNotFoundError:
        raise ValueError(
            f"column {column.name!r} holds pandas periods; install pandas, or pass it to --ignore"
        ) from None

    def of_chunk(cells: pa.ChunkedArray) -> pa.ChunkedArray:
        ordinals = cells.fill_null(np.iinfo(np.int64).min).to_numpy()  # which is NaT
        periods = PeriodIndex.from_ordinals(ordinals, freq=column.period)
        return pa.chunked_array([pa.array(periods.start_time)])

    return column.cells.map(of_chunk)


def _is_ordered(dtype: pa.DataType) -> bool:
    return pa.types.is_dictionary(dtype) and dtype.ordered


def _values_in_text(column: RawColumn, allowed: list[Format]) -> list[Parsed]:
    """Typed files often hold dates or money as text, which as categories would be new later."""
    if not pa.types.is_string(column.cells.type):
        return []
    (likely,) = likely_formats([replace(column, is_typed=False)], allowed)
    kinds = {fmt.kind for fmt in likely}
    if "datetime" in kinds and not _holds_seasons(column):
        readings, _ = parse(column, [fmt for fmt in likely if fmt.kind == "datetime"])
        if readings and readings[0].values.null_count < len(column.cells):
            return readings
    if "number" in kinds and len(_currencies(column)) == 1 and not _holds_codes(column):
        return parse(column, [fmt for fmt in likely if fmt.kind == "number"])[0]
    return []


def _with_zone(column: RawColumn, parsed: Parsed) -> Parsed:
    """Give times the zone that they were written with, by the rules of `cells.shared_zone`."""
    if parsed.kind != "datetime" or not pa.types.is_string(column.cells.type):
        return parsed
    if not any(_counts(column, formats.ZONE, formats.MAY_HAVE_ZONE)):
        return parsed
    written = _counts(column, formats.ZONE, f"NOT {IS_MISSING}")
    zone, *others = {"UTC"} if "" in written else set(map(_zone_name, written))
    zoned = pa.timestamp("us", UNKNOWN_OFFSET if others else zone)
    values = parsed.values.map(lambda times: times.cast(zoned))
    return replace(parsed, values=values, is_partly_zoned="" in written)


def _zone_name(suffix: str) -> str:
    """Arrow's name for the zone that a time ends in, such as Z, +01 or +0100."""
    offset = re.fullmatch(r"([-+]\d\d):?(\d\d)?", suffix)
    return ":".join(offset.groups("00")) if offset and suffix.strip("+-0:") else "UTC"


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
    """Whether cells are like RM101, or padded with zeros to the usual width, as postcodes are."""
    n_lettered = _counts(column, "true", formats.IS_LETTERED_CODE).total()
    if n_lettered and 2 * n_lettered > _counts(column, "true", f"NOT {IS_MISSING}").total():
        return True
    padded = _counts(column, WIDTH, formats.IS_ZERO_PADDED)
    if not padded or _counts(column, WIDTH, r"regexp_matches(cell, '\d[.,]\d')"):
        return False
    widths, counts = np.transpose(sorted(_counts(column, WIDTH, f"NOT {IS_MISSING}").items()))
    middle = np.array([counts.sum() - 1, counts.sum()]) // 2
    median = widths[np.searchsorted(counts.cumsum(), middle, side="right")].mean()
    return max(padded) >= median


def _holds_seasons(column: RawColumn) -> bool:
    """Whether every cell names a year and the next, as 2011-12 does."""
    first = column.cells.chunks[0].load()[:SAMPLE_ROWS]
    if not pc.all(evaluate(first, f"{formats.IS_SEASON} OR {IS_MISSING}")[0]).as_py():
        return False
    cells = _counts(column, f"if({formats.IS_SEASON}, cell, NULL)", f"NOT {IS_MISSING}")
    return len(cells) > 1 and None not in cells


def _counts(column: RawColumn, sql: str, condition: str) -> Counter[Any]:
    """How many of the cells that meet a condition give each value of the SQL."""
    counts: Counter[Any] = Counter()
    for cells in column.cells:
        chosen = relation_of(cells).filter(condition).project(f"{sql} AS value")
        counts.update(dict(chosen.aggregate("value, count(*)").fetchall()))
    return counts


def _currencies(column: RawColumn) -> list[str]:
    """In the order that they first appear, whatever their case."""
    bare = [pc.ascii_trim(cells, "0123456789.,'()+- ").unique() for cells in column.cells]
    named = evaluate(pa.chunked_array(bare), formats.CURRENCY)[0].drop_null().unique()
    return list({name.lower(): name for name in named.to_pylist()}.values())


def _refuse_mixed_currencies(column: RawColumn) -> None:
    if len(named := _currencies(column)) > 1:
        sql = f"coalesce(lower({formats.CURRENCY}) != lower('{named[0]}'), false)"
        raise ValueError(
            f"{column.describe(flagged(column.cells.evaluate(sql)).first)} is not in "
            f"{named[0]} like the first; convert it, or pass the column to --numeric to drop "
            "the currencies, or to --categorical or --ignore"
        )


def _refuse_units(column: RawColumn, text: Parsed) -> None:
    distinct = text.values.distinct()
    if len(distinct) > MAX_UNIT_CATEGORIES:
        (with_unit,) = evaluate(distinct, formats.IS_NUMBER_WITH_UNIT)
        if 2 * pc.sum(with_unit).as_py() > len(distinct):
            sql = f"{formats.IS_NUMBER_WITH_UNIT} AND TRY_CAST(cell AS DOUBLE) IS NULL"
            first = flagged(column.cells.evaluate(sql)).first
            raise ValueError(
                f"{column.describe(first)} is a number with a "
                "unit; remove the units, or pass the column to --categorical or --ignore"
            )
