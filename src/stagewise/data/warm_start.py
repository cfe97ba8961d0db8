"""Extending a model's schema with the new categories and columns of a warm start."""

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
from stagewise.data.parameters import ColumnOptions
from stagewise.data.schema_inference import learn_columns
from stagewise.data.sources import Source
from stagewise.data.summaries import summarize
from stagewise.data.tables import match_columns
from stagewise.data.vectors import Coded, error_context
from stagewise.model.fitted import Model
from stagewise.model.limits import MAX_CATEGORIES, check_limit
from stagewise.model.literals import Category, read_text
from stagewise.model.recoding import recoded
from stagewise.model.schema import Column

_NEARLY = 0.9


def extend_schema(
    model: Model, source: Source, options: ColumnOptions, max_bins: int, owner: str
) -> tuple[Model, frozenset[int]]:
    """The model with the new categories, and with the columns that were empty learned afresh.

    Also the text columns that have about as many new strings as new rows would bring.
    """
    schema, new_codes, new_text = model.schema, {}, set()
    positions = match_columns(source, schema, owner)
    empty = {at: positions[at] for at, column in schema.described.items() if column.is_empty}
    described = {at: column for at, column in schema.described.items() if not column.is_empty}
    if source.sparse is not None:  # it has only numbers
        return replace(model, schema=replace(schema, described=described)), frozenset()
    # An external estimator would not treat a new code as a missing value.
    growing = {
        at: positions[at]
        for at, column in described.items()
        if column.kind == "category" and not model.external
    }
    for at, summary in summarize(source, growing, ColumnOptions(False, set(growing), set())):
        with error_context(source.subject(positions[at])):
            grown, rows = _with_new_categories(described[at], summary.coded())
        n_new = rows[len(described[at].categories) :].sum()
        if grown.is_text and n_new >= _NEARLY * grown.singleton_share * rows.sum():
            new_text.add(at)
        order = np.argsort(-rows, kind="stable")[:max_bins]
        order = order[rows[order] > 0]
        if order.max(initial=0) >= max_bins:  # only the first codes get bins
            order = np.append(order, np.delete(np.arange(len(rows)), order))
            new_codes[at] = order.argsort()
            grown = replace(grown, categories=tuple(grown.categories[c] for c in order.tolist()))
        described[at] = grown
    schema, *_ = learn_columns(source, empty, replace(schema, described=described), options)
    return recoded(model, schema, new_codes), frozenset(new_text)


def _with_new_categories(column: Column, coded: Coded) -> tuple[Column, np.ndarray]:
    """The column with them at the end, and how many rows hold each of its categories."""
    cells, counts = coded.value_counts()
    codes = np.array([category_code(cell, column) for cell in cells], np.int64)
    is_new = codes == MISSING
    categories = [_in_column_type(cells[at], column) for at in np.flatnonzero(is_new).tolist()]
    new = count_rows(categories, counts[is_new].tolist())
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


def _in_column_type(cell: Any, column: Column) -> Category | None:
    """As text or as a number, whichever the column's other categories are."""
    category = as_category(cell, column.zone)
    if isinstance(category, str):
        return category if str in column.category_types else read_text(category).content
    return str(category) if category is not None and column.category_types == {str} else category
