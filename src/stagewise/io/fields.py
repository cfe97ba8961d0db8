"""Checked arrays from the columns that hold labels, weights, offsets, groups and times."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.data.codes import code_type
from stagewise.io.chunked import ChunkedColumn, flagged
from stagewise.io.conventions import Conventions
from stagewise.io.inference import match_categories, read_columns
from stagewise.io.parsing import Parsed
from stagewise.io.table import RawColumn, RawTable


class Field(NamedTuple):
    column: RawColumn
    parsed: Parsed

    def filter(self, chosen: np.ndarray) -> "Field":
        column, parsed = self
        return Field(
            replace(column, cells=column.cells.filter(chosen), rows=column.rows.filter(chosen)),
            replace(parsed, values=parsed.values.filter(chosen)),
        )


def read_fields(
    table: RawTable,
    names: Sequence[str],
    wanted: Sequence[tuple[str | None, Any]],
    remembered: Conventions | None,
) -> list[Field]:
    """Read columns as a model knows them. `wanted` has each one's kind, and its categories."""
    columns, readings, kinds = table.find(names), {}, {}
    for at, (kind, categories) in enumerate(wanted):
        if kind != "category" or categories is None:
            kinds[at] = kind
        elif all(isinstance(category, str) for category in categories):
            readings[at] = Parsed(kind, match_categories(columns[at], categories))
        else:  # a model's categories or classes may be numbers or booleans
            kinds[at] = "boolean" if isinstance(categories[0], bool) else "number"
    if kinds:
        parsed, _ = read_columns(
            table, [columns[at] for at in kinds], [*kinds.values()], remembered
        )
        readings.update(zip(kinds, parsed, strict=True))
    return [Field(column, readings[at]) for at, column in enumerate(columns)]


def encode_labels(values: ChunkedColumn) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among the distinct labels, and those."""
    encoded = values.whole().dictionary_encode().combine_chunks()
    used = encoded.indices.dictionary_encode()  # a filter or a file may leave unused values
    labels = encoded.dictionary.take(used.dictionary)
    return used.indices.to_numpy().astype(code_type(len(labels))), labels


def refuse(column: RawColumn, is_bad: Iterable[Any], wanted: str) -> None:
    """`is_bad` has flags for one chunk of the column after another."""
    if (bad := flagged(is_bad)).n_rows:
        raise ValueError(
            f"{column.describe(bad.first)} is not {wanted}; "
            f"correct or remove such rows ({bad.n_rows:,} in all)"
        )


def read_row_metadata(fields: Mapping[str, Field]) -> dict[str, np.ndarray]:
    """From the column of each role to the arguments of `fit`. An event is part of y instead."""
    readers = {
        "weight": ("sample_weight", _weights),
        "offset": ("offset", lambda *field: _offsets(*field).to_numpy(np.float64)),
        "exposure": ("offset", lambda *field: _log_exposures(*field).to_numpy(np.float64)),
        "group": ("groups", _labels),
        "query": ("qid", _labels),
        "time": ("time", _times),
    }
    return {
        readers[role][0]: readers[role][1](*field)
        for role, field in fields.items()
        if role in readers
    }


def offset_chunks(fields: Mapping[str, Field]) -> ChunkedColumn | None:
    for role, read in ("offset", _offsets), ("exposure", _log_exposures):
        if role in fields:
            return read(*fields[role])
    return None


def _numbers(values: pa.ChunkedArray) -> np.ndarray:
    return values.to_numpy().astype(np.float64)


def _weights(column: RawColumn, parsed: Parsed) -> np.ndarray:
    weights = parsed.values.to_numpy(np.float64)
    refuse(column, [~np.isfinite(weights) | (weights < 0)], "a weight of 0 or more")
    if not weights.any():
        raise ValueError(f"every weight in column {column.name!r} is 0")
    return weights


def _offsets(column: RawColumn, parsed: Parsed) -> ChunkedColumn:
    refuse(column, (~np.isfinite(x) for x in map(_numbers, parsed.values)), "a finite offset")
    return parsed.values


def _log_exposures(column: RawColumn, parsed: Parsed) -> ChunkedColumn:
    is_bad = (~np.isfinite(x) | (x <= 0) for x in map(_numbers, parsed.values))
    refuse(column, is_bad, "an exposure above 0")
    return parsed.values.map(lambda values: pa.chunked_array([np.log(_numbers(values))]))


def _labels(column: RawColumn, parsed: Parsed) -> np.ndarray:
    refuse(column, map(pc.is_null, parsed.values), "the name of a group or query")
    positions, labels = encode_labels(parsed.values)
    return _ranks(labels)[positions]


def _times(column: RawColumn, parsed: Parsed) -> np.ndarray:
    if parsed.kind == "category":
        raise ValueError(f"--time needs numbers or dates, but {column.name!r} holds categories")
    refuse(column, (values.is_null(nan_is_null=True) for values in parsed.values), "a time")
    return _ranks(parsed.values.whole())


def _ranks(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Whole numbers from 0 that are equal, and ordered, as the values are."""
    return pc.rank(values, tiebreaker="dense").to_numpy().astype(np.int32) - 1
