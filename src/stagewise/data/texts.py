"""Which columns may be read as text, and their strings."""

from dataclasses import replace
from typing import Any

from stagewise.data.categories import as_category
from stagewise.data.cells import PLURALS
from stagewise.data.vectors import Coded, Vector
from stagewise.model.schema import Column
from stagewise.model.table import Texts
from stagewise.model.zone import UTC

# With fewer strings, or more rows for each, their means say all that n-grams could.
FEWEST_STRINGS, _MOST_ROWS_PER_STRING = 30, 200


def may_be_text(column: Column, summary: Vector) -> bool:
    """Whether its n-grams are worth validating: it has many strings, and most have letters."""
    if column.kind != "category" or len(column.categories) < FEWEST_STRINGS:
        return False
    if str not in column.category_types:
        return False
    cells, counts = summary.coded().value_counts()
    strings = [cell for cell in cells if isinstance(cell, str)]
    n_rows = sum(n for cell, n in zip(cells, counts.tolist(), strict=True) if isinstance(cell, str))
    if n_rows > _MOST_ROWS_PER_STRING * len(strings):
        return False
    return 2 * sum(any(map(str.isalpha, cell)) for cell in strings) > len(strings)


def as_text(column: Column) -> Column:
    if column.is_empty:
        return column
    if column.kind != "category" or str not in column.category_types:
        held = PLURALS.get(column.kind, "ordered categories") if column.kind != "category" else ""
        raise ValueError(f"It is in text_features, but holds {held or 'numbers'}, not strings.")
    return replace(column, is_text=True)


def cell_text(cell: Any) -> str:
    category = as_category(cell, UTC)
    return "" if category is None else str(category)


def read_texts(coded: Coded) -> Texts:
    """The code of a missing cell is -1, which picks the empty string at the end."""
    return Texts.of(coded.codes, [*map(cell_text, coded.cells()), ""])
