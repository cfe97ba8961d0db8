"""Choosing between two readings of a column, such as those of 1,234 or of 01/02/2024."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow.compute as pc

from stagewise.io.chunked import flagged
from stagewise.io.parsing import Parsed
from stagewise.io.table import RawColumn

OPTIONS = {"number": "--decimal", "datetime": "--date-order"}

# The convention for each kind in OPTIONS, where known, and the file's "delimiter". A model's
# also hold the reader's "version", and the "n_columns" of a training file that had no header.
Conventions = Mapping[str, Any]
VERSION = 2


def resolve_conventions(
    delimiter: str | None,
    columns: Sequence[RawColumn],
    candidates: list[list[Parsed]],
    remembered: Conventions,
) -> tuple[list[Parsed], Conventions]:
    """One reading of each column, and the conventions that decided.

    The file's other columns decide first. Then the training file's `remembered` conventions do,
    unless another delimiter shows that this file comes from elsewhere.
    """
    conventions: dict[str, Any] = {"delimiter": delimiter}
    if delimiter == remembered.get("delimiter"):
        conventions.update(remembered)
    for kind in OPTIONS:
        shown = {r[0].convention for r in candidates if len(r) == 1 and r[0].kind == kind} - {None}
        if shown:
            conventions[kind] = shown.pop() if len(shown) == 1 else None
    chosen = [
        readings[0] if len(readings) == 1 else _choose(column, readings, conventions)
        for column, readings in zip(columns, candidates, strict=True)
    ]
    return chosen, conventions


def _choose(column: RawColumn, readings: list[Parsed], conventions: Conventions) -> Parsed:
    first, second = readings
    for parsed in readings:
        if parsed.convention == conventions.get(parsed.kind):
            return parsed
    differs = flagged(map(pc.not_equal, first.values, second.values)).first
    # Spreadsheets that write a thousand as 1.000 put semicolons between cells.
    has_points = first.kind == "number" and "." in column.cells[differs]
    if has_points and conventions["delimiter"] != ";":
        return first
    one, other = (parsed.values[differs] for parsed in readings)
    option = OPTIONS[first.kind]
    raise ValueError(
        f"{column.describe(differs)} could be {one} or {other}; "
        f"pass {option} {first.convention} or {option} {second.convention}"
    )
