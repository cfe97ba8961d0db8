"""Trying spellings on a column of text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.database import database, evaluate, evaluate_distinct
from stagewise.cli.sheet import Column
from stagewise.cli.spellings import IS_MISSING, SHORTCUTS, Spelling

SAMPLE_ROWS = 128
MIN_SAMPLED_CELLS = 16


@dataclass(frozen=True)
class Reading:
    """One way to understand a column."""

    kind: str
    values: pa.ChunkedArray
    convention: str | None = None

    @classmethod
    def of(cls, kind: str, values: pa.ChunkedArray, convention: str | None = None) -> "Reading":
        """From values as SQL gives them, where a duration is a count of microseconds."""
        return cls(
            kind, values.cast(pa.duration("us")) if kind == "duration" else values, convention
        )


@dataclass(frozen=True)
class Failure:
    """A spelling that understands only part of a column."""

    kind: str
    n_read: int
    unread: pa.ChunkedArray


def likely_spellings(columns: Sequence[Column], allowed: list[Spelling]) -> list[list[Spelling]]:
    """For each column, the spellings that do best on a sample, which saves trying all in full."""
    n_rows = len(columns[0].rows)
    rows = np.linspace(0, n_rows - 1, min(n_rows, SAMPLE_ROWS)).astype(int)
    sample = pa.table(
        {
            "source": np.repeat(np.arange(len(columns)), len(rows)),
            "cell": pa.concat_arrays([c.cells.take(rows).combine_chunks() for c in columns]),
        }
    )
    counts = ", ".join(f"count({spelling.sql})" for spelling in allowed)
    present = database().from_arrow(sample).filter(f"NOT {IS_MISSING}")
    likely = [allowed] * len(columns)
    for index, n_present, *hits in present.aggregate(f"source, count(*), {counts}").fetchall():
        if n_present >= MIN_SAMPLED_CELLS or n_rows <= SAMPLE_ROWS:
            enough = max(*hits, n_present / 4)
            likely[index] = [s for s, n in zip(allowed, hits, strict=True) if n >= enough]
    return likely


def plain_numbers(columns: Sequence[Column], likely: list[list[Spelling]]) -> dict[int, Reading]:
    """The columns of unadorned numbers, by index. These are most cells, so they share a query."""
    found = {}
    for conventions, shortcut in SHORTCUTS.items():
        indices = [i for i, s in enumerate(likely) if tuple(x.convention for x in s) == conventions]
        if not indices:
            continue
        stacked = pa.chunked_array([chunk for i in indices for chunk in columns[i].cells.chunks])
        (values,) = evaluate(stacked, shortcut.sql)
        unread = _unread(stacked, values)
        n_rows = len(stacked) // len(indices)
        for start, index in zip(range(0, len(stacked), n_rows), indices, strict=True):
            if not pc.any(unread.slice(start, n_rows)).as_py():
                numbers = _exact_numbers(columns[index], values.slice(start, n_rows))
                found[index] = Reading("number", numbers, shortcut.convention)
    return found


def parse(column: Column, tried: list[Spelling]) -> tuple[list[Reading], Failure | None]:
    """The readings that understand every cell and differ; without any, the nearest miss."""
    complete: list[Reading] = []
    failures = []
    for spelling in tried:
        if complete and complete[0].kind != spelling.kind:
            break
        if spelling.kind == "number":
            values = _exact_numbers(column, evaluate(column.cells, spelling.sql)[0])
        else:
            (values,) = evaluate_distinct(column.cells, spelling.sql)
        reading = Reading.of(spelling.kind, values, spelling.convention)
        if pc.any(unread := _unread(column.cells, values)).as_py():
            failures.append(Failure(spelling.kind, len(values) - values.null_count, unread))
        elif complete and complete[0].values.equals(reading.values):
            complete = [Reading(reading.kind, reading.values)]  # the convention plays no part
        else:
            complete.append(reading)
    if complete:
        return complete, None
    return [], max(failures, key=lambda failure: failure.n_read, default=None)


def _unread(cells: pa.ChunkedArray, values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Which cells gave no value, though they are not marked as missing."""
    absent = values.is_null()
    if not values.null_count:
        return absent
    (marked,) = evaluate_distinct(cells.filter(absent), IS_MISSING)
    return pc.replace_with_mask(absent, absent.combine_chunks(), pc.invert(marked).combine_chunks())


def _exact_numbers(column: Column, values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Make NaN a gap like any other, and keep whole numbers that floats would round."""
    if pc.any(is_nan := pc.is_nan(values)).as_py():
        values = pc.if_else(is_nan, None, values)
    if (pc.max(pc.abs(values)).as_py() or 0) >= 2**53:
        sql = r"CASE WHEN regexp_full_match(cell, ' *-?\d+ *') THEN TRY_CAST(cell AS BIGINT) END"
        (whole,) = evaluate(column.cells, sql)
        if whole.null_count == values.null_count:
            return whole
    return values
