"""Adding to a model's schema what the rows of a warm start are the first to hold."""

from dataclasses import replace
from typing import Any

import numpy as np

from stagewise.data.categories import (
    MISSING,
    as_category,
    category_code,
    commonest_first,
    count_rows,
    digested,
    holds_free_text,
)
from stagewise.data.schema_inference import ColumnOptions, survey_columns, tally_columns
from stagewise.data.sources import Source
from stagewise.data.tables import match_columns
from stagewise.data.vectors import Coded, error_context
from stagewise.model.fitted import Model
from stagewise.model.limits import MAX_CATEGORIES, check_limit
from stagewise.model.literals import Category, read_text
from stagewise.model.recoding import recoded
from stagewise.model.schema import Column


def extend_schema(
    model: Model,
    source: Source,
    kept: np.ndarray | None,
    column_options: ColumnOptions,
    max_bins: int,
    owner: str,
) -> Model:
    """The model with the new categories, and with the columns that were empty learned afresh."""
    schema, new_codes = model.schema, {}
    positions = match_columns(source, schema, owner)
    empty = [at for at, column in schema.described.items() if column.is_empty]
    described = {at: column for at, column in schema.described.items() if not column.is_empty}
    if source.sparse is not None:  # it has only numbers
        return replace(model, schema=replace(schema, described=described))
    # A user's own learners would not take a new code for a missing value.
    growing = [at for at, c in described.items() if c.kind == "category" and not model.external]
    tallies = tally_columns(source, kept, [positions[at] for at in growing])
    for at, tally in zip(growing, tallies, strict=True):
        with error_context(source.subject(positions[at])):
            grown, rows = _with_new_categories(described[at], tally)
        order = np.argsort(-rows, kind="stable")[:max_bins]
        order = order[rows[order] > 0]
        if order.max(initial=0) >= max_bins:  # only the first codes get bins
            order = np.append(order, np.delete(np.arange(len(rows)), order))
            new_codes[at] = order.argsort()
            grown = replace(grown, categories=tuple(grown.categories[c] for c in order.tolist()))
        described[at] = grown
    found = survey_columns(
        source, kept, {at: positions[at] for at in empty}, schema, column_options
    )
    described |= {at: column for at, column in found.items() if not column.is_ordinary}
    return recoded(model, replace(schema, described=dict(sorted(described.items()))), new_codes)


def _with_new_categories(column: Column, tally: Coded) -> tuple[Column, np.ndarray]:
    """The column with them at the end, and how many rows hold each of its categories."""
    counts = tally.counts()
    used = np.flatnonzero(counts).tolist()
    cells, counts = tally.cells(used), counts[used]
    codes = np.array([category_code(cell, column) for cell in cells], np.int64)
    is_new = codes == MISSING
    spellings = [_spelling(cells[at], column) for at in np.flatnonzero(is_new).tolist()]
    new = count_rows(spellings, counts[is_new].tolist())
    old, added = column.categories, tuple(commonest_first(new))
    check_limit(len(old) + len(added), MAX_CATEGORIES, "It", "categories")
    old_rows = np.bincount(codes[~is_new], counts[~is_new], len(old))
    rows = np.append(old_rows, [new[category] for category in added])
    if column.has_digests:
        return replace(column, categories=old + digested(added)), rows
    held = [category for category, count in zip(old + added, rows, strict=True) if count]
    if added and holds_free_text(held, int(rows.sum())):
        return replace(column, categories=digested(old + added), has_digests=True), rows
    return replace(column, categories=old + added), rows


def _spelling(cell: Any, column: Column) -> Category | None:
    """As text or as a number, whichever the column's other categories are."""
    category = as_category(cell, column.zone)
    if isinstance(category, str):
        return category if str in column.category_types else read_text(category).content
    return str(category) if category is not None and column.category_types == {str} else category
