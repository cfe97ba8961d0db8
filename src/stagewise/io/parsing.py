"""Trying formats on a column of text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.io.chunked import ChunkedColumn, Flagged, flagged
from stagewise.io.database import database, evaluate, evaluate_distinct
from stagewise.io.formats import IS_MISSING, SHORTCUTS, Format
from stagewise.io.store import Chunk
from stagewise.io.table import RawColumn

SAMPLE_ROWS = 128
MIN_SAMPLED_CELLS = 16


@dataclass(frozen=True)
class Parsed:
    """The values of a column under one format."""

    kind: str
    values: ChunkedColumn  # categories are dictionary-encoded
    convention: str | None = None
    is_partly_zoned: bool = False  # some of its times were written with a zone, and some without

    @classmethod
    def of(cls, kind: str, values: ChunkedColumn, convention: str | None = None) -> "Parsed":
        """From values as SQL gives them, where a duration is a count of microseconds."""
        if kind == "duration" and pa.types.is_integer(values.type):
            values = values.map(lambda counts: counts.cast(pa.duration("us")))
        return cls(kind, values, convention)


@dataclass(frozen=True)
class Failure:
    """A format that parses only part of a column."""

    kind: str
    n_read: int
    unread: Flagged


def likely_formats(columns: Sequence[RawColumn], allowed: list[Format]) -> list[list[Format]]:
    """For each column, the formats that do best on a sample, which saves trying all in full."""
    untyped = {at: column for at, column in enumerate(columns) if not column.is_typed}
    likely = [[] if column.is_typed else allowed for column in columns]
    if not (untyped and allowed):
        return likely
    n_rows = len(columns[0].rows)
    rows = np.linspace(0, n_rows - 1, min(n_rows, SAMPLE_ROWS)).astype(int)
    cells = pa.concat_arrays([column.cells.take(rows) for column in untyped.values()])
    sample = pa.table({"position": np.repeat(list(untyped), len(rows)), "cell": cells})
    counts = ", ".join(f"count({fmt.sql})" for fmt in allowed)
    present = database().from_arrow(sample).filter(f"NOT {IS_MISSING}")
    for index, n_present, *hits in present.aggregate(f"position, count(*), {counts}").fetchall():
        if n_present >= MIN_SAMPLED_CELLS or n_rows <= SAMPLE_ROWS:
            enough = max(*hits, n_present / 4)
            likely[index] = [fmt for fmt, n in zip(allowed, hits, strict=True) if n >= enough]
    return likely


def plain_numbers(columns: Sequence[RawColumn], likely: list[list[Format]]) -> dict[int, Parsed]:
    """The columns of plain numbers, by index. They are most cells, so one query takes many."""
    found = {}
    for conventions, shortcut in SHORTCUTS.items():
        read: dict[int, list[Chunk]] = {
            index: []
            for index, formats in enumerate(likely)
            if tuple(fmt.convention for fmt in formats) == conventions
        }
        for at in range(len(columns[0].rows.chunks)):
            batch = {index: columns[index].cells.chunks[at] for index in read}
            for index, numbers in _plain_chunks(batch, shortcut.sql):
                if numbers is None:
                    del read[index]
                else:
                    read[index].append(numbers)
        for index, chunks in read.items():
            values = _exact_numbers(columns[index], ChunkedColumn(chunks))
            found[index] = Parsed("number", values, shortcut.convention)
    return found


def _plain_chunks(batch: dict[int, Chunk], sql: str) -> Iterator[tuple[int, Chunk | None]]:
    """The numbers in each column's chunk of a batch, or None if the SQL leaves a cell unread."""
    if not batch:
        return
    stacked = ChunkedColumn(list(batch.values())).whole()
    (values,) = evaluate(stacked, sql)
    unread = _unread(stacked, values)
    for at, (index, chunk) in enumerate(batch.items()):
        own = slice(at * chunk.size, (at + 1) * chunk.size)
        is_read = not pc.any(unread[own]).as_py()
        yield index, chunk.store.put(_without_nan(values[own])) if is_read else None


def parse(column: RawColumn, tried: list[Format]) -> tuple[list[Parsed], Failure | None]:
    """The distinct results that parse every cell; if there are none, the best failure."""
    complete: list[Parsed] = []
    failures = []
    for fmt in tried:
        if complete and complete[0].kind != fmt.kind:
            break
        if fmt.kind == "number":
            values = _exact_numbers(column, column.cells.map(partial(_numbers, sql=fmt.sql)))
        else:
            values = column.cells.map(partial(evaluate_distinct, expression=fmt.sql))
        parsed = Parsed.of(fmt.kind, values, fmt.convention)
        if (unread := flagged(map(_unread, column.cells, values))).n_rows:
            failures.append(Failure(fmt.kind, len(values) - values.null_count, unread))
        elif complete and complete[0].values.equals(parsed.values):
            complete = [Parsed(parsed.kind, parsed.values)]  # the convention plays no part
        else:
            complete.append(parsed)
    if complete:
        return complete, None
    return [], max(failures, key=lambda failure: failure.n_read, default=None)


def _unread(cells: pa.ChunkedArray, values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Which cells gave no value, though they are not marked as missing."""
    absent = values.is_null()
    if not values.null_count:
        return absent
    marked = evaluate_distinct(cells.filter(absent), IS_MISSING)
    return pc.replace_with_mask(absent, absent.combine_chunks(), pc.invert(marked).combine_chunks())


def _numbers(cells: pa.ChunkedArray, sql: str) -> pa.ChunkedArray:
    return _without_nan(evaluate(cells, sql)[0])


def _without_nan(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """NaN becomes null, as other missing values are."""
    is_nan = pc.is_nan(values)
    return pc.if_else(is_nan, None, values) if pc.any(is_nan).as_py() else values


def _exact_numbers(column: RawColumn, values: ChunkedColumn) -> ChunkedColumn:
    """Keep whole numbers that floats would round."""
    if any((np.abs(numbers.to_numpy()) >= 2**53).any() for numbers in values):
        sql = r"CASE WHEN regexp_full_match(cell, ' *-?\d+ *') THEN TRY_CAST(cell AS BIGINT) END"
        whole = column.cells.evaluate(sql)
        if whole.null_count == values.null_count:
            return whole
    return values
